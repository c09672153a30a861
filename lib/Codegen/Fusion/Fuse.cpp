//===- Fuse.cpp - Choosing the ops that share a kernel --------------------===//

#include "Codegen/Fusion/FusionBuilder.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/MemRef/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

#include <map>

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_FUSEPASS
#include "Codegen/Passes.h.inc"

/// How many ops a fusion looks past its last member for another.
static constexpr int kMaxDistance = 512;

namespace {
/// The ops of a block that must wait for some values, found in block order.
class Followers {
public:
  void add(Operation *op) { ops.insert(op); }
  bool contains(Operation *op) const { return ops.contains(op); }

  /// Adds `op` if it uses a follower's result. Ops with effects, collectives
  /// above all, also keep their order among themselves.
  bool visit(Operation *op) {
    bool hasEffects =
        !isMemoryEffectFree(op) && !isa<bufferization::AllocTensorOp>(op);
    bool follows = hasEffects && anyHasEffects;
    op->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        follows |= contains(operand.getDefiningOp());
    });
    if (follows) {
      add(op);
      anyHasEffects |= hasEffects;
    }
    return follows;
  }

private:
  DenseSet<Operation *> ops;
  bool anyHasEffects = false;
};
} // namespace

/// Whether `predicate` holds for every user of `value`, looking through views.
static bool allUsers(Value value, function_ref<bool(Operation *)> predicate) {
  return llvm::all_of(value.getUsers(), [&](Operation *user) {
    return isView(user) ? allUsers(user->getResult(0), predicate)
                        : predicate(user);
  });
}

/// Whether all that is computed from `value` ends in `isReplaced` ops or in
/// sums and linalg reductions.
static bool isOnlySummed(Value value,
                         function_ref<bool(Operation *)> isReplaced) {
  SetVector<Operation *> users(llvm::from_range, value.getUsers());
  for (size_t i = 0; i < users.size(); ++i) {
    if (i == kMaxDistance)
      return false;
    Operation *user = users[i];
    if (isReplaced(user) || (isReduction(user) && !isa<MomentsOp>(user)))
      continue;
    auto generic = dyn_cast<linalg::GenericOp>(user);
    if (!isView(user) && !(generic && isElementwise(generic)))
      return false;
    users.insert_range(user->getUsers());
  }
  return true;
}

/// Chooses what the fusion stores: the members' results that others use, and
/// producers' results where that spares them a launch. Large terms of other
/// sums are never stored, since those can compute them again.
static SmallVector<FusionBuilder::Element>
chooseOutputs(const FusionBuilder &builder, const Followers &followers) {
  Operation *last = builder.getMembers().back();
  DenseSet<Operation *> replaced(llvm::from_range, builder.getMembers());
  auto isReplaced = [&](Operation *op) { return replaced.contains(op); };
  auto isLargeTerm = [&](const FusionBuilder::Element &element) {
    Operation *op = element.tensor.getDefiningOp();
    return builder.isFull(element) && isa<linalg::GenericOp>(op) &&
           !isReduction(op) && op->getNumResults() == 1 &&
           isOnlySummed(element.tensor, isReplaced);
  };
  SmallVector<FusionBuilder::Element> outputs;
  for (const FusionBuilder::Element &element :
       llvm::reverse(builder.getComputed())) {
    Operation *op = element.tensor.getDefiningOp();
    if (!builder.isMember(op) || allUsers(element.tensor, isReplaced))
      continue;
    if (isLargeTerm(element))
      replaced.erase(op);
    else
      outputs.push_back(element);
  }
  std::ranges::reverse(outputs);

  // A fusion that only reduces leaves a large producer to be recomputed by its
  // next consumer, which moves less data than storing it would.
  bool storesData = llvm::any_of(outputs, [&](const FusionBuilder::Element &e) {
    return builder.isFull(e);
  });
  auto canWait = [&](Operation *user) {
    user = last->getBlock()->findAncestorOpInBlock(*user);
    return isReplaced(user) || followers.contains(user) ||
           last->isBeforeInBlock(user);
  };
  for (const FusionBuilder::Element &element :
       llvm::reverse(builder.getComputed())) {
    Operation *op = element.tensor.getDefiningOp();
    auto isSame = [&](const FusionBuilder::Element &other) {
      return other.tensor.getDefiningOp() == op;
    };
    if (builder.isMember(op) || isReplaced(op) ||
        op->getBlock() != last->getBlock() || builder.isInput(element.tensor) ||
        llvm::count_if(builder.getComputed(), isSame) != 1)
      continue;
    if (allUsers(element.tensor, isReplaced)) {
      replaced.insert(op);
    } else if ((storesData || !builder.isFull(element)) &&
               !isLargeTerm(element) && allUsers(element.tensor, canWait)) {
      outputs.push_back(element);
      replaced.insert(op);
    }
  }
  return outputs;
}

static void eraseDeadOps(Block &block) {
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(block)))
    if (isOpTriviallyDead(&op))
      op.erase();
}

/// The ops that are not in a fusion yet.
using Unfused = DenseSet<Operation *>;

/// Erases those of `ops` that are dead, and what that leaves dead in their
/// block.
static void eraseIfDead(ArrayRef<Operation *> ops, Unfused &unfused) {
  SetVector<Operation *> pending(llvm::from_range, ops);
  while (!pending.empty()) {
    Operation *op = pending.pop_back_val();
    if (!isOpTriviallyDead(op))
      continue;
    op->walk([&](Operation *inner) {
      for (Value operand : inner->getOperands())
        if (Operation *source = operand.getDefiningOp();
            source && source->getBlock() == op->getBlock())
          pending.insert(source);
    });
    unfused.erase(op);
    op->erase();
  }
}

/// Grows a fusion from its seed down the block, and puts it in place. Fails,
/// and replaces nothing, if it cannot store what its group sums give.
static LogicalResult fuse(Operation *seed, Unfused &unfused,
                          bool allowGroups = false) {
  FusionBuilder builder(seed, allowGroups);
  Block &block = *seed->getBlock();
  Followers followers;
  followers.add(seed);
  auto isAvailable = [&](Value value) {
    return !followers.contains(value.getDefiningOp());
  };
  int distance = 0;
  for (Operation *op = seed->getNextNode(); op && distance < kMaxDistance;
       op = op->getNextNode()) {
    if (builder.absorb(op, isAvailable)) {
      followers.add(op);
      distance = 0;
    } else {
      followers.visit(op);
      ++distance;
    }
  }

  SmallVector<FusionBuilder::Element> outputs =
      chooseOutputs(builder, followers);
  if (!builder.canStore(outputs))
    return failure();
  OpBuilder b(seed->getContext());
  b.setInsertionPointAfter(builder.getMembers().back());
  Operation *fusion = builder.createFusion(b, outputs);
  Operation *first = seed;
  for (auto [output, result] : llvm::zip(outputs, fusion->getResults())) {
    output.tensor.replaceAllUsesWith(result);
    if (Operation *op = output.tensor.getDefiningOp();
        op->isBeforeInBlock(first))
      first = op;
  }

  // Users that stood before the last member now move behind the fusion.
  Followers users;
  users.add(fusion);
  Operation *behind = fusion->getNextNode();
  for (Operation &op : llvm::make_early_inc_range(
           llvm::make_range(first->getIterator(), fusion->getIterator())))
    if (users.visit(&op))
      op.moveBefore(behind);

  SetVector<Operation *> replaced(llvm::from_range, builder.getMembers());
  for (const FusionBuilder::Element &element : builder.getComputed())
    if (element.tensor.getDefiningOp()->getBlock() == &block)
      replaced.insert(element.tensor.getDefiningOp());
  eraseIfDead(replaced.getArrayRef(), unfused);
  return success();
}

/// Counts a mask by a sum of its own, in f64, which is exact at any size.
static void countMaskApart(MomentsOp op) {
  if (!op.getMask() || op.getCount().use_empty())
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  LoopOperand mask(op.getMask());
  Value ones = buildElementwise(
      b, mask, b.getF64Type(),
      [](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
        return arith::UIToFPOp::create(b, b.getF64Type(), in[0]);
      });
  Value count = SumOp::create(b, ones, mask.loops).getResult(0);
  op.getCount().replaceAllUsesWith(buildCast(b, count, b.getI64Type()));
}

/// Lets an op read the source of a broadcast or a transpose. A broadcast alone
/// does not show which axes of a fusion it spreads over, and a transpose would
/// hide the order of the data in memory.
static LogicalResult readThroughCopy(linalg::GenericOp op,
                                     PatternRewriter &rewriter) {
  for (OpOperand *input : op.getDpsInputOperands()) {
    auto copy = input->get().getDefiningOp<linalg::GenericOp>();
    if (!copy || !copy.isSingleInputOutput() || !isElementwise(copy) ||
        copy.getBody()->getTerminator()->getOperand(0) !=
            copy.getBody()->getArgument(0))
      continue;
    SmallVector<AffineMap> own = copy.getIndexingMapsArray();
    SmallVector<AffineMap> maps = op.getIndexingMapsArray();
    AffineMap &map = maps[input->getOperandNumber()];
    map = own[0].compose(inversePermutation(own[1])).compose(map);
    // A reduction takes its space from an input that has all its loops.
    auto isFull = [](AffineMap each) {
      return getUnusedDimsBitVector(each).none();
    };
    if (!isElementwise(op) &&
        !(isReduction(op) &&
          llvm::any_of(ArrayRef(maps).take_front(op.getNumDpsInputs()),
                       isFull)))
      continue;
    rewriter.modifyOpInPlace(op, [&] {
      input->set(copy.getDpsInputs().front());
      op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
    });
    return success();
  }
  return failure();
}

/// Exporters find a maximum together with its index, needed or not.
static LogicalResult dropUnusedReductions(Operation *root) {
  SmallVector<Operation *> ops;
  root->walk([&](linalg::GenericOp op) {
    if (op.getNumResults() > 1 && isReduction(op))
      ops.push_back(op);
  });
  RewritePatternSet patterns(root->getContext());
  linalg::populateEraseUnusedOperandsAndResultsPatterns(patterns);
  return applyOpPatternsGreedily(ops, std::move(patterns),
                                 GreedyRewriteConfig().setStrictness(
                                     GreedyRewriteStrictness::ExistingOps));
}

/// Only a fusion can read a view, so its other users get a copy.
static void copyView(kernel::ViewOp view) {
  ImplicitLocOpBuilder b(view.getLoc(), view->getNextNode());
  Value init = tensor::EmptyOp::create(b, view.getType(), view.getSizes());
  Value copy =
      buildGeneric(b, {view.getResult()}, init,
                   [](ImplicitLocOpBuilder &, ValueRange in) { return in[0]; });
  view.getResult().replaceAllUsesExcept(copy, copy.getDefiningOp());
  Unfused unfused;
  (void)fuse(copy.getDefiningOp(), unfused);
}

static void fuseBlock(Block &block) {
  eraseDeadOps(block);
  SmallVector<Operation *> ops(llvm::make_pointer_range(block));
  Unfused unfused(llvm::from_range, ops);
  for (Operation *seed : ops)
    if (unfused.contains(seed) && isReduction(seed) &&
        failed(fuse(seed, unfused, /*allowGroups=*/true)))
      (void)fuse(seed, unfused);

  // The op with the most axes has room for the others.
  auto countAxes = [](linalg::GenericOp op) {
    return op.getNumLoops() - llvm::count(op.getStaticLoopRanges(), 1);
  };
  std::map<int64_t, SmallVector<linalg::GenericOp>, std::greater<>> byAxes;
  for (auto op : block.getOps<linalg::GenericOp>())
    if (isElementwise(op))
      byAxes[countAxes(op)].push_back(op);
  for (const auto &[axes, seeds] : byAxes)
    for (linalg::GenericOp seed : seeds)
      if (unfused.contains(seed))
        (void)fuse(seed, unfused);
  eraseDeadOps(block);
}

namespace {
struct FusePass : impl::FusePassBase<FusePass> {
  void runOnOperation() override {
    getOperation()->walk(countMaskApart);
    if (failed(dropUnusedReductions(getOperation())))
      return signalPassFailure();
    RewritePatternSet patterns(&getContext());
    patterns.add(readThroughCopy);
    // A `tensor.dim` of an intermediate would force it to be stored.
    // These come first, and take a linalg result's sizes from its init. The op
    // itself reports wrong ones for an index such as 2 * i.
    tensor::DimOp::getCanonicalizationPatterns(patterns, &getContext());
    memref::populateResolveRankedShapedTypeResultDimsPatterns(patterns);
    tensor::EmptyOp::getCanonicalizationPatterns(patterns, &getContext());
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      return signalPassFailure();

    // Inner blocks first, so that they can recompute outer producers.
    getOperation()->walk([](Block *block) {
      if (llvm::any_of(*block,
                       llvm::IsaPred<MomentsOp, SumOp, linalg::GenericOp>))
        fuseBlock(*block);
    });
    SmallVector<kernel::ViewOp> views;
    getOperation()->walk([&](kernel::ViewOp op) { views.push_back(op); });
    for (kernel::ViewOp view : views)
      if (!view->use_empty())
        copyView(view);
  }
};
} // namespace

} // namespace mlir::norm::codegen
