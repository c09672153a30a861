//===- NormOps.cpp - The norm dialect's operations ------------------------===//
//
// Types are inferred while parsing, before anything is verified. So inference
// accepts any axes and leaves the complaint to the verifier, which then speaks
// once and in the same words for the custom and the generic form.
//
//===----------------------------------------------------------------------===//

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/TypeUtilities.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include <cmath>

using namespace mlir;
using namespace mlir::norm;

//===----------------------------------------------------------------------===//
// Syntax
//===----------------------------------------------------------------------===//

/// An enum attribute as a bare keyword.
template <typename EnumAttr>
static ParseResult parseKeyword(OpAsmParser &parser, EnumAttr &attr) {
  auto value = FieldParser<decltype(attr.getValue())>::parse(parser);
  if (failed(value))
    return failure();
  attr = EnumAttr::get(parser.getContext(), *value);
  return success();
}

template <typename EnumAttr>
static void printKeyword(OpAsmPrinter &printer, Operation *, EnumAttr attr) {
  printer << stringifyEnum(attr.getValue());
}

/// One type that stands for those of all `operands`.
static ParseResult
parseCommonType(OpAsmParser &parser,
                ArrayRef<OpAsmParser::UnresolvedOperand> operands,
                SmallVectorImpl<Type> &types) {
  Type type;
  if (parser.parseType(type))
    return failure();
  types.assign(operands.size(), type);
  return success();
}

static void printCommonType(OpAsmPrinter &printer, Operation *, OperandRange,
                            TypeRange types) {
  printer << types.front();
}

static void nameResults(Operation *op, OpAsmSetValueNameFn setName,
                        ArrayRef<StringRef> names) {
  for (auto [result, name] : llvm::zip(op->getResults(), names))
    setName(result, name);
}

#define GET_OP_CLASSES
#include "norm/Dialect/Norm/IR/NormOps.cpp.inc"

//===----------------------------------------------------------------------===//
// Types and shapes
//===----------------------------------------------------------------------===//

FloatType norm::getStatisticsType(Type dataElementType) {
  Builder b(dataElementType.getContext());
  return dataElementType.isF64() ? b.getF64Type() : b.getF32Type();
}

SmallVector<int64_t> norm::getOtherAxes(int64_t rank, ArrayRef<int64_t> axes) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t axis) {
    return !llvm::is_contained(axes, axis);
  });
}

/// 0 for what is no ranked tensor, which only unverified ops have.
static int64_t getRank(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return type ? type.getRank() : 0;
}

/// The type of statistics that keep the `axes` of `input`.
static RankedTensorType inferStatistics(Value input, ArrayRef<int64_t> axes) {
  SmallVector<int64_t> shape;
  for (int64_t axis : axes)
    if (axis >= 0 && axis < getRank(input))
      shape.push_back(cast<ShapedType>(input.getType()).getDimSize(axis));
  return RankedTensorType::get(shape,
                               getStatisticsType(getElementTypeOrSelf(input)));
}

static Type getCountType(MLIRContext *context) {
  return RankedTensorType::get({}, IntegerType::get(context, 64));
}

static SmallVector<OpFoldResult>
reifyAxes(OpBuilder &b, Location loc, Value tensor, ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [&](int64_t axis) {
    return tensor::getMixedSize(b, loc, tensor, axis);
  });
}

//===----------------------------------------------------------------------===//
// Constraints
//===----------------------------------------------------------------------===//

namespace {
/// An operand, null if it is absent, and what messages call it.
struct NamedOperand {
  StringRef name;
  Value tensor;
};

/// Operands that must have the shape of some `axes` of a `source`.
struct ShapeRule {
  NamedOperand source;
  SmallVector<int64_t> axes;
  SmallVector<NamedOperand> operands;

  LogicalResult verifyRanks(Operation *op) const {
    for (auto [name, tensor] : operands)
      if (tensor && getRank(tensor) != std::ssize(axes))
        return op->emitOpError()
               << name << " has rank " << getRank(tensor) << ", but needs rank "
               << axes.size() << "; give it the shape of axes ["
               << ArrayRef(axes) << "] of " << source.name;
    return success();
  }

  SmallVector<SizeRequirement> getSizeRequirements(int64_t groups = 1) const {
    SmallVector<SizeRequirement> requirements;
    for (auto [position, axis] : llvm::enumerate(axes)) {
      SmallVector<OperandAxis> equal = {{source.name, source.tensor, axis}};
      for (auto [name, tensor] : operands)
        if (tensor)
          equal.push_back({name, tensor, static_cast<int64_t>(position)});
      requirements.push_back({std::move(equal), groups});
    }
    return requirements;
  }
};
} // namespace

/// The rule for the scale and bias of `op`.
template <typename OpT>
static ShapeRule getAffineRule(OpT op, ArrayRef<int64_t> axes) {
  return {{"the input", op.getInput()},
          llvm::to_vector(axes),
          {{"scale", op.getScale()}, {"bias", op.getBias()}}};
}

static LogicalResult verifyAxes(Operation *op, StringRef name,
                                ArrayRef<int64_t> axes, Value input) {
  int64_t rank = getRank(input);
  for (int64_t axis : axes) {
    if (axis >= 0 && axis < rank)
      continue;
    InFlightDiagnostic error = op->emitOpError()
                               << name << " has axis " << axis
                               << ", but the input has rank " << rank;
    if (rank == 0)
      return error << "; use " << name << "([])";
    return error << "; use axes from 0 to " << rank - 1;
  }
  if (!llvm::is_sorted(axes) || llvm::adjacent_find(axes) != axes.end())
    return op->emitOpError() << name << " [" << axes << "] do not increase; "
                             << "list each axis once, in increasing order";
  return success();
}

static LogicalResult verifyEpsilon(Operation *op, double epsilon) {
  if (std::isfinite(epsilon) && epsilon >= 0)
    return success();
  return op->emitOpError() << "epsilon is " << epsilon
                           << "; use a finite value of 0 or more";
}

//===----------------------------------------------------------------------===//
// BatchNormOp and SyncBatchNormOp
//===----------------------------------------------------------------------===//

template <typename Adaptor>
static LogicalResult inferTrainingTypes(MLIRContext *context, Adaptor adaptor,
                                        SmallVectorImpl<Type> &types) {
  // Default values are filled in only after the parser has inferred the types.
  DenseI64ArrayAttr axes = adaptor.getFeatureAxesAttr();
  Value input = adaptor.getInput();
  Type statistics =
      axes ? inferStatistics(input, axes) : inferStatistics(input, {1});
  types.assign(
      {input.getType(), statistics, statistics, getCountType(context)});
  return success();
}

template <typename OpT>
static LogicalResult reifyTrainingShapes(OpT op, OpBuilder &b,
                                         ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> features =
      reifyAxes(b, op.getLoc(), op.getInput(), op.getFeatureAxes());
  shapes.assign({tensor::getMixedSizes(b, op.getLoc(), op.getInput()),
                 features,
                 features,
                 {}});
  return success();
}

template <typename OpT>
static LogicalResult verifyTraining(OpT op) {
  if (op.getMask())
    return op.emitOpError("does not support a mask; remove it, or take masked "
                          "statistics with 'norm.moments'");
  ArrayRef<int64_t> axes = op.getFeatureAxes();
  return success(
      succeeded(verifyAxes(op, "feature_axes", axes, op.getInput())) &&
      succeeded(getAffineRule(op, axes).verifyRanks(op)) &&
      succeeded(verifyEpsilon(op, op.getEpsilon())));
}

LogicalResult BatchNormOp::inferReturnTypes(MLIRContext *context,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  return inferTrainingTypes(context, adaptor, types);
}

LogicalResult
BatchNormOp::reifyResultShapes(OpBuilder &b,
                               ReifiedRankedShapedTypeDims &shapes) {
  return reifyTrainingShapes(*this, b, shapes);
}

LogicalResult BatchNormOp::verify() { return verifyTraining(*this); }

SmallVector<SizeRequirement> BatchNormOp::getSizeRequirements() {
  return getAffineRule(*this, getFeatureAxes()).getSizeRequirements();
}

void BatchNormOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"y", "mean", "var", "count"});
}

LogicalResult SyncBatchNormOp::inferReturnTypes(MLIRContext *context,
                                                std::optional<Location>,
                                                Adaptor adaptor,
                                                SmallVectorImpl<Type> &types) {
  return inferTrainingTypes(context, adaptor, types);
}

LogicalResult
SyncBatchNormOp::reifyResultShapes(OpBuilder &b,
                                   ReifiedRankedShapedTypeDims &shapes) {
  return reifyTrainingShapes(*this, b, shapes);
}

LogicalResult SyncBatchNormOp::verify() { return verifyTraining(*this); }

SmallVector<SizeRequirement> SyncBatchNormOp::getSizeRequirements() {
  return getAffineRule(*this, getFeatureAxes()).getSizeRequirements();
}

void SyncBatchNormOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"y", "mean", "var", "count"});
}

//===----------------------------------------------------------------------===//
// GroupNormOp
//===----------------------------------------------------------------------===//

LogicalResult GroupNormOp::inferReturnTypes(MLIRContext *,
                                            std::optional<Location>,
                                            Adaptor adaptor,
                                            SmallVectorImpl<Type> &types) {
  RankedTensorType samples = inferStatistics(adaptor.getInput(), {0});
  SmallVector<int64_t> shape(samples.getShape());
  shape.push_back(std::max<int64_t>(adaptor.getGroups(), 0));
  Type statistics = samples.clone(shape);
  types.assign({adaptor.getInput().getType(), statistics, statistics});
  return success();
}

LogicalResult
GroupNormOp::reifyResultShapes(OpBuilder &b,
                               ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> data =
      tensor::getMixedSizes(b, getLoc(), getInput());
  SmallVector<OpFoldResult> statistics = {data[0], b.getIndexAttr(getGroups())};
  shapes.assign({data, statistics, statistics});
  return success();
}

LogicalResult GroupNormOp::verify() {
  int64_t rank = getRank(getInput());
  if (rank < 2)
    return emitOpError() << "the input has rank " << rank
                         << ", but needs a batch axis and a channel axis; "
                            "use rank 2 or more";
  if (getChannelAxis() < 1 || getChannelAxis() >= rank)
    return emitOpError() << "channel_axis is " << getChannelAxis()
                         << ", but the input has rank " << rank
                         << " and axis 0 is the batch; use an axis from 1 to "
                         << rank - 1;
  if (getGroups() < 1)
    return emitOpError() << "cannot split the channels into " << getGroups()
                         << " groups; use 1 or more";
  return success(
      succeeded(getAffineRule(*this, getChannelAxis()).verifyRanks(*this)) &&
      succeeded(verifyEpsilon(*this, getEpsilon())));
}

SmallVector<SizeRequirement> GroupNormOp::getSizeRequirements() {
  return getAffineRule(*this, getChannelAxis())
      .getSizeRequirements(getGroups());
}

void GroupNormOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"y", "mean", "var"});
}

//===----------------------------------------------------------------------===//
// BatchNormInferenceOp
//===----------------------------------------------------------------------===//

static ShapeRule getShapeRule(BatchNormInferenceOp op) {
  ShapeRule rule = getAffineRule(op, op.getFeatureAxes());
  rule.operands.insert(rule.operands.begin(), {{"mean", op.getMean()},
                                               {"variance", op.getVariance()}});
  return rule;
}

LogicalResult
BatchNormInferenceOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                       Adaptor adaptor,
                                       SmallVectorImpl<Type> &types) {
  types.assign({adaptor.getInput().getType()});
  return success();
}

LogicalResult
BatchNormInferenceOp::reifyResultShapes(OpBuilder &b,
                                        ReifiedRankedShapedTypeDims &shapes) {
  shapes.push_back(tensor::getMixedSizes(b, getLoc(), getInput()));
  return success();
}

LogicalResult BatchNormInferenceOp::verify() {
  return success(succeeded(verifyAxes(*this, "feature_axes", getFeatureAxes(),
                                      getInput())) &&
                 succeeded(getShapeRule(*this).verifyRanks(*this)) &&
                 succeeded(verifyEpsilon(*this, getEpsilon())));
}

SmallVector<SizeRequirement> BatchNormInferenceOp::getSizeRequirements() {
  return getShapeRule(*this).getSizeRequirements();
}

void BatchNormInferenceOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"y"});
}

//===----------------------------------------------------------------------===//
// UpdateRunningOp
//===----------------------------------------------------------------------===//

static ShapeRule getShapeRule(UpdateRunningOp op) {
  return {{"the batch mean", op.getMean()},
          llvm::to_vector(llvm::seq(getRank(op.getMean()))),
          {{"the batch variance", op.getVariance()},
           {"the running mean", op.getRunningMean()},
           {"the running variance", op.getRunningVariance()}}};
}

LogicalResult UpdateRunningOp::inferReturnTypes(MLIRContext *,
                                                std::optional<Location>,
                                                Adaptor adaptor,
                                                SmallVectorImpl<Type> &types) {
  types.assign({adaptor.getRunningMean().getType(),
                adaptor.getRunningVariance().getType()});
  return success();
}

LogicalResult
UpdateRunningOp::reifyResultShapes(OpBuilder &b,
                                   ReifiedRankedShapedTypeDims &shapes) {
  shapes.assign({tensor::getMixedSizes(b, getLoc(), getRunningMean()),
                 tensor::getMixedSizes(b, getLoc(), getRunningVariance())});
  return success();
}

LogicalResult UpdateRunningOp::verify() {
  return getShapeRule(*this).verifyRanks(*this);
}

SmallVector<SizeRequirement> UpdateRunningOp::getSizeRequirements() {
  return getShapeRule(*this).getSizeRequirements();
}

void UpdateRunningOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"new_mean", "new_var"});
}

//===----------------------------------------------------------------------===//
// MomentsOp
//===----------------------------------------------------------------------===//

static ShapeRule getShapeRule(MomentsOp op) {
  return {{"the input", op.getInput()},
          llvm::to_vector(op.getAxes()),
          {{"mask", op.getMask()}}};
}

SmallVector<int64_t> MomentsOp::getKeptAxes() {
  return getOtherAxes(getRank(getInput()), getAxes());
}

LogicalResult MomentsOp::inferReturnTypes(MLIRContext *context,
                                          std::optional<Location>,
                                          Adaptor adaptor,
                                          SmallVectorImpl<Type> &types) {
  Value input = adaptor.getInput();
  Type statistics =
      inferStatistics(input, getOtherAxes(getRank(input), adaptor.getAxes()));
  types.assign({getCountType(context), statistics, statistics});
  return success();
}

LogicalResult
MomentsOp::reifyResultShapes(OpBuilder &b,
                             ReifiedRankedShapedTypeDims &shapes) {
  SmallVector<OpFoldResult> kept =
      reifyAxes(b, getLoc(), getInput(), getKeptAxes());
  shapes.assign({{}, kept, kept});
  return success();
}

LogicalResult MomentsOp::verify() {
  return success(succeeded(verifyAxes(*this, "axes", getAxes(), getInput())) &&
                 succeeded(getShapeRule(*this).verifyRanks(*this)));
}

SmallVector<SizeRequirement> MomentsOp::getSizeRequirements() {
  return getShapeRule(*this).getSizeRequirements();
}

void MomentsOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"count", "mean", "m2"});
}

//===----------------------------------------------------------------------===//
// SumOp
//===----------------------------------------------------------------------===//

SmallVector<int64_t> SumOp::getKeptAxes() {
  return getOtherAxes(getRank(getInputs().front()), getAxes());
}

LogicalResult SumOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                      Adaptor adaptor,
                                      SmallVectorImpl<Type> &types) {
  for (Value input : adaptor.getInputs())
    types.push_back(inferStatistics(
        input, getOtherAxes(getRank(input), adaptor.getAxes())));
  return success();
}

LogicalResult SumOp::reifyResultShapes(OpBuilder &b,
                                       ReifiedRankedShapedTypeDims &shapes) {
  shapes.assign(getNumResults(),
                reifyAxes(b, getLoc(), getInputs().front(), getKeptAxes()));
  return success();
}

LogicalResult SumOp::verify() {
  if (getInputs().empty())
    return emitOpError("has nothing to add up; pass at least one input");
  return verifyAxes(*this, "axes", getAxes(), getInputs().front());
}

SmallVector<SizeRequirement> SumOp::getSizeRequirements() {
  Value first = getInputs().front();
  ShapeRule rule = {{"the first input", first},
                    llvm::to_vector(llvm::seq(getRank(first))),
                    {}};
  for (Value input : getInputs().drop_front())
    rule.operands.push_back({"another input", input});
  return rule.getSizeRequirements();
}

void SumOp::getAsmResultNames(OpAsmSetValueNameFn setName) {
  nameResults(*this, setName, {"sum"});
}
