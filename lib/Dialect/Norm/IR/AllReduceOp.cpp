//===- AllReduceOp.cpp - The collective -----------------------------------===//

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;

LogicalResult AllReduceOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  llvm::append_range(types, adaptor.getInputs().getTypes());
  return success();
}

LogicalResult
AllReduceOp::reifyResultShapes(OpBuilder &b,
                               ReifiedRankedShapedTypeDims &shapes) {
  if (getScope())
    return failure();
  for (Value input : getInputs())
    shapes.push_back(tensor::getMixedSizes(b, getLoc(), input));
  return success();
}

static bool involvesOneThread(AllReduceOp op) {
  ScopeAttr scope = op.getScopeAttr();
  return scope && scope.getKind() == ScopeKind::Lane;
}

void AllReduceOp::getEffects(
    SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (involvesOneThread(*this))
    return;
  effects.emplace_back(MemoryEffects::Read::get(), CommunicatorResource::get());
  effects.emplace_back(MemoryEffects::Write::get(),
                       CommunicatorResource::get());
}

Speculation::Speculatability AllReduceOp::getSpeculatability() {
  return involvesOneThread(*this) ? Speculation::Speculatable
                                  : Speculation::NotSpeculatable;
}

static bool isStatisticsType(Type type) { return type.isF32() || type.isF64(); }

bool norm::canMerge(ReductionKind kind, ArrayRef<Type> types) {
  auto isInteger = [](Type type) {
    return type.isSignlessInteger(32) || type.isSignlessInteger(64);
  };
  if (kind == ReductionKind::ArgMax)
    return (types.size() == 2 || types.size() == 3) &&
           llvm::all_of(types.drop_front(), isInteger) &&
           (isInteger(types[0]) || isStatisticsType(types[0]));
  bool takesIntegers =
      kind >= ReductionKind::AddI && kind <= ReductionKind::MinU;
  return !types.empty() && llvm::all_equal(types) &&
         (takesIntegers ? isInteger(types[0]) : isStatisticsType(types[0]));
}

/// Checks the type of a mean or of a sum, which messages call `name`.
static LogicalResult verifyMerged(AllReduceOp op, StringRef name, Type type) {
  if (!op.getScope()) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    if (!tensor || tensor.getEncoding() ||
        !isStatisticsType(tensor.getElementType()))
      return op.emitOpError() << "cannot merge " << name << " of type " << type
                              << " over a communicator; use a ranked tensor of "
                                 "f32 or f64 without an encoding";
    return success();
  }
  auto vector = dyn_cast<VectorType>(type);
  bool hasLanes = vector && vector.getRank() == 1 && !vector.isScalable();
  if (!isStatisticsType(hasLanes ? vector.getElementType() : type))
    return op.emitOpError() << "cannot merge " << name << " of type " << type
                            << " within a scope; use f32, f64 or a 1-D vector "
                               "of them with a fixed length";
  return success();
}

static LogicalResult verifyMoments(AllReduceOp op, TypeRange types) {
  if (types.size() != 3)
    return op.emitOpError() << "has " << types.size()
                            << " inputs, but moments are 3; pass the count, "
                               "the mean and m2";
  Type count = types[0], mean = types[1], m2 = types[2];
  if (mean != m2)
    return op.emitOpError()
           << "the mean has type " << mean << ", but m2 has type " << m2
           << "; give them the same type";
  if (!op.getScope() &&
      count != RankedTensorType::get({}, IntegerType::get(op.getContext(), 64)))
    return op.emitOpError() << "cannot merge a count of type " << count
                            << " over a communicator; use 'tensor<i64>'";
  if (failed(verifyMerged(op, "a mean", mean)))
    return failure();
  if (op.getScope() && count != mean && count != getElementTypeOrSelf(mean))
    return op.emitOpError() << "cannot merge a count of type " << count
                            << " with a mean of type " << mean
                            << "; use the mean's type or its element type";
  return success();
}

static LogicalResult verifySums(AllReduceOp op, TypeRange types) {
  if (types.empty() || !llvm::all_equal(types))
    return op.emitOpError("needs one or more sums of one type; give each type "
                          "its own 'norm.all_reduce'");
  return verifyMerged(op, "a sum", types.front());
}

static LogicalResult verifyOtherKind(AllReduceOp op, TypeRange types) {
  StringRef kind = stringifyEnum(op.getKind());
  if (!op.getScope())
    return op.emitOpError() << "cannot merge by " << kind
                            << " over a communicator; use moments or sum";
  auto first = types.empty() ? nullptr : dyn_cast<VectorType>(types.front());
  SmallVector<Type> elements;
  for (Type type : types)
    if (Type element = getElementTypeOrSelf(type);
        first && type == VectorType::get(first.getNumElements(), element))
      elements.push_back(element);
  if (elements.size() != types.size() || !canMerge(op.getKind(), elements))
    return op.emitOpError() << "cannot merge " << types << " by " << kind
                            << "; use 1-D vectors of one length, of the 32- or "
                               "64-bit types that this kind takes";
  return success();
}

LogicalResult AllReduceOp::verify() {
  ScopeAttr scope = getScopeAttr();
  bool spansBlocks = scope && scope.getKind() >= ScopeKind::Cluster;
  if (spansBlocks && !getCommunicator())
    return emitOpError("does not say which blocks of the ")
           << stringifyEnum(scope.getKind())
           << " take part; name them with 'over'";
  if (!spansBlocks && !getCommunicator() == !scope)
    return emitOpError("needs exactly one group of workers; use either 'over' "
                       "a communicator or 'within' a scope");
  TypeRange types(getInputs());
  if (getKind() == ReductionKind::Moments)
    return verifyMoments(*this, types);
  return getKind() == ReductionKind::Sum ? verifySums(*this, types)
                                         : verifyOtherKind(*this, types);
}
