//===- Distribute.cpp - Fusions to worker functions -----------------------===//

#include "CPU/Workers.h"
#include "Common/Distribution.h"
#include "Common/Outline.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "norm/Codegen/Passes.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_DISTRIBUTETOCPUPASS
#include "norm/Codegen/Passes.h.inc"

using kernel::Schedule;
using kernel::ScheduleKind;

namespace {
class CPUDistribution : public Distribution {
public:
  using Distribution::Distribution;

private:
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

  /// Emits a worker whose body is given its range of tasks.
  void emitWorker(KernelBuilder &b, const Index &tasks, const Launch &launch,
                  function_ref<void(Index, Index)> body);
  /// Emits a worker that runs `body` on each task, and stores the side outputs
  /// even if there is none.
  void emitTasks(KernelBuilder &b, const Fusion &fusion, const Index &tasks,
                 bool streaming, const Launch &launch,
                 function_ref<void(Index)> body);
};

struct DistributeToCPUPass
    : impl::DistributeToCPUPassBase<DistributeToCPUPass> {
  void runOnOperation() override {
    if (failed(CPUDistribution(getOperation()).run()))
      signalPassFailure();
  }
};
} // namespace

std::optional<std::string> CPUDistribution::check(const Fusion &fusion,
                                                  const Schedule &schedule) {
  if (!llvm::is_contained(
          {ScheduleKind::Cache, ScheduleKind::Split, ScheduleKind::Stream},
          schedule.kind))
    return "a CPU's kinds are cache, split and stream";
  if (schedule.rowThreads != 1 || schedule.blockPanels != 1)
    return "row_threads and block_panels are for GPUs";
  if (schedule.strip * schedule.vector > kMaxColumns)
    return "a strip's partial results live on the stack, so it has at most " +
           std::to_string(kMaxColumns) + " columns";
  if (schedule.kind == ScheduleKind::Cache &&
      !holdsWholeGroups(Tiling(fusion, schedule)))
    return "in the columns layout, cache needs strips of whole groups";
  return std::nullopt;
}

Predicate CPUDistribution::applies(KernelBuilder &b, const Fusion &fusion,
                                   const Schedule &schedule) {
  Tiling tiling = getApplyTiling(fusion, schedule);
  if (!schedule.streaming)
    return tiling.isWithinLimits();
  return tiling.isWithinLimits() & tiling.hasWholeVectors() &
         isAligned(b, fusion.dataOutputs, schedule.vector);
}

void CPUDistribution::emitWorker(KernelBuilder &b, const Index &tasks,
                                 const Launch &launch,
                                 function_ref<void(Index, Index)> body) {
  std::string name = getKernelName(b, launch.stage);
  func::FuncOp worker;
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(module.getBody());
    Type index = b.getIndexType();
    worker =
        func::FuncOp::create(b, name, b.getFunctionType({index, index}, {}));
    worker.setPrivate();
    b.setInsertionPointToStart(worker.addEntryBlock());
    body({b, worker.getArgument(0)}, {b, worker.getArgument(1)});
    func::ReturnOp::create(b);
  }
  Captures captures = isolate(b, worker, launch.data);
  captures.annotate(
      kernel::ParallelOp::create(b, name, tasks.get(b), captures.operands),
      launch.schedule);
}

void CPUDistribution::emitForEach(KernelBuilder &b, const Index &count,
                                  const Launch &launch,
                                  function_ref<void(Index)> body) {
  emitWorker(b, count, launch,
             [&](Index begin, Index end) { buildFor(b, begin, end, 1, body); });
}

void CPUDistribution::emitTasks(KernelBuilder &b, const Fusion &fusion,
                                const Index &tasks, bool streaming,
                                const Launch &launch,
                                function_ref<void(Index)> body) {
  emitWorker(b, max(tasks, 1), launch, [&](Index begin, Index end) {
    if (!tasks.is(0))
      buildFor(b, begin, min(end, tasks), 1, body);
    if (!fusion.sideOutputs.empty())
      buildIf(b, equal(begin, 0),
              [&] { TileEmitter(b, fusion).storeSideOutputs(0, 1); });
    // Streaming stores are not ordered with the ones that end the task.
    if (streaming)
      LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst);
  });
}

/// A thread's tasks are consecutive, so they follow the order of memory: chunks
/// within a panel in the rows layout, and strips within a chunk otherwise.
static std::pair<Index, Index> getPanelAndChunk(const Tiling &tiling,
                                                const Index &task) {
  Index strip = task % tiling.strips, rest = task / tiling.strips;
  return {rest / tiling.chunks * tiling.strips + strip, rest % tiling.chunks};
}

void CPUDistribution::emitPanels(KernelBuilder &b, const Fusion &fusion,
                                 const Schedule &schedule,
                                 const Launch &launch) {
  Tiling tiling = getApplyTiling(fusion, schedule);
  Index panels = getTaskPanels(tiling);
  emitTasks(b, fusion, tiling.panels / panels * tiling.chunks,
            schedule.streaming, launch, [&](Index task) {
              auto [panel, chunk] = getPanelAndChunk(tiling, task);
              emitTask(b, fusion, schedule, panel * panels, chunk);
            });
}

Distribution::Merge CPUDistribution::emitPartials(KernelBuilder &b,
                                                  const Fusion &fusion,
                                                  const Schedule &schedule,
                                                  const Launch &launch) {
  Tiling tiling = getReduceTiling(fusion, schedule);
  Merge merge = allocateMerge(b, tiling);
  emitForEach(b, tiling.panels * tiling.chunks, launch, [&](Index task) {
    auto [panel, chunk] = getPanelAndChunk(tiling, task);
    Index first = chunk * merge.statistics;
    emitReduce({b, tiling, panel, chunk}, [&](const Position &at,
                                              const Partial &partial) {
      merge.partials.store(
          b, partial,
          {first + getOffset(fusion, fusion.getKeptAxes(), at), at.lanes});
    });
  });
  return merge;
}

void CPUDistribution::emitMerge(KernelBuilder &b, const Fusion &fusion,
                                const Schedule &schedule, const Merge &merge,
                                const Launch &launch) {
  // A task takes a vector of statistics along the last kept axis.
  SmallVector<int64_t> kept = fusion.getKeptAxes();
  int64_t end = fusion.getKeptEnd(), begin = std::max<int64_t>(end - 1, 0);
  int64_t width = kept.empty() ? 1 : schedule.vector;
  ArrayRef<int64_t> outer = ArrayRef(kept).drop_back(end - begin);
  Index length = fusion.getVolume(begin, end), vectors = ceilDiv(length, width);
  TileEmitter tiles(b, fusion);
  auto mergeVector = [&](Index task) {
    Position at{getPoint(fusion, outer, task / vectors).coordinates,
                begin,
                end,
                task % vectors * width,
                {width}};
    if (!equal(length % width, 0).is(true))
      at.lanes.count = length - at.inner;
    Index statistic = getOffset(fusion, kept, at);
    Partial partial =
        Chain(b, fusion.getReduction(), width, merge.chunks)
            .run(merge.chunks, [&](Index chunk) {
              return merge.partials.load(
                  b, {chunk * merge.statistics + statistic, at.lanes});
            });
    tiles.store(fusion.statisticOutputs, at, tiles.bind(partial));
  };
  emitTasks(b, fusion, product(fusion.getSizes(outer)) * vectors,
            /*streaming=*/false, launch, mergeVector);
}

} // namespace mlir::norm::codegen
