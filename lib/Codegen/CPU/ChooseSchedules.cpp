//===- ChooseSchedules.cpp - Schedules for a CPU --------------------------===//
//
// Nothing here depends on the number of threads, so results do not either.
//
//===----------------------------------------------------------------------===//

#include "CPU/Workers.h"

#include "norm/Codegen/Passes.h"
#include "norm/Support/CPUFeatures.h"

#include <numeric>
#include <unistd.h>

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_CHOOSECPUSCHEDULESPASS
#include "norm/Codegen/Passes.h.inc"

using kernel::Layout;
using kernel::Schedule;
using kernel::ScheduleKind;

/// Enough tasks to balance the threads of a large machine.
static constexpr int64_t kTasks = 64;
/// With fewer panels, a task per panel leaves threads idle.
static constexpr int64_t kMinPanels = 16;
/// Less than this is not worth waking a thread for.
static constexpr int64_t kTaskBytes = int64_t{64} << 10;
/// A chunk's moments are small beside this many rows.
static constexpr int64_t kMinChunkRows = 128;
/// A statistic's runs must fill this many vectors to repay merging their lanes.
static constexpr int64_t kMinRunVectors = 8;
/// The width of a strip that is read twice, and of one that is streamed.
static constexpr int64_t kCachedStripBytes = 1024, kStreamedStripBytes = 4096;

static int64_t getHostCacheBytes() {
  constexpr int64_t kTypical = int64_t{32} << 20;
#ifdef _SC_LEVEL3_CACHE_SIZE
  if (int64_t bytes = sysconf(_SC_LEVEL3_CACHE_SIZE); bytes > 0)
    return std::min(bytes, kTypical);
#endif
  return kTypical;
}

namespace {
class Chooser {
public:
  Chooser(const Fusion &fusion, int64_t vectorBits, int64_t cacheBytes);

  SmallVector<Schedule> choose(std::optional<ScheduleKind> preferred) const;

private:
  Schedule getSchedule(ScheduleKind kind) const;
  bool isWorthStreaming(const Schedule &schedule) const;

  const Fusion &fusion;
  int64_t cacheBytes;
  int64_t elementBytes = 1, vector, tile;
  Index bytes;
};

struct ChooseCPUSchedulesPass
    : impl::ChooseCPUSchedulesPassBase<ChooseCPUSchedulesPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

Chooser::Chooser(const Fusion &fusion, int64_t vectorBits, int64_t cacheBytes)
    : fusion(fusion), cacheBytes(cacheBytes) {
  for (const Operand &operand : fusion.getData())
    elementBytes = std::max(elementBytes, operand.getElementBytes());
  // Arithmetic is in at least f32, whatever the data's type.
  int64_t computeBits = std::max<int64_t>(
      elementBytes * 8,
      fusion.reduces() ? fusion.getReduction().type.getWidth() : 32);
  vector = std::max<int64_t>(vectorBits / computeBits, 1);
  // Half of the registers: AVX-512 has 32, and AVX2 has 16.
  tile = vectorBits >= 512 ? 16 : 8;
  bytes = product(fusion.sizes) * elementBytes;
}

Schedule Chooser::getSchedule(ScheduleKind kind) const {
  Schedule schedule{.kind = kind, .vector = vector, .tile = tile};
  int64_t span = fusion.getSpan();

  if (span == 1 || (span > 0 && span < kMinRunVectors * vector &&
                    fusion.hasRuns() && fusion.groupSums.empty())) {
    int64_t wanted =
        kind == ScheduleKind::Cache ? kCachedStripBytes : kStreamedStripBytes;
    int64_t unit = std::lcm(span, vector);
    if (int64_t group = getGroupColumns(fusion);
        group > 0 && std::lcm(group, vector) <= kMaxColumns)
      unit = std::lcm(group, vector);
    int64_t columns =
        std::max<int64_t>(wanted / std::max<int64_t>(elementBytes, 4) / unit,
                          1) *
        unit;
    columns =
        min(fusion.getVolume(fusion.getColumnAxis(), fusion.getRank()), columns)
            .getConstant()
            .value_or(columns);
    schedule.layout = Layout::Columns;
    schedule.strip =
        std::max<int64_t>(llvm::divideCeilSigned(columns, vector), 1);
  }
  if (kind != ScheduleKind::Cache) {
    int64_t rowBytes = schedule.strip * vector * elementBytes;
    schedule.tasks = kTasks;
    schedule.taskRows = static_cast<int64_t>(
        llvm::alignTo(std::max(kTaskBytes / rowBytes, kMinChunkRows), tile));
  }
  return schedule;
}

/// Streaming saves reading the output's lines first, but is slower if they
/// would have stayed in the cache.
bool Chooser::isWorthStreaming(const Schedule &schedule) const {
  return (cacheBytes <= bytes * 2).is(true) && !fusion.dataOutputs.empty() &&
         getApplyTiling(fusion, schedule).hasWholeVectors().is(true) &&
         // LLVM turns streaming stores of 16-bit floats into ordinary ones.
         llvm::all_of(fusion.dataOutputs, [](const Operand &output) {
           return output.getElementBytes() >= 4;
         });
}

SmallVector<Schedule>
Chooser::choose(std::optional<ScheduleKind> preferred) const {
  SmallVector<Schedule> list;
  Schedule cache = getSchedule(ScheduleKind::Cache);
  Tiling tiling = getApplyTiling(fusion, cache);
  Index taskPanels = getTaskPanels(tiling);
  Predicate hasPanels = kMinPanels <= tiling.panels / taskPanels;
  if (!fusion.reduces()) {
    list = {getSchedule(ScheduleKind::Stream)};
  } else if (!holdsWholeGroups(tiling)) {
    list = {getSchedule(ScheduleKind::Split)};
  } else if (preferred) {
    list = {getSchedule(*preferred)};
  } else if (hasPanels.is(true) || (bytes <= 2 * kTaskBytes).is(true)) {
    list = {cache};
  } else {
    cache.minPanels = kMinPanels * taskPanels.getConstant().value_or(1);
    if (hasPanels.isUnknown())
      list = {cache};
    list.push_back(getSchedule(ScheduleKind::Split));
  }
  if (Schedule first = list.front(); isWorthStreaming(first)) {
    first.streaming = true;
    list.insert(list.begin(), first);
  }
  return list;
}

void ChooseCPUSchedulesPass::runOnOperation() {
  std::optional<ScheduleKind> preferred = kernel::symbolizeScheduleKind(prefer);
  if (!prefer.empty() && preferred != ScheduleKind::Cache &&
      preferred != ScheduleKind::Split) {
    emitError(UnknownLoc::get(&getContext()), "a CPU has no schedule '")
        << prefer << "'; use cache or split";
    return signalPassFailure();
  }
  int64_t bits =
      vectorBits ? vectorBits : CPUFeatures(features).getVectorBits();
  if (!llvm::is_contained({128, 256, 512}, bits)) {
    emitError(UnknownLoc::get(&getContext()), "vector-bits is ")
        << bits << "; use 128, 256 or 512";
    return signalPassFailure();
  }
  int64_t cache = cacheBytes ? cacheBytes : getHostCacheBytes();
  getOperation()->walk([&](kernel::FusionOp op) {
    if (!op.getSchedules())
      op.setSchedules(Chooser(Fusion(op), bits, cache).choose(preferred));
  });
}

} // namespace mlir::norm::codegen
