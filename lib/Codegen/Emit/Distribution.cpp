//===- Distribution.cpp - What distribution does on every target ----------===//

#include "Codegen/Emit/Distribution.h"
#include "Codegen/Emit/Memory.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::norm::codegen {

using kernel::ScheduleKind;

LogicalResult Distribution::run() {
  for (auto symbol : module.getOps<SymbolOpInterface>())
    names.try_emplace(symbol.getName());
  SmallVector<Operation *> ops;
  module.walk<WalkOrder::PreOrder>([&](Operation *op) {
    if (!isa<kernel::FusionOp, linalg::LinalgOp>(op))
      return WalkResult::advance();
    ops.push_back(op);
    return WalkResult::skip();
  });
  for (Operation *op : ops) {
    if (op->getNumResults() != 0)
      return op->emitOpError("is on tensors; run --norm-bufferize first");
    if (auto fusion = dyn_cast<kernel::FusionOp>(op)) {
      if (failed(distribute(fusion)))
        return failure();
    } else {
      distributePlainly(cast<linalg::LinalgOp>(op));
    }
    op->erase();
  }
  return success();
}

LogicalResult Distribution::distribute(kernel::FusionOp op) {
  auto findProblem = [&](const Fusion &part, const kernel::Schedule &schedule) {
    std::optional<std::string> problem = Tiling::check(part, schedule);
    return problem ? problem : check(part, schedule);
  };
  if (failed(checkSchedules(op, findProblem)))
    return failure();
  KernelBuilder b(op);
  emitFirstThatApplies(b, Fusion(b, op), op.getSchedulesAttr().getValue(),
                       op.getAcrossSchedulesAttr());
  return success();
}

void Distribution::emitFirstThatApplies(KernelBuilder &b, const Fusion &fusion,
                                        ArrayRef<Attribute> schedules,
                                        ArrayAttr acrossSchedules) {
  if (schedules.empty()) {
    require(b, false,
            "none of the given schedules allows these sizes and addresses; end "
            "the list with one that has no limits and a vector of 1");
    return;
  }
  auto first = kernel::Schedule::get(schedules.front());
  if (fusion.across && !first.acrossTasks) {
    // In this order, a data output may still overwrite an input.
    emitFirstThatApplies(b, fusion.getAcross(), acrossSchedules.getValue());
    return emitFirstThatApplies(b, fusion.dropAcross(), schedules);
  }
  buildIf(
      b, applies(b, fusion, first), [&] { emit(b, fusion, schedules.front()); },
      [&] {
        emitFirstThatApplies(b, fusion, schedules.drop_front(),
                             acrossSchedules);
      });
}

static Values getBuffers(ArrayRef<Operand> operands) {
  return llvm::map_to_vector(operands,
                             [](const Operand &each) { return each.buffer; });
}

Distribution::Merge Distribution::allocateMerge(KernelBuilder &b,
                                                const Fusion &fusion,
                                                const Index &chunks) {
  Index statistics = product(fusion.getSizes(fusion.getKeptAxes()));
  Index size = chunks * statistics;
  return {
      PartialBuffer::create(fusion.phases.front().reduction,
                            [&](Type type) { return allocate(b, type, size); }),
      chunks, statistics};
}

void Distribution::emit(KernelBuilder &b, const Fusion &fusion,
                        Attribute attribute) {
  auto schedule = kernel::Schedule::get(attribute);
  Values data = getBuffers(fusion.getData());
  Launch launch{stringifyEnum(schedule.kind), attribute, data};
  if (schedule.kind == ScheduleKind::Split)
    return emitTogether(b, launch,
                        [&] { emitSplit(b, fusion, attribute, data); });
  if (!fusion.across)
    return emitPanels(b, fusion, schedule, launch, {});
  emitTogether(b, launch, [&] {
    Fusion across = fusion.getAcross();
    Merge merge =
        allocateMerge(b, across, Tiling(fusion, schedule).acrossWorkers);
    emitPanels(b, fusion, schedule, launch, merge.partials);
    emitMerge(b, across, schedule, merge, {"merge", attribute, data});
  });
}

/// Room for each of `values` at each point of `axes`.
static SmallVector<Operand> allocateEach(KernelBuilder &b, const Fusion &fusion,
                                         ArrayRef<Value> values,
                                         const SmallVector<int64_t> &axes) {
  Index size = product(fusion.getSizes(axes));
  return llvm::map_to_vector(values, [&](Value value) {
    return Operand{allocate(b, value.getType(), size), axes, value};
  });
}

/// What later kernels need of a phase is some more outputs of its merge, and
/// some more inputs of a fusion that no longer has that phase.
void Distribution::emitSplit(KernelBuilder &b, Fusion fusion,
                             Attribute attribute, const Values &data) {
  auto schedule = kernel::Schedule::get(attribute);
  while (fusion.reduces()) {
    bool isLast = fusion.phases.size() == 1;
    if (isLast && splitsInOneKernel(fusion, schedule))
      return emitPanels(b, fusion, schedule, {"reduce", attribute, data}, {});
    Fusion first = fusion;
    first.phases.truncate(1);
    Merge merge =
        emitPartials(b, first, schedule, {"partial", attribute, data});
    if (!isLast) {
      first.statisticOutputs.clear();
      first.sideOutputs.clear();
    }
    SmallVector<Operand> stored;
    if (!isLast || !fusion.dataOutputs.empty())
      stored = allocateEach(
          b, fusion, fusion.group ? fusion.group->terms : first.getResults(),
          fusion.getKeptAxes());
    first.statisticOutputs.append(stored);
    emitMerge(b, first, schedule, merge, {"merge", attribute, data});
    if (stored.empty())
      return;
    if (fusion.group)
      stored = emitGroupSums(b, fusion, stored, {"groups", attribute, data});
    fusion.inputs.append(stored);
    fusion.phases.erase(fusion.phases.begin());
  }
  fusion.statisticOutputs.clear();
  fusion.sideOutputs.clear();
  emitPanels(b, fusion, schedule, {"apply", attribute, data}, {});
}

SmallVector<Operand> Distribution::emitGroupSums(KernelBuilder &b,
                                                 const Fusion &fusion,
                                                 ArrayRef<Operand> terms,
                                                 const Launch &launch) {
  SmallVector<int64_t> axes = fusion.getKeptAxes();
  Index size = fusion.sizes[axes.pop_back_val()];
  SmallVector<Operand> sums =
      allocateEach(b, fusion, fusion.group->results, axes);
  PartialBuffer from{ReductionKind::Sum, getBuffers(terms)};
  PartialBuffer to{ReductionKind::Sum, getBuffers(sums)};
  emitForEach(b, product(fusion.getSizes(axes)), launch, [&](Index group) {
    Chain chain(b, fusion.group->reduction, /*lanes=*/1, size);
    to.store(b,
             chain.run(size,
                       [&](Index member) {
                         return from.load(b, {group * size + member});
                       }),
             {group});
  });
  return sums;
}

Predicate Distribution::isAligned(KernelBuilder &b, ArrayRef<Operand> operands,
                                  int64_t vector) {
  Predicate aligned = true;
  if (vector == 1)
    return aligned;
  for (const Operand &operand : operands) {
    int64_t unit = operand.getElementBytes();
    int64_t bytes = std::min(vector * unit, kAlignment);
    // Bufferization aligns constants, and a GPU has a copy of its own.
    Index address =
        isGlobal(operand.buffer) ? 0 : getAddress(b, operand.buffer);
    if (const std::optional<Strides> &strides = operand.strides) {
      address = address + strides->offset * unit;
      for (const Index &step :
           ArrayRef(strides->steps).drop_back(strides->contiguous))
        aligned = aligned & equal(step * unit % bytes, 0);
    }
    aligned = aligned & equal(address % bytes, 0);
  }
  return aligned;
}

std::string Distribution::getKernelName(KernelBuilder &b, StringRef stage) {
  std::string stem = stage.str() + "_";
  if (auto function =
          b.getBlock()->getParent()->getParentOfType<FunctionOpInterface>())
    for (char c : function.getName())
      stem += llvm::isAlnum(c) ? c : '_';
  std::string name = stem;
  while (!names.try_emplace(name).second)
    name = stem + "_" + std::to_string(++names[stem]);
  return name;
}

} // namespace mlir::norm::codegen
