//===- Limits.cpp - Holding a program to the limits on sizes --------------===//

#include "Codegen/Host/Limits.h"
#include "Codegen/Emit/Index.h"

#include "Support/Limits.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

static LogicalResult checkTypes(Operation *op, TypeRange types) {
  for (Type type : types) {
    auto shaped = dyn_cast<RankedTensorType>(type);
    if (!shaped)
      continue;
    if (shaped.getRank() > kMaxRank)
      return op->emitOpError("has a tensor of rank ")
             << shaped.getRank() << ", past the limit of " << kMaxRank
             << "; collapse some of its axes";
    if (hasTooManyElements(shaped.getShape()))
      return op->emitOpError("has a ") << type << ", " << kTooManyElements;
  }
  return success();
}

/// `hasTooManyElements`, for sizes that may be known only when the code runs.
static void guard(KernelBuilder &b, const Twine &subject,
                  ArrayRef<OpFoldResult> shape) {
  Index room = kMaxElements;
  SmallVector<Index> sizes;
  std::string text;
  for (auto [axis, size] : llvm::enumerate(shape)) {
    std::optional<int64_t> known = getConstantIntValue(size);
    sizes.push_back(known ? Index(*known) : Index(b, cast<Value>(size)));
    room = room / sizes.back();
    text += (axis ? "x{" : "{") + std::to_string(axis) + "}";
  }
  require(b, 0 < room, subject + " " + text + ", " + kTooManyElements, sizes);
}

/// Whether a result may be larger than every operand.
static bool mayGrow(Operation *op) {
  // An empty axis splits into any number of groups, each with its statistics.
  if (auto normalization = dyn_cast<SizeRequirementsOpInterface>(op))
    return llvm::any_of(
        normalization.getSizeRequirements(),
        [](const SizeRequirement &each) { return each.groups > 1; });
  return isa<tensor::ConcatOp, tensor::EmptyOp, tensor::GenerateOp,
             tensor::PadOp, tensor::SplatOp>(op);
}

/// The shapes of `op` that the limits on its operands do not bound. A reshape's
/// are among them, because their product could wrap round to its source's.
static ReifiedRankedShapedTypeDims getNewShapes(KernelBuilder &b,
                                                Operation *op) {
  if (auto structured = dyn_cast<linalg::LinalgOp>(op)) {
    if (llvm::any_of(structured.getIndexingMapsArray(),
                     [](AffineMap map) { return map.isPermutation(); }))
      return {};
    return {llvm::map_to_vector(structured.createLoopRanges(b, b.getLoc()),
                                [](Range loop) { return loop.size; })};
  }
  if (auto expand = dyn_cast<tensor::ExpandShapeOp>(op))
    return {expand.getMixedOutputShape()};
  if (auto reshape = dyn_cast<tensor::ReshapeOp>(op);
      reshape && reshape.getResultType().hasRank()) {
    b.setInsertionPointAfter(op);
    return {tensor::getMixedSizes(b, b.getLoc(), reshape)};
  }
  ReifiedRankedShapedTypeDims shapes;
  if (!mayGrow(op) || failed(reifyResultShapes(b, op, shapes)))
    return {};
  return shapes;
}

static LogicalResult enforceOnArguments(func::FuncOp function) {
  if (failed(checkTypes(function, function.getArgumentTypes())))
    return failure();
  if (function.isExternal())
    return success();
  KernelBuilder b(&function.front().front());
  b.setLoc(function.getLoc());
  for (BlockArgument argument : function.getArguments())
    if (isa<RankedTensorType>(argument.getType()))
      guard(b, "argument " + Twine(argument.getArgNumber()) + " has the shape",
            tensor::getMixedSizes(b, b.getLoc(), argument));
  return success();
}

LogicalResult enforceLimits(Operation *op) {
  if (auto function = dyn_cast<func::FuncOp>(op))
    return enforceOnArguments(function);
  if (failed(checkTypes(op, op->getResultTypes())))
    return failure();
  KernelBuilder b(op);
  for (ArrayRef<OpFoldResult> shape : getNewShapes(b, op))
    guard(b, "'" + op->getName().getStringRef() + "' op spans", shape);
  return success();
}

} // namespace mlir::norm::codegen
