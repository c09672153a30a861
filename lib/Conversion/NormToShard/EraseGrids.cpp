//===- EraseGrids.cpp - Partitioned programs for norm's runtime -----------===//

#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "norm/Conversion/NormToShard/NormToShard.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm {
#define GEN_PASS_DEF_ERASEGRIDSPASS
#include "norm/Conversion/NormToShard/NormToShard.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;

static WalkResult checkNeedsNoGrid(Operation *op) {
  if (isa<SubgridOp>(op) ||
      (!isa<shard::GridOp>(op) &&
       isa_and_present<shard::ShardDialect>(op->getDialect())))
    return op->emitOpError(
        "needs a grid, but norm's runtime has only communicators; use "
        "--convert-norm-to-shard and a compiler that lowers the shard dialect");
  return WalkResult::advance();
}

namespace {
struct EraseGridsPass : norm::impl::EraseGridsPassBase<EraseGridsPass> {
  void runOnOperation() override {
    if (getOperation().walk(checkNeedsNoGrid).wasInterrupted())
      return signalPassFailure();
    getOperation().walk([](shard::GridOp grid) { grid.erase(); });
  }
};
} // namespace
