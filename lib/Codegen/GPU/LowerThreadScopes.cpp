//===- LowerThreadScopes.cpp - Merges among GPU threads -------------------===//
//
// Each merge has a fixed order and one thread's result is handed to the rest,
// so all of them hold the same bits.
//
//===----------------------------------------------------------------------===//

#include "GPU/Threads.h"

#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/GPU/Transforms/Passes.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "norm/Codegen/Passes.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERTHREADSCOPESPASS
#include "norm/Codegen/Passes.h.inc"

static Moments shuffle(KernelBuilder &b, const Moments &moments,
                       const Index &offset, gpu::ShuffleMode mode) {
  auto toI32 = [&](const Index &index) {
    return b.createOrFold<arith::IndexCastOp>(b.getI32Type(), index.get(b));
  };
  Value by = toI32(offset), width = toI32(kWarpSize);
  auto shuffleScalar = [&](Value scalar) -> Value {
    return gpu::ShuffleOp::create(b, scalar, by, width, mode)
        .getShuffleResult();
  };
  return moments.map([&](Value value) -> Value {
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
static Moments mergeInWarp(KernelBuilder &b, Moments moments, int64_t count,
                           int64_t stride) {
  for (int64_t distance = 1; distance < count; distance *= 2)
    moments =
        merge(b, moments,
              shuffle(b, moments, distance * stride, gpu::ShuffleMode::XOR));
  return moments;
}

static Moments mergeSubgroup(KernelBuilder &b, Moments moments,
                             const ThreadMerge &grid, const Index &thread) {
  if (grid.rows * grid.span == 1)
    return moments;
  moments = mergeInWarp(b, moments, grid.rows, grid.columns);
  moments = mergeInWarp(b, moments, grid.span, 1);
  Index lane = thread % kWarpSize;
  Index first = lane - lane % (grid.rows * grid.columns) + lane % grid.columns -
                lane % grid.span;
  return shuffle(b, Moments::get(moments.getValues()), first,
                 gpu::ShuffleMode::IDX);
}

namespace {
/// Threads leave their moments in shared memory. A team per statistic merges
/// them there, and every thread reads back its own.
class WorkgroupMerge {
public:
  WorkgroupMerge(KernelBuilder &b, const ThreadMerge &grid, const Index &thread,
                 int64_t threads)
      : b(b), grid(grid), thread(thread), threads(threads) {}

  Moments run(const Moments &moments) {
    publish(moments);
    gpu::BarrierOp::create(b);
    mergePublished();
    gpu::BarrierOp::create(b);
    return fetch(moments);
  }

private:
  void publish(Moments moments);
  void mergePublished();
  Moments fetch(const Moments &like);

  KernelBuilder &b;
  ThreadMerge grid;
  Index thread;
  int64_t threads;
  Type element;
  /// The lanes that share a count.
  int64_t lanesPerCount = 1;
  MomentsBuffer partials, results;
};

struct LowerThreadScopesPass
    : impl::LowerThreadScopesPassBase<LowerThreadScopesPass> {
  void runOnOperation() override;
};
} // namespace

void WorkgroupMerge::publish(Moments moments) {
  element = moments.getType().getElementType();
  if (!isa<VectorType>(moments.count.getType()))
    lanesPerCount = grid.lanes;
  int64_t size = grid.getSharedRows() * grid.columns * grid.lanes;
  partials = {allocateShared(b, element, size / lanesPerCount),
              allocateShared(b, element, size),
              allocateShared(b, element, size)};

  Index slot = thread;
  Predicate writes = thread < grid.rows * grid.columns;
  if (grid.shufflesFirst()) {
    moments = mergeInWarp(b, moments, kWarpSize / grid.columns, grid.columns);
    Index lane = thread % kWarpSize;
    slot = thread / kWarpSize * grid.columns + lane;
    writes = writes & (lane < grid.columns);
  }
  buildIf(b, writes, [&] {
    auto put = [&](Value value, Value array, int64_t lanes) {
      store(b, value, array, {slot * lanes, {lanes}, /*aligned=*/true});
    };
    put(moments.count, partials.count, grid.lanes / lanesPerCount);
    put(moments.mean, partials.mean, grid.lanes);
    put(moments.m2, partials.m2, grid.lanes);
  });
}

void WorkgroupMerge::mergePublished() {
  int64_t statistics = grid.getStatistics();
  int64_t pieces = grid.getSharedRows() * grid.span;
  int64_t team = 1;
  while (team < kWarpSize && team < pieces && team * 2 * statistics <= threads)
    team *= 2;
  results = MomentsBuffer::create(
      [&] { return allocateShared(b, element, statistics); });

  auto type = VectorType::get(1, element);
  int64_t steps = llvm::divideCeilSigned(pieces, team);
  Index member = thread % team;
  // Every thread takes every turn, because a shuffle needs its whole warp.
  buildFor(b, 0, statistics, threads / team, [&](Index firstStatistic) {
    Index statistic = firstStatistic + thread / team;
    Predicate active = statistic < statistics;
    Moments moments =
        MomentsChain(b, type, type, steps).run(steps, [&](Index step) {
          Index piece = step * team + member;
          Index lane = piece / grid.span * (grid.columns * grid.lanes) +
                       statistic * grid.span + piece % grid.span;
          Lanes one{.valid = active & (piece < pieces)};
          return Moments{load(b, partials.count, {lane / lanesPerCount, one}),
                         load(b, partials.mean, {lane, one}),
                         load(b, partials.m2, {lane, one})};
        });
    results.store(b, mergeInWarp(b, moments, team, 1),
                  {statistic, {.valid = active & equal(member, 0)}});
  });
}

Moments WorkgroupMerge::fetch(const Moments &like) {
  Index firstLane = thread % grid.columns * grid.lanes;
  auto gather = [&](Value array, Type type) -> Value {
    auto get = [&](int64_t lane) {
      return extract(b, load(b, array, {(firstLane + lane) / grid.span}), 0);
    };
    if (!isa<VectorType>(type))
      return get(0);
    if (grid.span == 1)
      return load(b, array, {firstLane, {grid.lanes}, /*aligned=*/true});
    return vector::FromElementsOp::create(
        b, type, llvm::map_to_vector(llvm::seq(grid.lanes), get));
  };
  return {gather(results.count, like.count.getType()),
          gather(results.mean, like.getType()),
          gather(results.m2, like.getType())};
}

static LogicalResult lower(AllReduceOp op, gpu::GPUFuncOp kernel) {
  ScopeAttr scope = op.getScopeAttr();
  if (!scope || scope.getKind() == ScopeKind::Lane)
    return success();
  Moments moments = Moments::get(op.getInputs());
  std::optional<ArrayRef<int32_t>> block = kernel.getKnownBlockSize();
  if (!block || block->front() % kWarpSize != 0 ||
      !isa<VectorType>(moments.mean.getType()))
    return op.emitOpError("needs vectors, in a kernel whose known_block_size "
                          "is whole warps");
  ThreadMerge grid{scope.getRows(), scope.getColumns(), scope.getSpan(),
                   moments.getType().getNumElements()};
  bool subgroup = scope.getKind() == ScopeKind::Subgroup;
  if (subgroup ? !grid.fitsSubgroup()
               : grid.rows * grid.columns > block->front() ||
                     grid.columns * grid.lanes % grid.span != 0)
    return op.emitOpError("has a grid of threads that does not fit its scope");

  KernelBuilder b(op);
  b.narrowDivisions = true;
  Index thread(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  op->replaceAllUsesWith(
      (subgroup ? mergeSubgroup(b, moments, grid, thread)
                : WorkgroupMerge(b, grid, thread, block->front()).run(moments))
          .getValues());
  op.erase();
  return success();
}

void LowerThreadScopesPass::runOnOperation() {
  for (auto kernel : getOperation().getOps<gpu::GPUFuncOp>())
    if (kernel
            .walk(
                [&](AllReduceOp op) -> WalkResult { return lower(op, kernel); })
            .wasInterrupted())
      return signalPassFailure();
  // Shuffles move 32 bits.
  RewritePatternSet patterns(&getContext());
  populateGpuShufflePatterns(patterns);
  if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
    signalPassFailure();
}

} // namespace mlir::norm::codegen
