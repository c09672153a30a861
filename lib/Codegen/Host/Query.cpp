//===- Query.cpp - A function's sizes without its work --------------------===//

#include "Codegen/Host/Query.h"
#include "Codegen/Emit/Index.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::norm::codegen {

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

/// Upstream cannot see through the metadata of a view or a branch, but their
/// sizes are known.
static LogicalResult resolveSizes(memref::ExtractStridedMetadataOp op,
                                  PatternRewriter &rewriter) {
  if (op.getSizes().use_empty())
    return failure();
  for (auto [dim, size] : llvm::enumerate(op.getSizes()))
    if (!size.use_empty())
      rewriter.replaceAllUsesWith(size, rewriter.createOrFold<memref::DimOp>(
                                            op.getLoc(), op.getSource(), dim));
  return success();
}

/// By a branch's result and axis.
using Sizes = DenseMap<std::pair<Value, int64_t>, Value>;

static void turnIntoBranch(arith::SelectOp op) {
  if (!isa<MemRefType>(op.getType()))
    return;
  auto yield = [](Value value) {
    return [value](OpBuilder &b, Location loc) {
      scf::YieldOp::create(b, loc, value);
    };
  };
  OpBuilder b(op);
  op->replaceAllUsesWith(scf::IfOp::create(b, op.getLoc(), op.getCondition(),
                                           yield(op.getTrueValue()),
                                           yield(op.getFalseValue())));
  op.erase();
}

/// Makes a branch yield the dynamic sizes of its buffers too.
static void yieldSizes(scf::IfOp branch, Sizes &sizes) {
  SmallVector<std::pair<unsigned, int64_t>> wanted;
  for (OpResult result : branch.getResults())
    if (auto type = dyn_cast<MemRefType>(result.getType()))
      for (int64_t axis : llvm::seq(type.getRank()))
        if (type.isDynamicDim(axis))
          wanted.emplace_back(result.getResultNumber(), axis);
  if (wanted.empty())
    return;
  KernelBuilder b(branch);
  SmallVector<Type> types(branch.getResultTypes());
  types.append(wanted.size(), b.getIndexType());
  auto longer = scf::IfOp::create(b, types, branch.getCondition());
  for (auto [from, to] :
       llvm::zip(branch->getRegions(), longer->getRegions())) {
    to.takeBody(from);
    auto yield = cast<scf::YieldOp>(to.front().getTerminator());
    b.setInsertionPoint(yield);
    for (auto [number, axis] : wanted)
      yield.getResultsMutable().append(
          b.createOrFold<memref::DimOp>(yield.getOperand(number), axis));
  }
  for (auto [each, size] :
       llvm::zip(wanted, longer.getResults().take_back(wanted.size())))
    sizes[{longer.getResult(each.first), each.second}] = size;
  branch.replaceAllUsesWith(longer.getResults().drop_back(wanted.size()));
  branch.erase();
}

/// Each branch is visited once, for all its sizes. To follow one size at a time
/// would take two steps back for each, through every path of a chain.
static LogicalResult resolveSizesOfBranches(func::FuncOp query) {
  Sizes sizes;
  query.walk(turnIntoBranch);
  query.walk([&](scf::IfOp branch) { yieldSizes(branch, sizes); });

  struct LookUp : OpRewritePattern<memref::DimOp> {
    LookUp(MLIRContext *context, const Sizes &sizes)
        : OpRewritePattern(context), sizes(sizes) {}
    LogicalResult matchAndRewrite(memref::DimOp op,
                                  PatternRewriter &rewriter) const override {
      std::optional<int64_t> axis = op.getConstantIndex();
      if (!axis || !op.getSource().getDefiningOp<scf::IfOp>() ||
          !sizes.contains({op.getSource(), *axis}))
        return failure();
      rewriter.replaceOp(op, sizes.at({op.getSource(), *axis}));
      return success();
    }
    const Sizes &sizes;
  };
  RewritePatternSet patterns(query.getContext());
  memref::populateExpandStridedMetadataPatterns(patterns);
  patterns.add<LookUp>(query.getContext(), sizes);
  patterns.add(resolveDim);
  patterns.add(resolveSizes);
  return applyPatternsGreedily(query, std::move(patterns));
}

static LogicalResult eraseUnusedSend(kernel::SendOp op,
                                     PatternRewriter &rewriter) {
  if (!op->use_empty())
    return failure();
  rewriter.eraseOp(op);
  return success();
}

/// Erases the checks that depend on an element or on the ranks, or that those
/// lead to. The function itself still makes them, when it gets there.
static bool eraseLateChecks(func::FuncOp query) {
  SetVector<Operation *> late;
  query.walk([&](Operation *op) {
    if (isa<kernel::RanksOp>(op) || hasEffect<MemoryEffects::Read>(op))
      late.insert(op);
  });
  SmallVector<Operation *> checks;
  for (size_t i = 0; i < late.size(); ++i) {
    Operation *op = late[i];
    if (isa<kernel::CheckOp>(op))
      checks.push_back(op);
    late.insert_range(op->getUsers());
    if (op->hasTrait<OpTrait::IsTerminator>() && op->getParentOp() != query)
      late.insert(op->getParentOp());
    op->walk([&](kernel::CheckOp inner) { late.insert(inner); });
  }
  for (Operation *check : checks)
    check->erase();
  return !checks.empty();
}

LogicalResult keepOnlySizes(func::FuncOp query, unsigned arguments) {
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
  // Nor is there a device.
  query.walk([](kernel::ResidentBlocksOp count) {
    KernelBuilder b(count);
    count.replaceAllUsesWith(Index(kernel::kMaxCount).get(b));
  });
  MLIRContext *context = query.getContext();
  RewritePatternSet patterns(context);
  memref::populateExpandStridedMetadataPatterns(patterns);
  patterns.add(eraseUnusedSend);
  patterns.add(resolveDim);
  patterns.add(resolveSizes);
  for (RegisteredOperationName name : context->getRegisteredOperations())
    name.getCanonicalizationPatterns(patterns, context);
  FrozenRewritePatternSet frozen(std::move(patterns));
  if (failed(resolveSizesOfBranches(query)) ||
      failed(applyPatternsGreedily(query, frozen)) ||
      (eraseLateChecks(query) && failed(applyPatternsGreedily(query, frozen))))
    return failure();

  WalkResult result = query.walk([](Operation *op) -> WalkResult {
    if (!hasEffect<MemoryEffects::Read>(op))
      return WalkResult::advance();
    return emitError(op->getLoc(), "a size depends on this element, "
                                   "but must follow from the arguments' sizes");
  });
  BitVector added(query.getNumArguments());
  added.set(arguments, added.size());
  if (result.wasInterrupted())
    return failure();
  for (unsigned index : added.set_bits())
    if (!query.getArgument(index).use_empty())
      return emitError(query.getArgument(index).user_begin()->getLoc(),
                       "cannot work out this tensor's size from the arguments' "
                       "sizes; give it a static type");
  return query.eraseArguments(added);
}

} // namespace mlir::norm::codegen
