//===- Distribute.cpp - Fusions to GPU kernels ----------------------------===//

#include "Common/Distribution.h"
#include "Common/Memory.h"
#include "Common/Outline.h"
#include "GPU/Threads.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "norm/Codegen/Passes.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/SaveAndRestore.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_DISTRIBUTETOGPUPASS
#include "norm/Codegen/Passes.h.inc"

using kernel::Schedule;
using kernel::ScheduleKind;

/// The block of the kernels that no schedule shapes.
static constexpr int64_t kThreads = 256;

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
  };
  /// Is given its block's index and its own in that block.
  using Body = function_ref<void(Index, Index)>;

  std::optional<std::string> check(const Fusion &fusion,
                                   const Schedule &schedule) override;
  Predicate applies(KernelBuilder &b, const Fusion &fusion,
                    const Schedule &schedule) override;
  void emitPanels(KernelBuilder &b, const Fusion &fusion,
                  const Schedule &schedule, const Launch &launch) override;
  Merge emitPartials(KernelBuilder &b, const Fusion &fusion,
                     const Schedule &schedule, const Launch &launch) override;
  void emitMerge(KernelBuilder &b, const Fusion &fusion,
                 const Schedule &schedule, const Merge &merge,
                 const Launch &launch) override;
  void emitForEach(KernelBuilder &b, const Index &count, const Launch &launch,
                   function_ref<void(Index)> body) override;

  static Grid getGrid(const Tiling &tiling);
  void emitKernel(KernelBuilder &b, const Grid &grid, const Launch &launch,
                  Body body);

  gpu::GPUModuleOp kernels;
};

struct DistributeToGPUPass
    : impl::DistributeToGPUPassBase<DistributeToGPUPass> {
  void runOnOperation() override;
};
} // namespace

std::optional<std::string> GPUDistribution::check(const Fusion &fusion,
                                                  const Schedule &schedule) {
  if (schedule.kind == ScheduleKind::Cache || schedule.streaming)
    return "cache and streaming are for CPUs";
  if (getBlockThreads(schedule) > kMaxThreadsPerBlock)
    return llvm::formatv("a block has at most {0} threads",
                         kMaxThreadsPerBlock);
  for (const Operand &operand : fusion.getData())
    if (schedule.vector * operand.getElementBytes() > kAccessBytes)
      return llvm::formatv("a vector has at most {0} bytes", kAccessBytes);
  if (!fusion.reduces())
    return std::nullopt;
  if (!fusion.groupSums.empty() && schedule.kind != ScheduleKind::Split)
    return "only split can take group sums";

  Tiling tiling(fusion, schedule);
  if (tiling.columns % tiling.span != 0)
    return "a strip must hold whole statistics";
  if (!ThreadMerge::get(tiling).fitsSubgroup() &&
      (schedule.kind == ScheduleKind::Subgroup || schedule.blockPanels > 1))
    return "subgroup and block_panels need a power of two of threads per "
           "panel, within a warp, and no vector that straddles statistics";
  if (schedule.kind == ScheduleKind::Shared && schedule.blockPanels > 1)
    return "shared holds one panel per block";
  if (getMergeBytes(tiling) > kMaxStaticSharedBytes)
    return "merging would need too much shared memory; use fewer threads";
  if ((schedule.kind == ScheduleKind::Subgroup ||
       schedule.kind == ScheduleKind::Registers) &&
      (!schedule.maxRows ||
       schedule.maxRows > schedule.tile * schedule.rowThreads))
    return "registers hold one tile, so max_rows must be set, and at most tile "
           "times row_threads";
  return std::nullopt;
}

Predicate GPUDistribution::applies(KernelBuilder &b, const Fusion &fusion,
                                   const Schedule &schedule) {
  Tiling tiling(fusion, schedule);
  SmallVector<Operand> vectorized =
      llvm::filter_to_vector(fusion.getData(), [&](const Operand &operand) {
        return getStride(operand, tiling.innerBegin, fusion.getRank()) ==
               Stride::Unit;
      });
  return tiling.isWithinLimits() & tiling.hasWholeVectors() &
         isAligned(b, vectorized, schedule.vector);
}

void GPUDistribution::emitKernel(KernelBuilder &b, const Grid &grid,
                                 const Launch &launch, Body body) {
  std::string name = getKernelName(b, launch.stage);
  gpu::GPUFuncOp kernel;
  {
    OpBuilder::InsertionGuard guard(b);
    if (!kernels) {
      b.setInsertionPointToEnd(module.getBody());
      kernels = gpu::GPUModuleOp::create(b, "norm.kernels");
      module->setAttr(gpu::GPUDialect::getContainerModuleAttrName(),
                      b.getUnitAttr());
    }
    b.setInsertionPointToEnd(kernels.getBody());
    kernel = gpu::GPUFuncOp::create(b, name, b.getFunctionType({}, {}));
    kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
    kernel.setKnownBlockSize({{static_cast<int32_t>(grid.threads), 1, 1}});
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
  captures.annotate(gpu::LaunchFuncOp::create(b, kernel, blocks, threads,
                                              sharedBytes, captures.operands),
                    launch.schedule);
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

GPUDistribution::Grid GPUDistribution::getGrid(const Tiling &tiling) {
  const Schedule &schedule = tiling.schedule;
  Grid grid{
      max(ceilDiv(tiling.panels * tiling.chunks, schedule.blockPanels), 1),
      getBlockThreads(schedule)};
  grid.narrowDivisions = schedule.indexBits == 32;
  if (schedule.kind == ScheduleKind::Shared)
    for (const Operand &held : tiling.fusion.getHeldInputs())
      grid.sharedBytes =
          grid.sharedBytes + getHeldBytes(tiling, held, tiling.rows);
  return grid;
}

void GPUDistribution::emitPanels(KernelBuilder &b, const Fusion &fusion,
                                 const Schedule &schedule,
                                 const Launch &launch) {
  Tiling tiling(fusion, schedule);
  TileEmitter tiles(b, fusion);
  Grid grid = getGrid(tiling);
  emitKernel(b, grid, launch, [&](Index block, Index thread) {
    bool reverse = schedule.kind == ScheduleKind::Split;
    GPUThread worker(b, tiling, reverse ? grid.blocks - 1 - block : block,
                     thread);
    if (fusion.reduces()) {
      Partial partial = worker.reduce();
      worker.apply(tiles.bind(partial));
      worker.forOwnStatistics(
          partial, [&](const Position &at, const Partial &own) {
            tiles.store(fusion.statisticOutputs, at, tiles.bind(own));
          });
    } else {
      worker.apply(Bindings());
    }
    // The schedule's limits say nothing about the sizes of these.
    llvm::SaveAndRestore wide(b.narrowDivisions, false);
    tiles.storeSideOutputs(block * grid.threads + thread,
                           grid.blocks * grid.threads);
  });
}

Distribution::Merge GPUDistribution::emitPartials(KernelBuilder &b,
                                                  const Fusion &fusion,
                                                  const Schedule &schedule,
                                                  const Launch &launch) {
  Tiling tiling(fusion, schedule);
  Merge merge = allocateMerge(b, tiling);
  emitKernel(b, getGrid(tiling), launch, [&](Index block, Index thread) {
    GPUThread worker(b, tiling, block, thread);
    worker.forOwnStatistics(
        worker.reduce(), [&](const Position &at, const Partial &partial) {
          merge.partials.store(b, partial,
                               {worker.getChunk() * merge.statistics +
                                    getOffset(fusion, fusion.getKeptAxes(), at),
                                at.lanes, /*aligned=*/true});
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
  int64_t rows = atMost(merge.chunks, kThreads / atMost(merge.statistics, 8));
  int64_t columns =
      std::max(atMost(merge.statistics, kThreads / rows), kWarpSize / rows);
  Grid grid{max(ceilDiv(merge.statistics, columns), 1), rows * columns};
  TileEmitter tiles(b, fusion);
  Index length = ceilDiv(merge.chunks, rows);

  emitKernel(b, grid, launch, [&](Index block, Index thread) {
    Index row = thread / columns,
          statistic = block * columns + thread % columns;
    Predicate active = statistic < merge.statistics;
    Partial partial =
        Chain(b, fusion.getReduction(), /*lanes=*/1, length)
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
                  tiles.bind(partial));
    });
    tiles.storeSideOutputs(block * grid.threads + thread,
                           grid.blocks * grid.threads);
  });
}

/// Tensors are in the GPU's memory, out of the host's reach.
static LogicalResult checkHostCode(ModuleOp module) {
  WalkResult result = module.walk<WalkOrder::PreOrder>([](Operation *op) {
    if (isa<gpu::GPUModuleOp>(op))
      return WalkResult::skip();
    if (isa<gpu::LaunchFuncOp>(op) || op->getNumRegions() > 0)
      return WalkResult::advance();
    bool passesConstant = llvm::any_of(op->getOperands(), isGlobal) &&
                          !isa<ViewLikeOpInterface>(op);
    if (!passesConstant &&
        !isa<memref::LoadOp, memref::StoreOp, VectorTransferOpInterface>(op))
      return WalkResult::advance();
    emitError(op->getLoc(),
              "on a GPU, only linalg and norm ops can touch the elements of a "
              "tensor; move this into a linalg.generic, or use the cpu target");
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

void DistributeToGPUPass::runOnOperation() {
  if (failed(GPUDistribution(getOperation()).run()) ||
      failed(checkHostCode(getOperation())))
    signalPassFailure();
}

} // namespace mlir::norm::codegen
