//===- CheckSchedules.cpp - Refusing schedules for a GPU ------------------===//

#include "Codegen/GPU/CheckSchedules.h"
#include "Codegen/GPU/Block.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::norm::codegen {

using kernel::Schedule;
using kernel::ScheduleKind;

/// Says what is wrong with how a block's threads cover its panels.
static std::optional<std::string> checkBundle(const GPUTiling &tiling) {
  const Schedule &schedule = tiling.schedule;
  if (tiling.fusion.group && schedule.kind != ScheduleKind::Split) {
    int64_t group = getGroupSize(tiling.fusion);
    if (group == 0 || schedule.kind == ScheduleKind::Subgroup)
      return "group sums need a block and groups of a static size, or split";
    if (tiling.isColumns() ? schedule.blockPanels != 1 ||
                                 tiling.columns % (group * tiling.span) != 0
                           : schedule.blockPanels != group)
      return llvm::formatv("a block must hold whole groups of {0} statistics: "
                           "in a strip, or in the rows layout as block_panels",
                           group);
    return std::nullopt;
  }
  if (!tiling.getPanelMerge().fitsSubgroup() &&
      (schedule.kind == ScheduleKind::Subgroup ||
       (schedule.blockPanels > 1 && !schedule.acrossTasks)))
    return "subgroup and block_panels need a power of two of threads per "
           "panel, within a warp, and no vector that straddles statistics";
  if (tiling.spansBlocks() && schedule.blockPanels > 1)
    return "a cluster or a team takes one panel at a time";
  return std::nullopt;
}

std::optional<std::string> checkSchedule(const Fusion &fusion,
                                         const Schedule &schedule) {
  if (schedule.isForCPU)
    return "it is for a CPU";
  GPUTiling tiling(fusion, schedule);
  if (tiling.getThreads() > kMaxThreadsPerBlock)
    return llvm::formatv("a block has at most {0} threads",
                         kMaxThreadsPerBlock);
  if (schedule.vector * getElementBytes(fusion.getForChoosing()).second >
      kAccessBytes)
    return llvm::formatv("a vector has at most {0} bytes", kAccessBytes);
  if (!fusion.reduces())
    return std::nullopt;

  if (tiling.columns % tiling.span != 0)
    return "a strip must hold whole statistics";
  if (std::optional<std::string> problem = checkBundle(tiling))
    return problem;
  if (tiling.getMergeBytes() > kMaxStaticSharedBytes)
    return "merging would need too much shared memory; use fewer threads";
  if ((schedule.kind == ScheduleKind::Subgroup ||
       schedule.kind == ScheduleKind::Registers) &&
      (!schedule.maxRows ||
       schedule.maxRows > schedule.tile * schedule.rowThreads))
    return "registers hold one tile, so max_rows must be set, and at most tile "
           "times row_threads";
  if (schedule.kind == ScheduleKind::Cluster &&
      (schedule.panelBlocks > kMaxClusterBlocks ||
       !llvm::isPowerOf2_64(schedule.panelBlocks)))
    return "a cluster's panel_blocks is 1, 2, 4 or 8";
  if (schedule.kind == ScheduleKind::Team &&
      schedule.tasks < schedule.panelBlocks)
    return "a team's tasks are all the blocks, so at least panel_blocks";
  if (tiling.mayOverflow() && tiling.getHeldTiles() == 0)
    return "each block of a team must hold a tile; raise max_rows";
  return std::nullopt;
}

/// Names a condition of the schedule that the static sizes fail.
static std::optional<std::string> checkSizes(const GPUTiling &tiling) {
  const Schedule &schedule = tiling.schedule;
  if (tiling.allowsVectors().is(false))
    return llvm::formatv("vector does not divide the runs of {0} elements",
                         tiling.innerSize.getConstant());
  if (!tiling.isWithinLimits().is(false))
    return std::nullopt;
  if (schedule.maxRows && schedule.kind != ScheduleKind::Team &&
      (schedule.maxRows < tiling.rows).is(true))
    return llvm::formatv("a panel has {0} rows, which is more than max_rows",
                         tiling.rows.getConstant());
  if ((tiling.panels < schedule.minPanels).is(true))
    return llvm::formatv("there are {0} panels, which is less than min_panels",
                         tiling.panels.getConstant());
  return "the sizes are too large for index_bits = 32";
}

static std::optional<std::string> checkChip(const GPUTiling &tiling,
                                            const Chip &chip) {
  const Schedule &schedule = tiling.schedule;
  if (schedule.kind == ScheduleKind::Cluster &&
      chip.clusterBlocks < std::max<int64_t>(schedule.panelBlocks, 2))
    return llvm::formatv("a cluster on {0} has {1} block(s) at most",
                         describeChip(chip), chip.clusterBlocks);
  // A team that does not fit gives way to the next schedule.
  Index bytes = tiling.getHeldBytes() + tiling.getMergeBytes();
  if (schedule.kind != ScheduleKind::Team && !checkSizes(tiling) &&
      (chip.getSharedBytes() < bytes).is(true))
    return llvm::formatv("a block needs {0} bytes of shared memory, and {1} "
                         "has {2}; set max_rows, or use a wider kind",
                         bytes.getConstant(), describeChip(chip),
                         chip.getSharedBytes());
  return std::nullopt;
}

LogicalResult checkGivenSchedules(kernel::FusionOp op, const Chip &chip) {
  SmallVector<std::string> obstacles;
  size_t checked = 0, count = op.getSchedulesAttr().size();
  auto findProblem = [&](const Fusion &fusion, const Schedule &schedule) {
    std::optional<std::string> problem = Tiling::check(fusion, schedule);
    if (!problem)
      problem = checkSchedule(fusion, schedule);
    if (!problem)
      problem = checkChip({fusion, schedule}, chip);
    if (!problem && checked++ < count)
      if (std::optional<std::string> obstacle = checkSizes({fusion, schedule}))
        obstacles.push_back(llvm::formatv(
            "for {0}, {1}", stringifyEnum(schedule.kind), *obstacle));
    return problem;
  };
  if (failed(checkSchedules(op, findProblem)))
    return failure();
  if (obstacles.size() < count)
    return success();
  return op.emitError("none of the given schedules allows these sizes: ")
         << llvm::join(obstacles, "; ");
}

} // namespace mlir::norm::codegen
