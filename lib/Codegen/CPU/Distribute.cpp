//===- Distribute.cpp - Fusions to worker functions -----------------------===//

#include "Codegen/CPU/Workers.h"
#include "Codegen/Emit/Distribution.h"
#include "Codegen/Host/Outline.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_DISTRIBUTETOCPUPASS
#include "Codegen/Passes.h.inc"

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
                  const Schedule &schedule, const Launch &launch,
                  const PartialBuffer &partials) override;
  Merge emitPartials(KernelBuilder &b, const Fusion &fusion,
                     const Schedule &schedule, const Launch &launch) override;
  void emitMerge(KernelBuilder &b, const Fusion &fusion,
                 const Schedule &schedule, const Merge &merge,
                 const Launch &launch) override;
  void emitForEach(KernelBuilder &b, const Index &count, const Launch &launch,
                   function_ref<void(Index)> body) override;

  void emitTogether(KernelBuilder &b, const Launch &launch,
                    function_ref<void()> emitStages) override;

  /// Emits a stage whose body is given its range of tasks. It joins the launch
  /// that is being made, or else has its own.
  void emitStage(KernelBuilder &b, const Index &tasks, const Launch &launch,
                 function_ref<void(Index, Index)> body);
  /// The same, but work on few `points` stays on the calling thread, and the
  /// body runs once even if there is no task.
  void emitSizedStage(KernelBuilder &b, const Index &tasks, const Index &points,
                      const Launch &launch,
                      function_ref<void(Index, Index)> body);
  /// The same, and it stores the side outputs.
  void emitWithSideOutputs(KernelBuilder &b, const Fusion &fusion,
                           const Index &tasks, const Index &points,
                           const Launch &launch,
                           function_ref<void(Index, Index)> body);

  /// Layers that are alike compile once: this gives any earlier worker with the
  /// same body, and then erases `function`.
  func::FuncOp share(func::FuncOp function);

  DenseMap<llvm::hash_code, SmallVector<func::FuncOp, 1>> workers;
  /// Of the launch that is being made.
  func::FuncOp worker;
  Values stageTasks;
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
  if (!schedule.isForCPU)
    return "it is for a GPU; use a cpu_schedule";
  if (getMostColumns(schedule) > kMaxColumns)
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

func::FuncOp CPUDistribution::share(func::FuncOp function) {
  llvm::hash_code hash(0);
  function.getBody().walk([&](Operation *op) {
    hash =
        llvm::hash_combine(hash, OperationEquivalence::computeHash(
                                     op, OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::ignoreHashValue,
                                     OperationEquivalence::IgnoreLocations));
  });
  SmallVector<func::FuncOp, 1> &alike = workers[hash];
  for (func::FuncOp earlier : alike)
    if (OperationEquivalence::isRegionEquivalentTo(
            &earlier.getBody(), &function.getBody(),
            OperationEquivalence::IgnoreLocations)) {
      function.erase();
      return earlier;
    }
  return alike.emplace_back(function);
}

void CPUDistribution::emitTogether(KernelBuilder &b, const Launch &launch,
                                   function_ref<void()> emitStages) {
  std::string name = getKernelName(b, launch.stage);
  {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToEnd(module.getBody());
    SmallVector<Type> indices(kernel::kWorkerIndices, b.getIndexType());
    worker = func::FuncOp::create(b, name, b.getFunctionType(indices, {}));
    worker.setPrivate();
    b.setInsertionPointToStart(worker.addEntryBlock());
    func::ReturnOp::create(b);
  }
  emitStages();
  Captures captures = isolate(b, worker, launch.data);
  func::FuncOp shared = share(std::exchange(worker, {}));
  captures.annotate(kernel::ParallelOp::create(b, shared.getName(), stageTasks,
                                               captures.operands),
                    launch.schedule);
  stageTasks.clear();
}

void CPUDistribution::emitStage(KernelBuilder &b, const Index &tasks,
                                const Launch &launch,
                                function_ref<void(Index, Index)> body) {
  bool isAlone = !worker;
  auto addStage = [&] {
    int64_t number = std::ssize(stageTasks);
    stageTasks.push_back(tasks.get(b));
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(worker.front().getTerminator());
    Index stage(b, worker.getArgument(0));
    buildIf(b, isAlone ? true : equal(stage, number), [&] {
      body({b, worker.getArgument(1)}, {b, worker.getArgument(2)});
    });
  };
  if (isAlone)
    emitTogether(b, launch, addStage);
  else
    addStage();
}

void CPUDistribution::emitForEach(KernelBuilder &b, const Index &count,
                                  const Launch &launch,
                                  function_ref<void(Index)> body) {
  emitStage(b, count, launch,
            [&](Index begin, Index end) { buildFor(b, begin, end, 1, body); });
}

void CPUDistribution::emitSizedStage(KernelBuilder &b, const Index &tasks,
                                     const Index &points, const Launch &launch,
                                     function_ref<void(Index, Index)> body) {
  Predicate isSmall = points <= kTaskBytes / int64_t{sizeof(float)};
  emitStage(b, select(isSmall, 1, max(tasks, 1)), launch,
            [&](Index begin, Index end) {
              body(begin, select(isSmall, tasks, min(end, tasks)));
            });
}

void CPUDistribution::emitWithSideOutputs(
    KernelBuilder &b, const Fusion &fusion, const Index &tasks,
    const Index &points, const Launch &launch,
    function_ref<void(Index, Index)> body) {
  emitSizedStage(b, tasks, points, launch, [&](Index begin, Index end) {
    if (!tasks.is(0))
      body(begin, end);
    if (!fusion.sideOutputs.empty())
      buildIf(b, equal(begin, 0),
              [&] { TileEmitter(b, fusion).storeSideOutputs(0, 1); });
  });
}

void CPUDistribution::emitPanels(KernelBuilder &b, const Fusion &fusion,
                                 const Schedule &schedule, const Launch &launch,
                                 const PartialBuffer &partials) {
  Tiling tiling = getWholeTiling(fusion, schedule);
  auto work = [&](Index begin, Index end) {
    if (fusion.across)
      buildFor(b, begin, end, 1,
               [&](Index task) { emitAcrossTask(b, tiling, task, partials); });
    else
      emitTasks(b, tiling, begin, end);
    // Streaming stores are not ordered with the ones that end the task.
    if (schedule.streaming)
      LLVM::FenceOp::create(b, LLVM::AtomicOrdering::seq_cst);
  };
  emitWithSideOutputs(b, fusion,
                      fusion.across ? tiling.acrossWorkers : countTasks(tiling),
                      product(fusion.sizes), launch, work);
}

Distribution::Merge CPUDistribution::emitPartials(KernelBuilder &b,
                                                  const Fusion &fusion,
                                                  const Schedule &schedule,
                                                  const Launch &launch) {
  Tiling tiling = getReduceTiling(fusion, schedule);
  Merge merge = allocateMerge(b, fusion, tiling.chunks);
  auto reduceChunk = [&](Index task) {
    Loops loops = getTaskLoops(b, tiling, task);
    Index first = loops.chunk * merge.statistics;
    emitReduce(loops, [&](const Position &at, const Partial &partial) {
      merge.partials.store(
          b, partial,
          {first + getOffset(fusion, fusion.getKeptAxes(), at), at.lanes});
    });
  };
  Index tasks = tiling.panels * tiling.chunks;
  emitSizedStage(
      b, tasks, product(fusion.sizes), launch,
      [&](Index begin, Index end) { buildFor(b, begin, end, 1, reduceChunk); });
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
        Chain(b, fusion.phases.front().reduction, width, merge.chunks)
            .run(merge.chunks, [&](Index chunk) {
              return merge.partials.load(
                  b, {chunk * merge.statistics + statistic, at.lanes});
            });
    tiles.store(fusion.statisticOutputs, at,
                bindResults(fusion.getResults(), partial.values));
  };
  emitWithSideOutputs(b, fusion, product(fusion.getSizes(outer)) * vectors,
                      merge.chunks * merge.statistics, launch,
                      [&](Index first, Index last) {
                        buildFor(b, first, last, 1, mergeVector);
                      });
}

} // namespace mlir::norm::codegen
