//===- Distribute.cpp - Fusions to GPU kernels ----------------------------===//

#include "Codegen/Emit/Distribution.h"
#include "Codegen/GPU/CheckSchedules.h"
#include "Codegen/GPU/HostCode.h"
#include "Codegen/GPU/Registers.h"
#include "Codegen/GPU/SharedMemory.h"
#include "Codegen/GPU/Threads.h"
#include "Codegen/Host/Outline.h"
#include "Codegen/Target.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_DISTRIBUTETOGPUPASS
#include "Codegen/Passes.h.inc"

using kernel::Schedule;
using kernel::ScheduleKind;

/// The block of the kernels that no schedule shapes.
static constexpr int64_t kThreads = 256;
static constexpr int64_t kBankRowBytes = 128;
static constexpr StringLiteral kModuleName = "norm.kernels";

namespace {
class GPUDistribution : public Distribution {
public:
  using Distribution::Distribution;

private:
  struct Grid {
    Index blocks;
    int64_t threads;
    Index sharedBytes = 0;
    bool narrowDivisions = false;
    Index clusterBlocks = 1;
    bool isTeam = false;
    std::optional<Occupancy> occupancy = std::nullopt;
  };
  /// Is given its block's index and its own in that block.
  using Body = function_ref<void(Index, Index)>;

  std::optional<std::string> check(const Fusion &fusion,
                                   const Schedule &schedule) override {
    return checkSchedule(fusion, schedule);
  }
  Predicate applies(KernelBuilder &b, const Fusion &fusion,
                    const Schedule &schedule) override;
  void emitPanels(KernelBuilder &b, const Fusion &fusion,
                  const Schedule &schedule, const Launch &launch,
                  const PartialBuffer &partials) override;
  Merge emitPartials(KernelBuilder &b, const Fusion &fusion,
                     const Schedule &schedule, const Launch &launch) override;
  void emitMerge(KernelBuilder &b, const Fusion &fusion,
                 const Schedule &schedule, const Merge &merge,
                 const Launch &launch) override;
  void emitForEach(KernelBuilder &b, const Index &count, const Launch &launch,
                   function_ref<void(Index)> body) override;

  bool splitsInOneKernel(const Fusion &fusion,
                         const Schedule &schedule) override {
    GPUTiling tiling(fusion, schedule);
    return tiling.mergesInLastBlock() ||
           (fusion.dataOutputs.empty() && tiling.chunks.is(1));
  }

  Grid getGrid(const GPUTiling &tiling) const;
  void emitKernel(KernelBuilder &b, const Grid &grid, const Launch &launch,
                  Body body);

  Chip chip = getGPU(module);
  gpu::GPUModuleOp kernels;
  /// The kernel that is emitted next, if its occupancy was checked.
  std::optional<std::string> checkedName;
};

struct DistributeToGPUPass
    : impl::DistributeToGPUPassBase<DistributeToGPUPass> {
  void runOnOperation() override;
};
} // namespace

Predicate GPUDistribution::applies(KernelBuilder &b, const Fusion &fusion,
                                   const Schedule &schedule) {
  GPUTiling tiling(fusion, schedule);
  Predicate allowed = tiling.isWithinLimits() & tiling.allowsVectors() &
                      isAligned(b, getAlignedOperands(tiling), schedule.vector);
  if (!tiling.mayNotFit() || allowed.is(false))
    return allowed;
  checkedName = getKernelName(b, stringifyEnum(schedule.kind));
  bool isTeam = schedule.kind == ScheduleKind::Team;
  Value threads = Index(tiling.getThreads()).get(b);
  Value bytes = tiling.getHeldBytes().get(b);
  Value resident = kernel::ResidentBlocksOp::create(
      b, b.getIndexType(),
      SymbolRefAttr::get(b.getStringAttr(kModuleName),
                         FlatSymbolRefAttr::get(b.getContext(), *checkedName)),
      threads, bytes, isTeam ? Value() : tiling.chunks.get(b));
  Index together = isTeam ? tiling.getBlocks() : tiling.chunks;
  return allowed & (together <= Index(b, resident));
}

void GPUDistribution::emitKernel(KernelBuilder &b, const Grid &grid,
                                 const Launch &launch, Body body) {
  std::string name =
      checkedName ? *checkedName : getKernelName(b, launch.stage);
  checkedName.reset();
  gpu::GPUFuncOp kernel;
  {
    OpBuilder::InsertionGuard guard(b);
    if (!kernels) {
      b.setInsertionPointToEnd(module.getBody());
      Attribute target = NVVM::NVVMTargetAttr::get(
          b.getContext(), /*optLevel=*/2, "nvptx64-nvidia-cuda", chip.name,
          "+ptx" + std::to_string(chip.ptxVersion));
      kernels = gpu::GPUModuleOp::create(b, kModuleName, ArrayRef(target));
      module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                      b.getUnitAttr());
    }
    b.setInsertionPointToEnd(kernels.getBody());
    kernel = gpu::GPUFuncOp::create(b, name, b.getFunctionType({}, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    kernel.setKnownBlockSize({{static_cast<int32_t>(grid.threads), 1, 1}});
    if (std::optional<int64_t> blocks = grid.blocks.getConstant();
        blocks > 0 && *blocks <= kMaxBlocksPerGrid)
      kernel.setKnownGridSize({{static_cast<int32_t>(*blocks), 1, 1}});
    if (grid.occupancy)
      kernel->setAttr(
          NVVM::NVVMDialect::getMaxnregAttrName(),
          b.getI32IntegerAttr(static_cast<int32_t>(grid.occupancy->registers)));
    b.setInsertionPointToStart(&kernel.front());
    llvm::SaveAndRestore narrow(b.narrowDivisions, grid.narrowDivisions);
    Index block(b, gpu::BlockIdOp::create(b, gpu::Dimension::x));
    body(block, {b, gpu::ThreadIdOp::create(b, gpu::Dimension::x)});
    gpu::ReturnOp::create(b);
  }
  Captures captures = isolate(b, kernel, launch.data);
  Value one = Index(1).get(b), sharedBytes;
  gpu::KernelDim3 blocks = {max(grid.blocks, 1).get(b), one, one};
  gpu::KernelDim3 threads = {Index(grid.threads).get(b), one, one};
  if (!grid.sharedBytes.is(0))
    sharedBytes = b.createOrFold<arith::IndexCastOp>(b.getI32Type(),
                                                     grid.sharedBytes.get(b));
  std::optional<gpu::KernelDim3> cluster;
  if (!grid.clusterBlocks.is(1))
    cluster = {grid.clusterBlocks.get(b), one, one};
  auto op = gpu::LaunchFuncOp::create(
      b, kernel, blocks, threads, sharedBytes, captures.operands,
      /*asyncTokenType=*/nullptr, /*asyncDependencies=*/{}, cluster);
  captures.annotate(op, launch.schedule);
  if (grid.isTeam)
    b.getContext()
        ->getLoadedDialect<kernel::KernelDialect>()
        ->getCooperativeAttrHelper()
        .setAttr(op, b.getUnitAttr());
}

void GPUDistribution::emitForEach(KernelBuilder &b, const Index &count,
                                  const Launch &launch,
                                  function_ref<void(Index)> body) {
  emitKernel(b, {ceilDiv(count, kThreads), kThreads}, launch,
             [&](Index block, Index thread) {
               Index index = block * kThreads + thread;
               buildIf(b, index < count, [&] { body(index); });
             });
}

GPUDistribution::Grid GPUDistribution::getGrid(const GPUTiling &tiling) const {
  ScheduleKind kind = tiling.schedule.kind;
  return {tiling.getBlocks(),
          tiling.getThreads(),
          tiling.getHeldBytes(),
          tiling.schedule.indexBits == 32,
          kind == ScheduleKind::Cluster ? tiling.chunks : 1,
          kind == ScheduleKind::Team,
          getOccupancy(tiling, chip)};
}

/// Where the blocks of each bundle meet outside a cluster, as
/// `norm_kernel.join` describes it. Each bundle has a place of its own, so that
/// a team's rounds cannot overtake each other.
static Values allocateMailbox(KernelBuilder &b, const GPUTiling &tiling,
                              const Reduction &reduction) {
  if (tiling.chunks.is(1) || tiling.schedule.kind == ScheduleKind::Cluster)
    return {};
  Index places = max(tiling.bundles, 1);
  Index slots =
      places * (tiling.chunks + 1) * tiling.getBundleMerge().getStatistics();
  Values mailbox = {allocate(b, b.getI32Type(), places)};
  gpu::MemsetOp::create(b, /*asyncToken=*/Type(), ValueRange(), mailbox.front(),
                        buildZero(b, b.getI32Type()));
  for (Type type : reduction.types)
    mailbox.push_back(allocate(b, type, slots));
  return mailbox;
}

/// Reduces a chunk and merges it with its panel's others, phase by phase, and
/// applies the results. `beforeMerging` comes after the first pass.
static void emitChunk(KernelBuilder &b, const GPUTiling &tiling,
                      GPUThread &worker, ArrayRef<Values> mailboxes,
                      Accumulator accumulator,
                      function_ref<void()> beforeMerging) {
  const Fusion &fusion = tiling.fusion;
  ThreadMerge grid = tiling.getBundleMerge();
  Bindings results;
  Partial partial;
  Predicate storesStatistics = equal(worker.chunk, 0);
  for (auto [phase, mailbox] : llvm::zip(fusion.phases, mailboxes)) {
    Value blocks;
    if (!tiling.chunks.is(1)) {
      Values sizes = llvm::map_to_vector(
          std::array{worker.chunk, tiling.chunks, worker.countStatistics(),
                     worker.bundle},
          [&](const Index &each) { return each.get(b); });
      blocks =
          kernel::JoinOp::create(b, b.getType<CommunicatorType>(), sizes[0],
                                 sizes[1], tiling.getMostChunks(), sizes[2],
                                 mailbox.empty() ? Value() : sizes[3], mailbox,
                                 tiling.getReceivers(phase.reduction));
    }
    partial = worker.reduce(phase, results, std::exchange(accumulator, {}));
    if (results.empty())
      beforeMerging();
    partial = worker.mergeInBlock(partial);
    if (blocks)
      partial = allReduce(
          b, partial, mailbox.empty() ? ScopeKind::Cluster : ScopeKind::Grid,
          grid.rows, grid.columns, grid.span, blocks);
    if (blocks && tiling.mergesInLastBlock())
      storesStatistics = {b,
                          kernel::ReceivedOp::create(b, b.getI1Type(), blocks)};
    results.insert_range(bindResults(phase.results, partial.values));
  }

  auto storeStatistics = [&](const Position &at, const Values &values) {
    TileEmitter(b, fusion).store(fusion.statisticOutputs, at,
                                 bindResults(fusion.getResults(), values));
  };
  if (!fusion.group) {
    worker.apply(results);
    Values all = llvm::map_to_vector(
        fusion.getResults(), [&](Value result) { return results.at(result); });
    return buildIf(b, storesStatistics,
                   [&] { worker.forOwnStatistics(all, storeStatistics); });
  }
  // A group has many statistics for little data, so they leave side by side.
  // The group's merge has the barrier that this needs.
  PartialBuffer table =
      allocateTable(b, partial.getReduction(), grid.getStatistics());
  Index count = worker.countStatistics();
  enter(b, table, 0, grid, worker.thread, count, partial);
  worker.apply(
      bindResults(fusion.group->results, worker.sumGroups(results).values));
  buildFor(b, worker.thread, select(storesStatistics, count, 0),
           tiling.getThreads(), [&](Index statistic) {
             Position at = getPoint(fusion, fusion.getKeptAxes(),
                                    worker.getFirstStatistic() + statistic);
             storeStatistics(at, table.load(b, {statistic}).values);
           });
  // The team's next round fills the same table.
  if (tiling.schedule.kind == ScheduleKind::Team)
    gpu::BarrierOp::create(b);
}

/// Runs `work` on each of a block's bundles, with accumulators in shared memory
/// for each panel of a bundle. Their merge becomes the block's `partials`.
static void reduceAcross(KernelBuilder &b, const GPUTiling &tiling,
                         const Index &block, const Index &thread,
                         const PartialBuffer &partials,
                         function_ref<void(Index, Accumulator)> work) {
  const Reduction &reduction = tiling.fusion.across->reduction;
  Index count = tiling.getAccumulators(), offset = 0;
  auto accumulators = PartialBuffer::create(reduction, [&](Type type) {
    Index start =
        std::exchange(offset, offset + tiling.getAccumulatorBytes(type));
    return viewDynamicShared(b, type, start, count);
  });
  buildFor(b, thread, count, tiling.getThreads(), [&](Index slot) {
    accumulators.store(b, Partial::getEmpty(b, reduction, /*lanes=*/1), {slot});
  });
  gpu::BarrierOp::create(b);

  // A vector may take several accesses. These rotate from one row of banks to
  // the next, so that neighbouring threads do not meet in a bank.
  const Schedule &schedule = tiling.schedule;
  int64_t bytes = reduction.types.front().getIntOrFloatBitWidth() / 8;
  int64_t width = std::min(schedule.vector, kAccessBytes / bytes);
  auto getSlot = [&](const Index &point) {
    Index turn = point / (kBankRowBytes / bytes) * width;
    return point - point % schedule.vector + (point + turn) % schedule.vector;
  };
  int64_t members = schedule.blockPanels;
  Index size = product(tiling.fusion.getSizes(tiling.fusion.getReducedAxes()));
  Index pitch = count / members, own = thread / schedule.rowThreads * pitch;
  // A missing row adds nothing to the padding. Branches round it would keep
  // ptxas from finishing the rows before, and so cost registers.
  bool isInside =
      !tiling.hasGaps() && tiling.getUsedThreads() == tiling.getThreads();
  auto accumulate = [&](const Partial &terms, const Access &at) {
    for (int64_t lane = 0; lane < schedule.vector; lane += width)
      accumulators.add(
          b, terms.map([&](Value term) { return slice(b, term, lane, width); }),
          {getSlot(own + at.offset + lane),
           {width, isInside ? true : at.lanes.valid},
           /*aligned=*/true});
  };
  buildFor(b, block, tiling.bundles, tiling.acrossWorkers, [&](Index bundle) {
    work(bundle, accumulate);
    // Padding shifts each panel, so its points pass to other threads.
    if (tiling.hasGaps())
      gpu::BarrierOp::create(b);
  });
  gpu::BarrierOp::create(b);

  buildFor(b, thread, size, tiling.getThreads(), [&](Index point) {
    auto get = [&](Index member) {
      return accumulators.load(b, {getSlot(member * pitch + point)});
    };
    partials.store(b,
                   Chain(b, reduction, /*lanes=*/1, members).run(members, get),
                   {block * size + point});
  });
}

void GPUDistribution::emitPanels(KernelBuilder &b, const Fusion &fusion,
                                 const Schedule &schedule, const Launch &launch,
                                 const PartialBuffer &partials) {
  GPUTiling tiling(fusion, schedule);
  Grid grid = getGrid(tiling);
  SmallVector<Values> mailboxes;
  for (const Phase &phase : fusion.phases)
    mailboxes.push_back(allocateMailbox(b, tiling, phase.reduction));
  // A block that has a multiprocessor to itself would leave memory idle while
  // it merges. So it asks for what it, or its successor a wave later, needs
  // next.
  bool takesTurns = tiling.takesTurns();
  Index all = takesTurns ? tiling.bundles * tiling.chunks : grid.blocks;
  Index wave = takesTurns ? grid.blocks : chip.multiprocessors;
  bool isAlone = takesTurns || grid.occupancy->blocks == 1;
  emitKernel(b, grid, launch, [&](Index block, Index thread) {
    auto work = [&](const Index &as, Accumulator accumulator = {}) {
      GPUThread worker(b, tiling, chip, as, thread);
      if (fusion.reduces())
        emitChunk(b, tiling, worker, mailboxes, accumulator, [&] {
          if (isAlone && chip.canPrefetch())
            worker.prefetchNext(as + wave, (wave < all) & (as + wave < all));
        });
      else
        worker.apply(Bindings());
    };
    if (fusion.across)
      reduceAcross(b, tiling, block, thread, partials, work);
    else if (grid.isTeam && !equal(tiling.teams, tiling.bundles).is(true))
      buildFor(b, block, all, wave, work);
    else if (schedule.kind == ScheduleKind::Split && !fusion.reduces())
      work(grid.blocks - 1 - block);
    else
      work(block);
    // The schedule's limits say nothing about the sizes of these.
    llvm::SaveAndRestore wide(b.narrowDivisions, false);
    TileEmitter(b, fusion).storeSideOutputs(block * grid.threads + thread,
                                            grid.blocks * grid.threads);
  });
}

Distribution::Merge GPUDistribution::emitPartials(KernelBuilder &b,
                                                  const Fusion &fusion,
                                                  const Schedule &schedule,
                                                  const Launch &launch) {
  GPUTiling tiling(fusion, schedule);
  Merge merge = allocateMerge(b, fusion, tiling.chunks);
  emitKernel(b, getGrid(tiling), launch, [&](Index block, Index thread) {
    GPUThread worker(b, tiling, chip, block, thread);
    Partial partial = worker.mergeInBlock(worker.reduce(fusion.phases.front()));
    Index first = worker.chunk * merge.statistics;
    worker.forOwnStatistics(partial.values, [&](const Position &at,
                                                Values own) {
      merge.partials.store(b, {partial.kind, std::move(own)},
                           {first + getOffset(fusion, fusion.getKeptAxes(), at),
                            at.lanes,
                            /*aligned=*/true});
    });
  });
  return merge;
}

void GPUDistribution::emitMerge(KernelBuilder &b, const Fusion &fusion,
                                const Schedule &schedule, const Merge &merge,
                                const Launch &launch) {
  // A block is a grid of chunks by statistics, at least a sector wide.
  auto atMost = [](const Index &size, int64_t limit) {
    return static_cast<int64_t>(llvm::bit_ceil(static_cast<uint64_t>(
        std::clamp<int64_t>(size.getConstant().value_or(limit), 1, limit))));
  };
  // The grid's shape sets the order of the merge.
  Index known = fusion.isBatchInvariant ? Index() : merge.statistics;
  int64_t rows = atMost(merge.chunks, kThreads / atMost(known, 8));
  int64_t columns = std::max(atMost(known, kThreads / rows), kWarpSize / rows);
  Grid grid{max(ceilDiv(merge.statistics, columns), 1), rows * columns};
  TileEmitter tiles(b, fusion);
  Index length = ceilDiv(merge.chunks, rows);

  emitKernel(b, grid, launch, [&](Index block, Index thread) {
    Index row = thread / columns,
          statistic = block * columns + thread % columns;
    Predicate active = statistic < merge.statistics;
    Partial partial =
        Chain(b, fusion.phases.front().reduction, /*lanes=*/1, length)
            .run(length, [&](Index step) {
              Index chunk = step * rows + row;
              return merge.partials.load(
                  b, {chunk * merge.statistics + statistic,
                      {.valid = active & (chunk < merge.chunks)}});
            });
    if (rows > 1)
      partial = allReduce(b, partial, ScopeKind::Workgroup, rows, columns);
    buildIf(b, active & equal(row, 0), [&] {
      tiles.store(fusion.statisticOutputs,
                  getPoint(fusion, fusion.getKeptAxes(), statistic),
                  bindResults(fusion.getResults(), partial.values));
    });
    tiles.storeSideOutputs(block * grid.threads + thread,
                           grid.blocks * grid.threads);
  });
}

void DistributeToGPUPass::runOnOperation() {
  if (failed(GPUDistribution(getOperation()).run()) ||
      failed(legalizeHostCode(getOperation())))
    signalPassFailure();
}

} // namespace mlir::norm::codegen
