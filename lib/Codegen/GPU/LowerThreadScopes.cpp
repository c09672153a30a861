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
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERTHREADSCOPESPASS
#include "Codegen/Passes.h.inc"

static Value shuffle(KernelBuilder &b, Value value, const Index &offset,
                     gpu::ShuffleMode mode) {
  if (matchPattern(value, m_Constant()))
    return value;
  auto toI32 = [&](const Index &index) {
    return b.createOrFold<arith::IndexCastOp>(b.getI32Type(), index.get(b));
  };
  Value by = toI32(offset), width = toI32(kWarpSize);
  auto shuffleScalar = [&](Value scalar) -> Value {
    return gpu::ShuffleOp::create(b, scalar, by, width, mode)
        .getShuffleResult();
  };
  auto type = dyn_cast<VectorType>(value.getType());
  if (!type)
    return shuffleScalar(value);
  return vector::FromElementsOp::create(
      b, type,
      llvm::map_to_vector(llvm::seq(type.getNumElements()), [&](int64_t lane) {
        return shuffleScalar(extract(b, value, lane));
      }));
}

/// The bits in which the numbers of `count` lanes, `stride` apart, differ.
static int64_t getLaneBits(int64_t count, int64_t stride = 1) {
  return (count - 1) * stride;
}

/// The value of the first lane among those that differ only in `bits`.
static Value getFirst(KernelBuilder &b, Value value, const Index &thread,
                      int64_t bits) {
  Value first = arith::AndIOp::create(b, thread.get(b),
                                      Index(kWarpSize - 1 - bits).get(b));
  return shuffle(b, value, {b, first}, gpu::ShuffleMode::IDX);
}

/// Merges the lanes of a warp that differ only in `bits`, into the first of
/// them. Moments may be told their total `count`.
static Partial mergeInWarp(KernelBuilder &b, Partial partial,
                           const Index &thread, int64_t bits,
                           Value count = {}) {
  SmallVector<int64_t> distances;
  for (int64_t distance = 1; distance <= bits; distance *= 2)
    if (bits & distance)
      distances.push_back(distance);
  if (bits && partial.sharesCount()) {
    auto total = [&](Value value) {
      for (int64_t distance : distances)
        value = b.createOrFold<arith::AddFOp>(
            value, shuffle(b, value, distance, gpu::ShuffleMode::XOR));
      return value;
    };
    Value center = getFirst(b, partial.getMean(), thread, bits);
    return mergeInTwoPasses(b, partial, center,
                            count ? count : total(partial.getCount()), total);
  }
  for (int64_t distance : distances)
    partial = merge(b, partial, partial.map([&](Value value) {
      return shuffle(b, value, distance, gpu::ShuffleMode::XOR);
    }));
  return partial;
}

/// The same, into all of them. Sums commute, so there they already agree.
static Partial mergeForWarp(KernelBuilder &b, const Partial &own,
                            const Index &thread, int64_t bits,
                            Value count = {}) {
  Partial merged = mergeInWarp(b, own, thread, bits, count);
  if (!bits || own.sharesCount() || own.kind == ReductionKind::Sum)
    return merged;
  return Partial{own.kind, merged.values}.map(
      [&](Value value) { return getFirst(b, value, thread, bits); });
}

/// Loads one lane of a partial result, and keeps a shared count a scalar.
static Partial loadLike(KernelBuilder &b, const Partial &like, Partial loaded) {
  if (like.sharesCount())
    loaded.values[0] = extract(b, loaded.getCount(), 0);
  return loaded;
}

/// Where each warp has one statistic, it publishes its result, and then merges
/// those of all the statistic's warps for itself. That takes one barrier.
static Partial mergeWarps(KernelBuilder &b, const Partial &own,
                          const ThreadMerge &grid, const Index &thread) {
  int64_t sharers = grid.getStatisticWarps();
  int64_t warps = grid.rows * grid.columns / kWarpSize;
  Partial warpResult = mergeInWarp(b, own, thread, getLaneBits(kWarpSize));
  PartialBuffer table = allocateTable(b, own.getReduction(), warps);
  Index warp = thread / kWarpSize;
  buildIf(b, equal(thread % kWarpSize, 0) & (warp < warps),
          [&] { table.store(b, warpResult, {warp}); });
  gpu::BarrierOp::create(b);

  auto lanes = static_cast<int64_t>(llvm::PowerOf2Ceil(sharers));
  Index member = thread % lanes, first = warp % warps / sharers * sharers;
  Predicate exists = lanes == sharers ? true : member < sharers;
  Partial piece =
      loadLike(b, own, table.load(b, {first + member, {.valid = exists}}));
  // The next turn of a loop fills the same table.
  if (b.getBlock()->getParent()->getParentOfType<LoopLikeOpInterface>())
    gpu::BarrierOp::create(b);
  Value count;
  if (APFloat each(0.0);
      own.sharesCount() &&
      matchPattern(warpResult.getCount(), m_ConstantFloat(&each))) {
    Type type = own.getCount().getType();
    count = arith::ConstantOp::create(
        b, b.getFloatAttr(type, each.convertToDouble() *
                                    static_cast<double>(sharers)));
    piece.values[0] = b.createOrFold<arith::SelectOp>(
        exists.get(b), warpResult.getCount(), buildZero(b, type));
  }
  return mergeForWarp(b, piece, thread, getLaneBits(lanes), count);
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
    mergePublished(partial);
    gpu::BarrierOp::create(b);
    return lookUp(b, results, grid, thread, partial);
  }

private:
  void publish(Partial partial);
  void mergePublished(const Partial &like);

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
    partial = mergeInWarp(b, partial, thread,
                          getLaneBits(kWarpSize / grid.columns, grid.columns));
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

void WorkgroupMerge::mergePublished(const Partial &like) {
  int64_t statistics = grid.getStatistics();
  int64_t pieces = grid.getSharedRows() * grid.span;
  int64_t sharers = 1;
  while (sharers < kWarpSize && sharers < pieces &&
         sharers * 2 * statistics <= threads)
    sharers *= 2;
  results = allocateTable(b, reduction, statistics);
  int64_t steps = llvm::divideCeilSigned(pieces, sharers);
  constexpr int64_t kMaxBatch = 16;
  int64_t batches = llvm::divideCeilSigned(steps, kMaxBatch);
  int64_t batch = llvm::divideCeilSigned(steps, batches);
  Index member = thread % sharers;
  auto loadPiece = [&](const Index &statistic, const Index &step) {
    Index piece = step * sharers + member;
    Index lane = piece / grid.span * (grid.getSharedPitch() * grid.lanes) +
                 statistic * grid.span + piece % grid.span;
    bool exists = ((step + 1) * sharers <= pieces).is(true);
    Lanes one{.valid = exists ? true : piece < pieces};
    Partial loaded{reduction.kind, {}};
    for (auto [array, width, padding] :
         llvm::zip(partials.arrays, lanes, getIdentity(reduction)))
      loaded.values.push_back(
          load(b, array, {lane / (grid.lanes / width), one}, padding));
    return loadLike(b, like, loaded);
  };
  // A shuffle needs its whole warp, so a warp's spare threads repeat the last
  // statistic.
  buildFor(b, 0, statistics, threads / sharers, [&](Index first) {
    Index statistic = first + thread / sharers;
    Index warpFirst = first + thread / kWarpSize * (kWarpSize / sharers);
    buildIf(b, warpFirst < statistics, [&] {
      Index own = min(statistic, statistics - 1);
      Partial partial =
          Chain(b, reduction, /*lanes=*/1, batches).run(batches, [&](Index at) {
            return mergeAll(
                b, llvm::map_to_vector<4>(llvm::seq(batch), [&](int64_t i) {
                  return loadPiece(own, at * batch + i);
                }));
          });
      results.store(
          b, mergeInWarp(b, partial, thread, getLaneBits(sharers)),
          {statistic, {.valid = (statistic < statistics) & equal(member, 0)}});
    });
  });
}

static Partial mergeThreads(KernelBuilder &b, const Partial &own,
                            ScopeKind scope, const ThreadMerge &grid,
                            int64_t threads) {
  Index thread(b, gpu::ThreadIdOp::create(b, gpu::Dimension::x));
  if (scope == ScopeKind::Subgroup)
    return mergeForWarp(b, own, thread,
                        getLaneBits(grid.rows, grid.columns) |
                            getLaneBits(grid.span));
  if (grid.getStatisticWarps())
    return mergeWarps(b, own, grid, thread);
  return WorkgroupMerge(b, grid, thread, threads).run(own);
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
  op->replaceAllUsesWith(
      mergeThreads(b, partial, scope.getKind(), grid, block->front()).values);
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
