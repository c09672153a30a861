//===- Bufferize.cpp - Bufferizing the code between kernels ---------------===//

#include "Codegen/Emit/Fusion.h"
#include "Codegen/Emit/Memory.h"
#include "Codegen/Host/CarriedBuffers.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Support/Constants.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotAnalysis.h"
#include "mlir/Dialect/Bufferization/Transforms/OneShotModuleBufferize.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Utils/MemRefUtils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_BUFFERIZEPASS
#include "Codegen/Passes.h.inc"

/// LLVM takes a resource's bytes as they are, which suits only the types that
/// fill whole bytes, and does not count them.
static WalkResult legalizeResource(arith::ConstantOp op) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(op.getValue());
  if (!resource)
    return WalkResult::advance();
  if (!holdsItsElements(resource))
    return op.emitOpError("has a resource of ")
           << resource.getData().size() << " bytes, which does not hold a "
           << resource.getType() << "; save the program with its resources";
  if (!packsLikeArray(resource.getType().getElementType()))
    op.setValueAttr(getDenseElements(resource));
  return WalkResult::advance();
}

/// A constant is stored element by element, however briefly it was written.
static void fillLargeSplat(arith::ConstantOp op) {
  constexpr int64_t kMaxStoredElements = 1 << 20;
  auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!splat || !type || !type.getElementType().isIntOrFloat() ||
      type.getNumElements() <= kMaxStoredElements)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value element =
      arith::ConstantOp::create(b, splat.getSplatValue<TypedAttr>());
  Value storage = bufferization::AllocTensorOp::create(b, type, ValueRange());
  op->replaceAllUsesWith(linalg::FillOp::create(b, element, storage));
  op.erase();
}

/// Upstream's reshapes of memrefs mishandle a static 0 beside a dynamic size.
/// Such a tensor has no elements, so a new one does as well.
static void replaceEmptyReshape(Operation *op) {
  auto isEmpty = [](Type type) {
    auto shaped = cast<ShapedType>(type);
    return !shaped.hasStaticShape() && llvm::is_contained(shaped.getShape(), 0);
  };
  OpBuilder b(op);
  ReifiedRankedShapedTypeDims shapes;
  if (!isa<tensor::CollapseShapeOp, tensor::ExpandShapeOp>(op) ||
      !(isEmpty(op->getOperand(0).getType()) ||
        isEmpty(op->getResult(0).getType())) ||
      failed(reifyResultShapes(b, op, shapes)))
    return;
  auto type = cast<RankedTensorType>(op->getResult(0).getType());
  SmallVector<Value> dynamicSizes;
  for (auto [dim, size] : llvm::enumerate(shapes.front()))
    if (type.isDynamicDim(dim))
      dynamicSizes.push_back(
          getValueOrCreateConstantIndexOp(b, op->getLoc(), size));
  op->replaceAllUsesWith(bufferization::AllocTensorOp::create(
      b, op->getLoc(), type, dynamicSizes));
  op->erase();
}

/// A memref's type may not show which axes of size 1 a slice has dropped, where
/// it keeps others. Upstream then crashes, so a reshape drops them instead.
template <typename SliceOp>
static void keepRank(SliceOp op) {
  constexpr bool kExtracts = std::is_same_v<SliceOp, tensor::ExtractSliceOp>;
  Value part = kExtracts ? op.getResult() : op.getSource();
  auto type = cast<RankedTensorType>(part.getType());
  llvm::SmallBitVector dropped = op.getDroppedDims();
  if (dropped.none() || !llvm::is_contained(type.getShape(), 1))
    return;
  SmallVector<ReassociationIndices> groups(type.getRank());
  int64_t kept = 0;
  for (int64_t dim : llvm::seq<int64_t>(dropped.size())) {
    groups[std::min(kept, type.getRank() - 1)].push_back(dim);
    kept += !dropped.test(dim);
  }
  ImplicitLocOpBuilder b(op.getLoc(), op);
  RankedTensorType full = type.clone(op.getStaticSizes());
  if constexpr (kExtracts) {
    b.setInsertionPointAfter(op);
    part.setType(full);
    auto reduced = tensor::CollapseShapeOp::create(b, type, part, groups);
    part.replaceAllUsesExcept(reduced, reduced);
  } else {
    op.getSourceMutable().assign(tensor::ExpandShapeOp::create(
        b, full, part, groups, op.getMixedSizes()));
  }
}

/// To allocate a tensor like a linalg result, upstream asks the op for its
/// sizes, which are wrong for an index such as 2 * i. It does not ask a cast.
static void hideLoopSizes(linalg::LinalgOp op) {
  OpBuilder b(op.getContext());
  b.setInsertionPointAfter(op);
  for (OpResult result : op->getResults()) {
    auto type = cast<RankedTensorType>(result.getType());
    if (type.hasStaticShape() ||
        op.getIndexingMapMatchingResult(result).isProjectedPermutation())
      continue;
    auto same = tensor::CastOp::create(b, op.getLoc(), type, result);
    result.replaceAllUsesExcept(same, same);
  }
}

/// To type a loop's buffers, upstream follows every path through the loops and
/// branches in it. Where those are many, a copy ends each path at once.
static void cutPaths(LoopLikeOpInterface loop) {
  constexpr int kMaxForks = 6;
  int forks = 0;
  WalkResult isSimple = loop->walk([&](RegionBranchOpInterface op) {
    forks += llvm::any_of(op->getResultTypes(), llvm::IsaPred<TensorType>);
    return WalkResult(success(forks <= kMaxForks));
  });
  if (!isSimple.wasInterrupted())
    return;
  for (Region *region : loop.getLoopRegions()) {
    Operation *yield = region->front().getTerminator();
    ImplicitLocOpBuilder b(yield->getLoc(), yield);
    for (OpOperand &use : yield->getOpOperands())
      if (auto type = dyn_cast<RankedTensorType>(use.get().getType()))
        use.set(bufferization::AllocTensorOp::create(
            b, type, ValueRange(), use.get(),
            /*memory_space=*/b.getI64IntegerAttr(0)));
  }
}

static void protectArguments(func::FuncOp function) {
  for (auto [index, type] : llvm::enumerate(function.getArgumentTypes()))
    if (isa<TensorType>(type))
      function.setArgAttr(
          index, bufferization::BufferizationDialect::kWritableAttrName,
          BoolAttr::get(function.getContext(), false));
}

/// Upstream's lowering takes each group to have at most one dynamic size.
static WalkResult spellOutExpansion(memref::ExpandShapeOp op) {
  MemRefType type = op.getResultType();
  if (llvm::all_of(op.getReassociationIndices(), [&](ArrayRef<int64_t> group) {
        return llvm::count_if(group, [&](int64_t dim) {
                 return type.isDynamicDim(dim);
               }) < 2;
      }))
    return WalkResult::advance();
  if (!type.getLayout().isIdentity())
    return emitError(op.getLoc(),
                     "cannot split an axis of a slice into several dynamic "
                     "sizes; copy the slice first, with linalg.copy");
  OpBuilder b(op);
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  op.replaceAllUsesWith(
      memref::ReinterpretCastOp::create(
          b, op.getLoc(), type, op.getSrc(), /*offset=*/b.getIndexAttr(0),
          sizes, memref::computeStridesIRBlock(op.getLoc(), b, sizes))
          .getResult());
  op.erase();
  return WalkResult::advance();
}

/// Copies the results that are not fresh, such as arguments and constants.
static void giveResultsOwnBuffers(func::ReturnOp terminator) {
  OpBuilder b(terminator);
  Location loc = terminator.getLoc();
  DenseSet<Operation *> taken;
  for (OpOperand &result : terminator->getOpOperands()) {
    auto alloc = stripReshapes(result.get()).getDefiningOp<memref::AllocOp>();
    if (!isa<MemRefType>(result.get().getType()) ||
        (alloc && taken.insert(alloc).second))
      continue;
    Value copy = memref::AllocOp::create(
        b, loc, memref::getMixedSizes(b, loc, result.get()),
        getElementTypeOrSelf(result.get()));
    linalg::CopyOp::create(b, loc, result.get(), copy);
    result.set(
        b.createOrFold<memref::CastOp>(loc, result.get().getType(), copy));
  }
}

namespace {
struct BufferizePass : impl::BufferizePassBase<BufferizePass> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    if (module.walk(legalizeResource).wasInterrupted())
      return signalPassFailure();
    module.walk(fillLargeSplat);
    module.walk(keepRank<tensor::ExtractSliceOp>);
    module.walk(keepRank<tensor::InsertSliceOp>);
    module.walk(replaceEmptyReshape);
    module.walk(hideLoopSizes);
    module.walk(cutPaths);
    module.walk(protectArguments);

    bufferization::OneShotBufferizationOptions options;
    options.bufferizeFunctionBoundaries = true;
    options.allowReturnAllocsFromLoops = true;
    options.setFunctionBoundaryTypeConversion(
        bufferization::LayoutMapOption::IdentityLayoutMap);
    options.memCpyFn = [](OpBuilder &b, Location loc, Value from, Value to) {
      linalg::CopyOp::create(b, loc, from, to);
      return success();
    };
    bufferization::BufferizationState state;
    if (failed(
            bufferization::runOneShotModuleBufferize(module, options, state)) ||
        failed(pinCarriedBuffers(module)) ||
        module.walk(spellOutExpansion).wasInterrupted())
      return signalPassFailure();
    module.walk(giveResultsOwnBuffers);
  }
};
} // namespace

} // namespace mlir::norm::codegen
