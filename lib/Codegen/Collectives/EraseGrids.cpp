//===- EraseGrids.cpp - Partitioned programs for norm's runtime -----------===//

#include "Codegen/Emit/Index.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_ERASEGRIDSPASS
#include "Codegen/Passes.h.inc"

static WalkResult checkNeedsNoGrid(Operation *op) {
  if (isa<SubgridOp>(op) ||
      (!isa<shard::GridOp>(op) &&
       isa_and_present<shard::ShardDialect>(op->getDialect())))
    return op->emitOpError(
        "needs a grid, but norm's runtime has only communicators; use "
        "--convert-norm-to-shard and a compiler that lowers the shard dialect");
  return WalkResult::advance();
}

/// A partitioned program has its share of the sizes built in, so other ranks
/// than its grid's devices would merge the statistics of some other batch.
static void checkRanks(WorldOp world, ArrayRef<shard::GridOp> grids) {
  KernelBuilder b(world);
  b.setInsertionPointAfter(world);
  Index ranks(b, arith::IndexCastOp::create(
                     b, b.getIndexType(),
                     kernel::RanksOp::create(b, b.getI32Type(), world)));
  // The op does not say which of several grids it stands for.
  Index fitting = 0;
  SmallVector<std::string> counts;
  for (shard::GridOp grid : grids) {
    Index devices = 1;
    for (int64_t size : grid.getShape())
      devices = devices * (ShapedType::isStatic(size) ? size : 1);
    bool isStatic = ShapedType::isStaticShape(grid.getShape());
    fitting =
        select(isStatic ? equal(ranks, devices) : equal(ranks % devices, 0), 1,
               fitting);
    counts.push_back((isStatic ? "" : "a multiple of ") +
                     std::to_string(devices.getConstant().value_or(1)));
  }
  require(b, 0 < fitting,
          "the number of ranks is {0}, but the program is partitioned for " +
              llvm::join(counts, " or ") +
              " devices; start a rank for each device",
          ranks);
}

namespace {
struct EraseGridsPass : impl::EraseGridsPassBase<EraseGridsPass> {
  void runOnOperation() override {
    if (getOperation().walk(checkNeedsNoGrid).wasInterrupted())
      return signalPassFailure();
    auto grids = llvm::to_vector(getOperation().getOps<shard::GridOp>());
    if (grids.empty())
      return;
    getOperation().walk([&](WorldOp world) {
      if (!world->use_empty())
        checkRanks(world, grids);
    });
    for (shard::GridOp grid : grids)
      grid.erase();
  }
};
} // namespace

} // namespace mlir::norm::codegen
