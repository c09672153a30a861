//===- PlanMemory.cpp - Allocations to the caller's buffers ---------------===//

#include "Common/Index.h"
#include "Common/Memory.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "norm/Codegen/Passes.h"
#include "norm/Dialect/Kernel/IR/Kernel.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_PLANMEMORYPASS
#include "norm/Codegen/Passes.h.inc"

/// As NormContext::workspace is.
static constexpr int64_t kAlignment = 64;

/// Moves the computation of `value` in front of `outer`, which may enclose it.
static LogicalResult hoist(Value value, Operation *outer) {
  if (!outer->isAncestor(value.getParentBlock()->getParentOp()))
    return success();
  Operation *op = value.getDefiningOp();
  if (!op || op->getNumRegions() > 0 || !isMemoryEffectFree(op))
    return failure();
  for (Value operand : op->getOperands())
    if (failed(hoist(operand, outer)))
      return failure();
  op->moveBefore(outer);
  return success();
}

static SmallVector<Index> getSizes(KernelBuilder &b, memref::AllocOp alloc) {
  return llvm::map_to_vector(alloc.getMixedSizes(), [&](OpFoldResult size) {
    return isa<Value>(size) ? Index(b, cast<Value>(size))
                            : Index(getConstantIntValue(size).value_or(0));
  });
}

/// Replaces the allocation behind each result by a new argument.
static void passResultsIn(func::FuncOp function) {
  Block &entry = function.front();
  for (Value result : entry.getTerminator()->getOperands()) {
    Value argument = entry.addArgument(result.getType(), result.getLoc());
    auto alloc = stripReshapes(result).getDefiningOp<memref::AllocOp>();
    KernelBuilder b(alloc);
    // The sizes stay those that the function computes, not the caller's.
    SmallVector<Index> sizes = getSizes(b, alloc);
    SmallVector<int64_t> known = alloc.getType().getStridesAndOffset().first;
    SmallVector<OpFoldResult> strides;
    for (auto [dim, stride] : llvm::enumerate(known))
      strides.push_back(
          ShapedType::isStatic(stride)
              ? OpFoldResult(b.getIndexAttr(stride))
              : product(ArrayRef(sizes).drop_front(dim + 1)).get(b));
    alloc.replaceAllUsesWith(
        memref::ReinterpretCastOp::create(b, alloc.getType(), argument,
                                          b.getIndexAttr(0),
                                          alloc.getMixedSizes(), strides)
            .getResult());
    alloc.erase();
  }
}

/// Gives each remaining allocation a place of its own in a new argument, and
/// returns that argument's size.
static FailureOr<Value> passWorkspaceIn(func::FuncOp function) {
  Block &entry = function.front();
  KernelBuilder b(entry.getTerminator());
  Value workspace = entry.addArgument(
      MemRefType::get(ShapedType::kDynamic, b.getI8Type()), function.getLoc());
  Index end = 0;
  WalkResult result = function.walk([&](memref::AllocOp alloc) -> WalkResult {
    Operation *outer = entry.findAncestorOpInBlock(*alloc);
    for (Value size : alloc.getDynamicSizes())
      if (failed(hoist(size, outer)))
        return emitError(alloc.getLoc(),
                         "the size of this tensor changes inside a loop or a "
                         "branch, but must follow from the arguments' sizes");
    b.setInsertionPoint(outer);
    b.setLoc(alloc.getLoc());
    alloc.replaceAllUsesWith(memref::ViewOp::create(b, alloc.getType(),
                                                    workspace, end.get(b),
                                                    alloc.getDynamicSizes())
                                 .getResult());
    auto elementBytes = static_cast<int64_t>(llvm::PowerOf2Ceil(
        DataLayout().getTypeSize(alloc.getType().getElementType())));
    end = end + roundUp(product(getSizes(b, alloc)) * elementBytes, kAlignment);
    alloc.erase();
    return WalkResult::advance();
  });
  if (result.wasInterrupted())
    return failure();
  b.setInsertionPoint(entry.getTerminator());
  return end.get(b);
}

static LogicalResult resolveDim(memref::DimOp op, PatternRewriter &rewriter) {
  auto view = op.getSource().getDefiningOp<memref::ReinterpretCastOp>();
  std::optional<int64_t> dim = op.getConstantIndex();
  if (!view || !dim)
    return failure();
  rewriter.replaceOp(
      op, getValueOrCreateConstantIndexOp(rewriter, op.getLoc(),
                                          view.getMixedSizes()[*dim]));
  return success();
}

/// Strips `query` down to its checks and the sizes that it returns.
static LogicalResult keepOnlySizes(func::FuncOp query, unsigned arguments) {
  query.walk([](Operation *op) {
    if (op->getNumResults() == 0 && op->getNumRegions() == 0 &&
        !op->hasTrait<OpTrait::IsTerminator>() && !isa<kernel::CheckOp>(op))
      op->erase();
  });
  // The buffers do not exist yet, so take them to be aligned.
  query.walk([](memref::ExtractAlignedPointerAsIndexOp address) {
    KernelBuilder b(address);
    address.replaceAllUsesWith(Index(0).get(b));
  });
  MLIRContext *context = query.getContext();
  RewritePatternSet patterns(context);
  memref::populateExpandStridedMetadataPatterns(patterns);
  patterns.add(resolveDim);
  for (RegisteredOperationName name : context->getRegisteredOperations())
    name.getCanonicalizationPatterns(patterns, context);
  if (failed(applyPatternsGreedily(query, std::move(patterns))))
    return failure();

  WalkResult result = query.walk([](Operation *op) -> WalkResult {
    if (!hasEffect<MemoryEffects::Read>(op))
      return WalkResult::advance();
    return emitError(op->getLoc(), "a size or a check depends on this element, "
                                   "but must follow from the arguments' sizes");
  });
  BitVector added(query.getNumArguments());
  added.set(arguments, added.size());
  if (result.wasInterrupted())
    return failure();
  for (unsigned index : added.set_bits())
    if (!query.getArgument(index).use_empty())
      return query.emitError("cannot work out the sizes of this function's "
                             "tensors from those of its arguments");
  return query.eraseArguments(added);
}

static LogicalResult plan(func::FuncOp function, SymbolTable &symbols) {
  Operation *terminator = function.front().getTerminator();
  if (!llvm::all_of(terminator->getOperands(), [](Value result) {
        return stripReshapes(result).getDefiningOp<memref::AllocOp>();
      }))
    return function.emitOpError(
        "must return allocations; run --norm-bufferize");
  unsigned arguments = function.getNumArguments();
  unsigned results = function.getNumResults();
  KernelBuilder b(terminator);
  Values sizes;
  for (Value result : terminator->getOperands())
    for (const Index &size : getSizes(b, result))
      sizes.push_back(size.get(b));

  passResultsIn(function);
  FailureOr<Value> workspaceBytes = passWorkspaceIn(function);
  if (failed(workspaceBytes))
    return failure();
  sizes.push_back(*workspaceBytes);
  auto setReturned = [&](ValueRange values) {
    terminator->setOperands(values);
    function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                       values.getTypes()));
  };
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  setReturned(sizes);
  func::FuncOp query = function.clone();
  setReturned({});

  auto *dialect = b.getContext()->getLoadedDialect<kernel::KernelDialect>();
  dialect->getResultsAttrHelper().setAttr(function,
                                          b.getI64IntegerAttr(results));
  dialect->getQueryOfAttrHelper().setAttr(query,
                                          FlatSymbolRefAttr::get(function));
  query.setName((function.getName() + ".query").str());
  symbols.insert(query, std::next(function->getIterator()));
  return keepOnlySizes(query, arguments);
}

namespace {
struct PlanMemoryPass : impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    WalkResult result =
        getOperation().walk([](func::CallOp call) -> WalkResult {
          return call.emitOpError(
              "could not be inlined; recursion is not supported");
        });
    if (result.wasInterrupted())
      return signalPassFailure();
    SymbolTable symbols(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (function.isPublic() && failed(plan(function, symbols)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::norm::codegen
