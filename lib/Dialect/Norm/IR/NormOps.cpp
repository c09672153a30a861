//===- NormOps.cpp - The norm dialect's operations ------------------------===//

#include "Normalizations.h"
#include "StoredIR.h"

#include "Support/Constants.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::detail;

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

/// In an optional clause, ODS would read an optional list as an `ArrayAttr`.
static ParseResult parseAxes(OpAsmParser &parser, DenseI64ArrayAttr &axes) {
  return parser.parseCustomAttributeWithFallback(axes);
}

static void printAxes(OpAsmPrinter &printer, Operation *,
                      DenseI64ArrayAttr axes) {
  printer.printStrippedAttrOrType(axes);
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

/// A count has only one type, so it may be left out.
static ParseResult parseCountType(OpAsmParser &parser, Type &type) {
  type = getCountType(parser.getContext());
  return parser.parseOptionalColon() ? success() : parser.parseType(type);
}

static void printCountType(OpAsmPrinter &printer, Operation *, Type type) {
  printer << " : " << type;
}

static void nameResults(Operation *op, OpAsmSetValueNameFn setName,
                        ArrayRef<StringRef> names) {
  for (auto [result, name] : llvm::zip(op->getResults(), names))
    setName(result, name);
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

/// Whether `tensor` is a constant of floats that all equal `value`.
static bool isAll(Value tensor, double value) {
  Attribute attribute;
  if (!matchPattern(tensor, m_Constant(&attribute)))
    return false;
  DenseElementsAttr dense = getDenseElements(attribute);
  return dense && dense.isSplat() &&
         FloatAttr::getValueAsDouble(dense.getSplatValue<APFloat>()) == value;
}

/// Removes an optional operand that says what its absence would.
static LogicalResult dropIdentity(MutableOperandRange operand, double identity,
                                  PatternRewriter &rewriter) {
  if (operand.empty() || !isAll(operand[0].get(), identity))
    return failure();
  rewriter.modifyOpInPlace(operand.getOwner(), [&] { operand.clear(); });
  return success();
}

#define GET_OP_CLASSES
#include "norm/Dialect/Norm/IR/NormOps.cpp.inc"

//===----------------------------------------------------------------------===//
// UpdateRunningOp
//===----------------------------------------------------------------------===//

static ShapeRule getShapeRule(UpdateRunningOp op) {
  return ShapeRule::getSame(
      {"the batch mean", op.getMean()},
      {{"the batch variance", op.getVariance()},
       {"the running mean", op.getRunningMean()},
       {"the running variance", op.getRunningVariance()}});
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

/// Drops an update that gives the batch no weight.
LogicalResult UpdateRunningOp::canonicalize(UpdateRunningOp op,
                                            PatternRewriter &rewriter) {
  if (!isAll(op.getFactor(), 0) && !matchPattern(op.getCount(), m_Zero()))
    return failure();
  rewriter.replaceOp(op, {op.getRunningMean(), op.getRunningVariance()});
  return success();
}

//===----------------------------------------------------------------------===//
// SubgridOp
//===----------------------------------------------------------------------===//

LogicalResult SubgridOp::verifySymbolUses(SymbolTableCollection &symbols) {
  // By name, so that this library need not link the shard dialect.
  Operation *grid = symbols.lookupNearestSymbolFrom(*this, getGridAttr());
  auto shape = grid && grid->getName().getStringRef() == "shard.grid"
                   ? grid->getAttrOfType<DenseI64ArrayAttr>("shape")
                   : nullptr;
  if (!shape)
    return emitOpError() << getGridAttr()
                         << " is not a shard.grid; declare one by that name";
  int64_t previous = -1;
  for (int64_t axis : getAxes())
    if (axis <= std::exchange(previous, axis) || axis >= shape.size())
      return emitOpError() << "axes has " << axis << ", but the grid has rank "
                           << shape.size()
                           << "; list its axes in increasing order";
  return success();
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
  ShapeRule rule =
      ShapeRule::getSame({"the first input", getInputs().front()}, {});
  for (Value input : getInputs().drop_front())
    rule.operands.push_back({"another input", input});
  return rule.getSizeRequirements();
}

/// Drops the inputs whose sums are not used.
LogicalResult SumOp::canonicalize(SumOp op, PatternRewriter &rewriter) {
  SmallVector<Value> inputs, used;
  for (auto [input, sum] : llvm::zip(op.getInputs(), op.getSums())) {
    if (!sum.use_empty()) {
      inputs.push_back(input);
      used.push_back(sum);
    }
  }
  if (used.empty() || used.size() == op.getNumResults())
    return failure();
  auto fewer = SumOp::create(rewriter, op.getLoc(), inputs, op.getAxes());
  rewriter.replaceAllUsesWith(used, fewer.getSums());
  rewriter.eraseOp(op);
  return success();
}
