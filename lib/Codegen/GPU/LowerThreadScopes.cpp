//===- LowerThreadScopes.cpp - Merges among GPU threads -------------------===//
//
// Each merge has a fixed order and one thread's result is handed to the rest,
// so all of them hold the same bits.
//
//===----------------------------------------------------------------------===//

#include "Codegen/GPU/BlockMerge.h"
#include "Support/Chips.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/GPU/Transforms/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERTHREADSCOPESPASS
#include "Codegen/Passes.h.inc"

static Partial shuffle(KernelBuilder &b, const Partial &partial,
                       const Index &offset, gpu::ShuffleMode mode) {
  auto toI32 = [&](const Index &index) {
    return b.createOrFold<arith::IndexCastOp>(b.getI32Type(), index.get(b));
  };
  Value by = toI32(offset), width = toI32(kWarpSize);
  auto shuffleScalar = [&](Value scalar) -> Value {
    return gpu::ShuffleOp::create(b, scalar, by, width, mode)
        .getShuffleResult();
  };
  return partial.map([&](Value value) -> Value {
    auto type = dyn_cast<VectorType>(value.getType());
    if (!type)
      return shuffleScalar(value);
    return vector::FromElementsOp::create(
        b, type,
        llvm::map_to_vector(llvm::seq(type.getNumElements()),
                            [&](int64_t lane) {
                              return shuffleScalar(extract(b, value, lane));
                            }));
  });
}

/// Merges `count` threads of a warp, `stride` apart, into the first of them.
static Partial mergeInWarp(KernelBuilder &b, Partial partial, int64_t count,
                           int64_t stride) {
  for (int64_t distance = 1; distance < count; distance *= 2)
    partial =
        merge(b, partial,
              shuffle(b, partial, distance * stride, gpu::ShuffleMode::XOR));
  return partial;
}

static Partial mergeSubgroup(KernelBuilder &b, Partial partial,
                             const ThreadMerge &grid, const Index &thread) {
  if (grid.rows * grid.span == 1)
    return partial;
  partial = mergeInWarp(b, partial, grid.rows, grid.columns);
  partial = mergeInWarp(b, partial, grid.span, 1);
  Index lane = thread % kWarpSize;
  Index first = lane - lane % (grid.rows * grid.columns) + lane % grid.columns -
                lane % grid.span;
  return shuffle(b, {partial.kind, partial.values}, first,
                 gpu::ShuffleMode::IDX);
}

namespace {
/// Threads leave their partial results in shared memory. A few threads per
/// statistic merge them there, and every thread reads back its own.
class WorkgroupMerge {
public:
  WorkgroupMerge(KernelBuilder &b, const ThreadMerge &grid, const Index &thread,
                 int64_t threads)
      : b(b), grid(grid), thread(thread), threads(threads) {}

  Partial run(const Partial &partial) {
    publish(partial);
    gpu::BarrierOp::create(b);
    mergePublished();
    gpu::BarrierOp::create(b);
    return lookUp(b, results, grid, thread, partial);
  }

private:
  void publish(Partial partial);
  void mergePublished();

  KernelBuilder &b;
  ThreadMerge grid;
  Index thread;
  int64_t threads;
  Reduction reduction = {};
  /// The lanes of each value, which are 1 for a count that lanes share.
  SmallVector<int64_t> lanes;
  PartialBuffer partials = {}, results = {};
};

struct LowerThreadScopesPass
    : impl::LowerThreadScopesPassBase<LowerThreadScopesPass> {
  void runOnOperation() override;
};
} // namespace

void WorkgroupMerge::publish(Partial partial) {
  int64_t pitch = grid.getSharedPitch();
  reduction = partial.getReduction();
  partials.kind = partial.kind;
  for (Value value : partial.values) {
    lanes.push_back(isa<VectorType>(value.getType()) ? grid.lanes : 1);
    partials.arrays.push_back(
        allocateShared(b, getElementTypeOrSelf(value),
                       grid.getSharedRows() * pitch * lanes.back()));
  }

  Index slot = thread + thread / grid.columns * (pitch - grid.columns);
  Predicate writes = thread < grid.rows * grid.columns;
  if (grid.shufflesFirst()) {
    partial = mergeInWarp(b, partial, kWarpSize / grid.columns, grid.columns);
    Index lane = thread % kWarpSize;
    slot = thread / kWarpSize * pitch + lane;
    writes = writes & (lane < grid.columns);
  }
  buildIf(b, writes, [&] {
    for (auto [value, array, width] :
         llvm::zip(partial.values, partials.arrays, lanes))
      store(b, value, array, {slot * width, {width}, /*aligned=*/true});
  });
}

void WorkgroupMerge::mergePublished() {
  int64_t statistics = grid.getStatistics();
  int64_t pieces = grid.getSharedRows() * grid.span;
  int64_t sharers = 1;
  while (sharers < kWarpSize && sharers < pieces &&
         sharers * 2 * statistics <= threads)
    sharers *= 2;
  results = allocateTable(b, reduction, statistics);
  int64_t steps = llvm::divideCeilSigned(pieces, sharers);
  Index member = thread % sharers;
  // Every thread takes every turn, because a shuffle needs its whole warp.
  buildFor(b, 0, statistics, threads / sharers, [&](Index firstStatistic) {
    Index statistic = firstStatistic + thread / sharers;
    Predicate active = statistic < statistics;
    Partial partial =
        Chain(b, reduction, /*lanes=*/1, steps).run(steps, [&](Index step) {
          Index piece = step * sharers + member;
          Index lane =
              piece / grid.span * (grid.getSharedPitch() * grid.lanes) +
              statistic * grid.span + piece % grid.span;
          Lanes one{.valid = active & (piece < pieces)};
          Partial loaded{reduction.kind, {}};
          for (auto [array, width, padding] :
               llvm::zip(partials.arrays, lanes, getIdentity(reduction)))
            loaded.values.push_back(
                load(b, array, {lane / (grid.lanes / width), one}, padding));
          return loaded;
        });
    results.store(b, mergeInWarp(b, partial, sharers, 1),
                  {statistic, {.valid = active & equal(member, 0)}});
  });
}

static LogicalResult lower(AllReduceOp op) {
  auto kernel = op->getParentOfType<gpu::GPUFuncOp>();
  ScopeAttr scope = op.getScopeAttr();
  Partial partial{op.getKind(), op.getInputs()};
  std::optional<ArrayRef<int32_t>> block =
      kernel ? kernel.getKnownBlockSize() : std::nullopt;
  if (!block || block->front() % kWarpSize != 0 ||
      !isa<VectorType>(partial.values.back().getType()))
    return op.emitOpError("needs vectors, in a kernel whose known_block_size "
                          "is whole warps");
  ThreadMerge grid{scope.getRows(), scope.getColumns(), scope.getSpan(),
                   partial.getType().getNumElements()};
  bool subgroup = scope.getKind() == ScopeKind::Subgroup;
  if (subgroup ? !grid.fitsSubgroup()
               : grid.rows * grid.columns > block->front() ||
                     grid.columns * grid.lanes % grid.span != 0)
    return op.emitOpError("has a grid of threads that does not fit its scope");

  KernelBuilder b(op);
  b.narrowDivisions = true;
  if (scope.getKind() >= ScopeKind::Cluster)
    return lowerBlockScope(b, op, grid, block->front());
  Index thread(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  op->replaceAllUsesWith(
      (subgroup ? mergeSubgroup(b, partial, grid, thread)
                : WorkgroupMerge(b, grid, thread, block->front()).run(partial))
          .values);
  op.erase();
  return success();
}

void LowerThreadScopesPass::runOnOperation() {
  // A wide scope's lowering may use the narrower ones.
  for (ScopeKind narrowest : {ScopeKind::Cluster, ScopeKind::Subgroup}) {
    SmallVector<AllReduceOp> ops;
    getOperation().walk([&](AllReduceOp op) {
      if (op.getScope() && op.getScopeAttr().getKind() >= narrowest)
        ops.push_back(op);
    });
    for (AllReduceOp op : ops)
      if (failed(lower(op)))
        return signalPassFailure();
  }
  // Shuffles move 32 bits.
  RewritePatternSet patterns(&getContext());
  populateGpuShufflePatterns(patterns);
  if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
    signalPassFailure();
}

} // namespace mlir::norm::codegen
