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
  if (!getCommunicator())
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

static LogicalResult verifyAcrossRanks(AllReduceOp op, Type count, Type mean) {
  if (count != RankedTensorType::get({}, IntegerType::get(op.getContext(), 64)))
    return op.emitOpError() << "cannot merge a count of type " << count
                            << " over a communicator; use 'tensor<i64>'";
  auto tensor = dyn_cast<RankedTensorType>(mean);
  if (!tensor || tensor.getEncoding() ||
      !isStatisticsType(tensor.getElementType()))
    return op.emitOpError() << "cannot merge a mean of type " << mean
                            << " over a communicator; use a ranked tensor of "
                               "f32 or f64 without an encoding";
  return success();
}

static LogicalResult verifyWithinScope(AllReduceOp op, Type count, Type mean) {
  auto vector = dyn_cast<VectorType>(mean);
  bool hasLanes = vector && vector.getRank() == 1 && !vector.isScalable();
  Type element = hasLanes ? vector.getElementType() : mean;
  if (!isStatisticsType(element))
    return op.emitOpError() << "cannot merge a mean of type " << mean
                            << " within a scope; use f32, f64 or a 1-D vector "
                               "of them with a fixed length";
  if (count != mean && count != element)
    return op.emitOpError() << "cannot merge a count of type " << count
                            << " with a mean of type " << mean
                            << "; use the mean's type or its element type";
  return success();
}

LogicalResult AllReduceOp::verify() {
  if (static_cast<bool>(getCommunicator()) == getScope().has_value())
    return emitOpError("needs exactly one group of workers; use either 'over' "
                       "a communicator or 'within' a scope");
  TypeRange types(getInputs());
  if (types.size() != 3)
    return emitOpError() << "has " << types.size()
                         << " inputs, but moments are 3; pass the count, the "
                            "mean and m2";
  Type count = types[0], mean = types[1], m2 = types[2];
  if (mean != m2)
    return emitOpError() << "the mean has type " << mean << ", but m2 has type "
                         << m2 << "; give them the same type";
  return getCommunicator() ? verifyAcrossRanks(*this, count, mean)
                           : verifyWithinScope(*this, count, mean);
}
