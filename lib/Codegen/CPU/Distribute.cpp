//===- Distribute.cpp - Fusions to worker functions -----------------------===//

#include "CPU/Reduce.h"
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
  /// The same, but it also stores the side outputs, even if there is no task.
  /// Work on few `points` stays on the calling thread.
  void emitWithSideOutputs(KernelBuilder &b, const Fusion &fusion,
                           const Index &tasks, const Index &points,
                           const Launch &launch,
                           function_ref<void(Index, Index)> body);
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
  Tiling tiling = getWholeTiling(fusion, schedule);
  // The panels of a group count as one, since they are one task.
  Predicate holds = tiling.isWithinLimits();
  if (schedule.minPanels)
    holds = holds & (schedule.minPanels <= countTasks(tiling));
  if (!schedule.streaming)
    return holds;
  holds = holds & canStream(tiling);
  for (const Operand &output : fusion.dataOutputs)
    holds = holds & isAligned(b, output, kAlignment / output.getElementBytes());
  return holds;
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

void CPUDistribution::emitWithSideOutputs(
    KernelBuilder &b, const Fusion &fusion, const Index &tasks,
    const Index &points, const Launch &launch,
    function_ref<void(Index, Index)> body) {
  Predicate isSmall = points <= kTaskBytes / int64_t{sizeof(float)};
  emitWorker(b, select(isSmall, 1, max(tasks, 1)), launch,
             [&](Index begin, Index end) {
               if (!tasks.is(0))
                 body(begin, select(isSmall, tasks, min(end, tasks)));
               if (!fusion.sideOutputs.empty())
                 buildIf(b, equal(begin, 0), [&] {
                   TileEmitter(b, fusion).storeSideOutputs(0, 1);
                 });
             });
}

void CPUDistribution::emitPanels(KernelBuilder &b, const Fusion &fusion,
                                 const Schedule &schedule,
                                 const Launch &launch) {
  Tiling tiling = getWholeTiling(fusion, schedule);
  emitWithSideOutputs(b, fusion, countTasks(tiling), product(fusion.sizes),
                      launch, [&](Index begin, Index end) {
                        emitTasks(b, tiling, begin, end);
                        // Streaming stores are not ordered with the ones that
                        // end the task.
                        if (schedule.streaming)
                          LLVM::FenceOp::create(b,
                                                LLVM::AtomicOrdering::seq_cst);
                      });
}

Distribution::Merge CPUDistribution::emitPartials(KernelBuilder &b,
                                                  const Fusion &fusion,
                                                  const Schedule &schedule,
                                                  const Launch &launch) {
  Tiling tiling = getReduceTiling(fusion, schedule);
  Merge merge = allocateMerge(b, tiling);
  emitForEach(b, tiling.panels * tiling.chunks, launch, [&](Index task) {
    Loops loops = getTaskLoops(b, tiling, task);
    Index first = loops.chunk * merge.statistics;
    emitReduce(loops, [&](const Position &at, const Partial &partial) {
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
  emitWithSideOutputs(b, fusion, product(fusion.getSizes(outer)) * vectors,
                      merge.chunks * merge.statistics, launch,
                      [&](Index first, Index last) {
                        buildFor(b, first, last, 1, mergeVector);
                      });
}

} // namespace mlir::norm::codegen
