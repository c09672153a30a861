//===- ChooseSchedules.cpp - The list of schedules for a GPU --------------===//

#include "Codegen/GPU/CheckSchedules.h"
#include "Codegen/GPU/Chooser.h"

#include "Codegen/Passes.h"
#include "Codegen/Target.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_CHOOSEGPUSCHEDULESPASS
#include "Codegen/Passes.h.inc"

using kernel::Schedule;
using kernel::ScheduleKind;

namespace {
struct ChooseGPUSchedulesPass
    : impl::ChooseGPUSchedulesPassBase<ChooseGPUSchedulesPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

/// A team waits for the whole chip, of which a collective's kernel may hold
/// part while it waits for a rank that is waiting likewise.
static bool isBesideCommunicator(Operation *op) {
  auto function = op->getParentOfType<FunctionOpInterface>();
  return function &&
         (llvm::any_of(function.getArgumentTypes(),
                       llvm::IsaPred<CommunicatorType>) ||
          function.walk([](WorldOp) { return WalkResult::interrupt(); })
              .wasInterrupted());
}

static SmallVector<Schedule> choose(const Fusion &fusion, const Chip &chip,
                                    std::optional<ScheduleKind> preferred,
                                    bool allowTeam) {
  if (fusion.across) {
    SmallVector<Schedule> list =
        Chooser(fusion, chip, kAccessBytes).listAcross();
    llvm::erase_if(list, [&](const Schedule &schedule) {
      return preferred && schedule.kind != preferred;
    });
    list.append(choose(fusion.dropAcross(), chip, preferred, allowTeam));
    return list;
  }
  if (preferred == ScheduleKind::Team && !allowTeam)
    preferred.reset();
  Chooser wide(fusion, chip, kAccessBytes), scalar(fusion, chip, 1);
  auto listOnChip = [&](const Chooser &chooser,
                        bool withTeam) -> SmallVector<Schedule> {
    if (preferred == ScheduleKind::Split)
      return {};
    if (preferred)
      if (std::optional<Schedule> schedule = chooser.getOnChip(*preferred))
        return {*schedule};
    return chooser.listOnChip(withTeam);
  };

  // Whole lines suit DRAM better, unless it takes a team to hold them and
  // narrower strips fit the chip.
  SmallVector<Schedule> list = listOnChip(wide, allowTeam);
  if (wide.outgrowsL2()) {
    SmallVector<Schedule> lines =
        listOnChip(Chooser(fusion, chip, kAccessBytes, kLineBytes), allowTeam);
    if (lines.size() == 1 && (wide.covers(lines.back()) || list.empty() ||
                              wide.overflows(list.front())))
      list = lines;
  }
  if (list.empty() || !wide.covers(list.back()))
    list.push_back(wide.getChunked());
  auto isComplete = [&] {
    return wide.alwaysRuns(list.back()) && list.back().vector == 1 &&
           !wide.mayNotFit(list.back());
  };
  if (isComplete())
    return list;

  // For odd sizes and addresses. Kernels are slow to compile, so with dynamic
  // sizes only tiny panels get one, since split would give each a block, and
  // the largest that need no team, if the runs may be odd.
  if (wide.getVector() > 1)
    for (const Schedule &schedule : listOnChip(scalar, /*withTeam=*/false))
      if (!product(fusion.sizes).isUnknown() ||
          schedule.kind == ScheduleKind::Subgroup ||
          (schedule.kind != ScheduleKind::Registers && wide.mayHaveOddRuns()))
        list.push_back(schedule);
  if (isComplete())
    return list;
  // This also serves where the GPU turns out to have no room for a cluster.
  Schedule last = scalar.getChunked();
  if (!scalar.alwaysRuns(last))
    last.indexBits = 64;
  list.push_back(last);
  return list;
}

void ChooseGPUSchedulesPass::runOnOperation() {
  Chip chip = getGPU(getOperation());
  std::optional<ScheduleKind> preferred = kernel::symbolizeScheduleKind(prefer);
  if (!prefer.empty() && (!preferred || preferred == ScheduleKind::Cache ||
                          preferred == ScheduleKind::Stream)) {
    emitError(UnknownLoc::get(&getContext()), "a GPU has no schedule '")
        << prefer
        << "'; use subgroup, registers, shared, cluster, team or split";
    return signalPassFailure();
  }
  getOperation()->walk([&](kernel::FusionOp op) {
    bool wereGiven = op.getSchedules() || op.getAcrossSchedules();
    chooseSchedules(op, [&](const Fusion &fusion) {
      return choose(fusion, chip, preferred, !isBesideCommunicator(op));
    });
    if (wereGiven && failed(checkGivenSchedules(op, chip)))
      signalPassFailure();
  });
}

} // namespace mlir::norm::codegen
