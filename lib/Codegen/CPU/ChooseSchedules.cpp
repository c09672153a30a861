//===- ChooseSchedules.cpp - Schedules for a CPU --------------------------===//
//
// Nothing here depends on the number of threads, so results do not either.
//
//===----------------------------------------------------------------------===//

#include "Codegen/CPU/Stash.h"
#include "Codegen/CPU/Workers.h"

#include "Codegen/Passes.h"
#include "Codegen/Target.h"

#include <numeric>

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_CHOOSECPUSCHEDULESPASS
#include "Codegen/Passes.h.inc"

using kernel::Layout;
using kernel::Schedule;
using kernel::ScheduleKind;

/// Enough tasks to balance the threads of a large machine.
static constexpr int64_t kTasks = 64;
/// With fewer panels, a task per panel leaves threads idle.
static constexpr int64_t kMinPanels = 16;
/// A chunk's partial results are small beside this many rows.
static constexpr int64_t kMinChunkRows = 128;
/// Memory serves runs of so few elements slowly, unless a strip joins them.
static constexpr int64_t kShortRun = 256;
/// The width of a strip that a core's own caches may hold, and of one that is
/// read again from further away.
static constexpr int64_t kNearStripBytes = 1024, kFarStripBytes = 2048;
/// A panel that is larger than this is in none of a core's own caches.
static constexpr int64_t kFarBytes = 4 * kNearBytes;
/// No more stays in a last cache of any size, as a large one has many users.
static constexpr int64_t kMaxCachedBytes = int64_t{16} << 20;
/// The width of a strip that is streamed.
static constexpr int64_t kStreamedStripBytes = 4096;

/// The processor overlaps iterations, so a taller tile would only spill.
static constexpr int64_t kTile = 4;

namespace {
class Chooser {
public:
  Chooser(const Fusion &fusion, int64_t vectorBits, int64_t cacheBytes);

  SmallVector<Schedule> choose(std::optional<ScheduleKind> preferred) const;

private:
  bool prefersColumns() const;
  bool mayHaveShortRuns() const;
  bool expectsShortRuns() const;
  void chooseStrip(Schedule &schedule, int64_t wanted) const;
  void widenTallStrip(Schedule &schedule) const;
  void chooseChunks(Schedule &schedule) const;
  Schedule getSchedule(ScheduleKind kind) const;
  std::optional<Schedule> getStreaming(Schedule schedule) const;
  SmallVector<Schedule> addStreaming(ArrayRef<Schedule> plain) const;
  SmallVector<Schedule> listKinds(std::optional<ScheduleKind> preferred) const;

  const Fusion &fusion;
  int64_t vectorBits, cacheBytes;
  int64_t elementBytes, vector;
  Index bytes;
  /// Whether the schedules are for a dynamic span that turns out to be short.
  bool assumesShortRuns = false;
};

struct ChooseCPUSchedulesPass
    : impl::ChooseCPUSchedulesPassBase<ChooseCPUSchedulesPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

Chooser::Chooser(const Fusion &fusion, int64_t vectorBits, int64_t cacheBytes)
    : fusion(fusion), vectorBits(vectorBits), cacheBytes(cacheBytes),
      elementBytes(fusion.getElementBytes()) {
  // Arithmetic is in at least f32, whatever the data's type.
  int64_t computeBits = std::max<int64_t>(elementBytes * 8, 32);
  for (const Phase &phase : fusion.phases)
    computeBits = std::max<int64_t>(
        computeBits, phase.reduction.types.front().getIntOrFloatBitWidth());
  vector = std::max<int64_t>(vectorBits / computeBits, 1);
  // Conversions are cheapest from and to a full register.
  if (elementBytes == 2)
    vector *= 2;
  bytes = product(fusion.sizes) * elementBytes;
}

bool Chooser::prefersColumns() const {
  int64_t span = fusion.getSpan();
  if (span <= 1 || !fusion.hasRuns() || fusion.group)
    return span == 1 || assumesShortRuns;
  // Merging a run's lanes costs as much as merging a column every few rows.
  Index runs = Tiling(fusion, {.layout = Layout::Columns}).runs;
  return span <= kShortRun && !(runs + 2 < span / vector).is(true);
}

bool Chooser::mayHaveShortRuns() const {
  if (fusion.getSpanSize().getConstant() || !fusion.hasRuns() || fusion.group ||
      fusion.across || fusion.isBatchInvariant)
    return false;
  // Such an input would take a division for each element.
  Tiling tiling(fusion, {.layout = Layout::Columns});
  return llvm::none_of(
      llvm::concat<const Operand>(fusion.inputs, fusion.indices),
      [&](const Operand &input) {
        return tiling.variesByRow(input) &&
               getStride(input, tiling.innerBegin, fusion.getRank()) ==
                   Stride::Other;
      });
}

/// The channels of a group are few, and they come after a sample's pixels, or
/// have a scale each. The pixels of an image are more likely to be many.
bool Chooser::expectsShortRuns() const {
  Tiling tiling(fusion, {.layout = Layout::Columns});
  return !fusion.reduced.test(0) ||
         llvm::any_of(fusion.inputs, [&](const Operand &input) {
           return !tiling.variesByRow(input) &&
                  llvm::is_contained(input.axes, fusion.getRank() - 1);
         });
}

/// Makes it about `wanted` columns wide.
void Chooser::chooseStrip(Schedule &schedule, int64_t wanted) const {
  Index width = fusion.getVolume(fusion.getColumnAxis(), fusion.getRank());
  // A cache line at a time, where that is no more than two registers.
  if (elementBytes >= 4)
    schedule.vector = std::clamp(kLineBytes / elementBytes, vector, 2 * vector);
  while (schedule.vector > 1 && (width <= schedule.vector / 2).is(true))
    schedule.vector /= 2;

  if (assumesShortRuns) {
    schedule.maxSpan = std::min(kMaxColumns / schedule.vector, kShortRun);
    // As in `prefersColumns`, for a span of half that length.
    schedule.minRows = schedule.maxSpan / 2 / vector;
  }
  int64_t unit =
      std::lcm(assumesShortRuns ? 1 : fusion.getSpan(), schedule.vector);
  if (int64_t group = getGroupColumns(fusion);
      group > 0 && std::lcm(group, schedule.vector) <= kMaxColumns)
    unit = std::lcm(group, schedule.vector);
  int64_t columns = std::max<int64_t>(wanted / unit, 1) * unit;
  columns = min(width, columns).getConstant().value_or(columns);
  // Strips of whole statistics and whole vectors can be too wide.
  if (columns > kMaxColumns) {
    schedule.vector = vector;
    return;
  }
  schedule.layout = Layout::Columns;
  schedule.strip =
      std::max<int64_t>(llvm::divideCeilSigned(columns, schedule.vector), 1);
}

/// A panel that outgrows a core's caches in any case is better wide, as long as
/// there are enough.
void Chooser::widenTallStrip(Schedule &schedule) const {
  Tiling narrow(fusion, schedule);
  if (!narrow.isColumns() ||
      (narrow.rows * (narrow.columns * elementBytes) <= 2 * kNearBytes)
          .is(true))
    return;
  Schedule wide = schedule;
  chooseStrip(wide, kFarStripBytes / elementBytes);
  if ((kMinPanels <= countTasks(Tiling(fusion, wide))).is(true))
    schedule = wide;
}

void Chooser::chooseChunks(Schedule &schedule) const {
  int64_t rowBytes = schedule.strip * schedule.vector * elementBytes;
  int64_t least = std::max(kTaskBytes / rowBytes, kMinChunkRows);
  Tiling whole = getWholeTiling(fusion, schedule);
  schedule.tasks = kTasks;
  schedule.taskRows = llvm::divideCeilSigned(least, kTile) * kTile;
  // A power of two of equal chunks divides evenly among the threads.
  Index panels = fusion.isBatchInvariant ? 1 : whole.panels;
  if (std::optional<int64_t> most =
          max(panels * whole.rows / least, 1).getConstant()) {
    schedule.tasks =
        std::min<int64_t>(llvm::bit_floor<uint64_t>(*most), kTasks);
    schedule.taskRows = kTile;
  }
}

Schedule Chooser::getSchedule(ScheduleKind kind) const {
  Schedule schedule{
      .kind = kind, .vector = vector, .tile = kTile, .isForCPU = true};
  bool isCached = kind == ScheduleKind::Cache;
  bool isReadAgain = isCached && !fusion.dataOutputs.empty();
  // Each column also has f32 values on the stack.
  if (prefersColumns())
    chooseStrip(schedule,
                (isReadAgain ? kNearStripBytes : kStreamedStripBytes) /
                    std::max<int64_t>(elementBytes, 4));
  if (isReadAgain && !fusion.isBatchInvariant)
    widenTallStrip(schedule);
  if (!isCached)
    chooseChunks(schedule);
  return schedule;
}

/// Streaming saves reading the output's lines first, but is slower if they
/// would have stayed in the cache.
std::optional<Schedule> Chooser::getStreaming(Schedule schedule) const {
  std::optional<Stash> stash = findStash(getWholeTiling(fusion, schedule));
  if (fusion.dataOutputs.empty() || (stash && !stash->isOnStack))
    return std::nullopt;
  int64_t bytesPerPoint = 0;
  for (const Operand &operand : fusion.getData())
    bytesPerPoint += operand.getElementBytes();
  Index points = product(fusion.sizes);
  // The arithmetic on narrow data hides those reads for longer.
  int64_t least = std::min(cacheBytes, kMaxCachedBytes) / 2 *
                  (elementBytes < 4 ? 3 : 2) / bytesPerPoint;
  Predicate isLarge = least <= points;
  if ((isLarge & canStream(getWholeTiling(fusion, schedule))).is(false))
    return std::nullopt;
  schedule.streaming = true;
  if (isLarge.isUnknown())
    schedule.minElements = least;
  return schedule;
}

SmallVector<Schedule>
Chooser::listKinds(std::optional<ScheduleKind> preferred) const {
  SmallVector<Schedule> list;
  Schedule cache = getSchedule(ScheduleKind::Cache);
  // Only its size may decide whether a batch-invariant panel is cut.
  bool isLimited = fusion.isBatchInvariant && !preferred;
  // Each phase would fetch a tall strip's short rows again from far away, which
  // is slower than streaming wide ones. One phase may use the last cache.
  int64_t columns = cache.strip * cache.vector;
  if (cache.layout == Layout::Rows)
    cache.maxRows = isLimited ? kernel::kMaxInvariantValues / cache.vector : 0;
  else if (fusion.phases.size() > 1 || isLimited)
    cache.maxRows = kFarBytes / (columns * elementBytes);
  else if (int64_t rowBytes = columns * getInputBytes(fusion);
           rowBytes && !fusion.dataOutputs.empty() && !preferred)
    cache.maxRows = std::max(cacheBytes / 4, kFarBytes) / rowBytes;
  Tiling tiling = getWholeTiling(fusion, cache);
  Predicate fits = tiling.isWithinLimits();
  int64_t minPanels = fusion.isBatchInvariant ? 0 : kMinPanels;
  Predicate hasPanels =
      minPanels ? minPanels <= countTasks(tiling) : Predicate(true);
  if (fusion.across) {
    // Each task leaves a panel's worth of partial results, so it needs several.
    constexpr int64_t kMinTurns = 8;
    cache.acrossTasks = kMinPanels;
    cache.minPanels = kMinTurns * kMinPanels;
    if (canReduceAcross(fusion) && cache.layout == Layout::Rows &&
        preferred != ScheduleKind::Split &&
        !(tiling.panels < cache.minPanels).is(true))
      list = {cache};
  } else if (!fusion.reduces()) {
    list = {getSchedule(ScheduleKind::Stream)};
  } else if (!holdsWholeGroups(tiling)) {
    list = {getSchedule(ScheduleKind::Split)};
  } else if (preferred) {
    list = {getSchedule(*preferred)};
  } else if (fits.is(true) &&
             (hasPanels.is(true) ||
              (bytes <= countTasks(tiling) * (2 * kTaskBytes)).is(true))) {
    list = {cache};
  } else {
    cache.minPanels = minPanels;
    if (!hasPanels.is(false) && !fits.is(false))
      list = {cache};
    list.push_back(getSchedule(ScheduleKind::Split));
  }
  return list;
}

SmallVector<Schedule> Chooser::addStreaming(ArrayRef<Schedule> plain) const {
  SmallVector<Schedule> both;
  for (const Schedule &schedule : plain) {
    if (std::optional<Schedule> streaming = getStreaming(schedule))
      both.push_back(*streaming);
    both.push_back(schedule);
  }
  return both;
}

SmallVector<Schedule>
Chooser::choose(std::optional<ScheduleKind> preferred) const {
  SmallVector<Schedule> plain = listKinds(preferred);
  SmallVector<Schedule> list = addStreaming(plain);
  if (fusion.across) {
    Fusion rest = fusion.dropAcross();
    list.append(Chooser(rest, vectorBits, cacheBytes).choose(preferred));
  }
  if (!mayHaveShortRuns())
    return list;
  Chooser hopeful = *this;
  hopeful.assumesShortRuns = true;
  SmallVector<Schedule> columns = hopeful.listKinds(preferred);
  // Each takes time to compile, so only the likelier layout has all its forms.
  if (!expectsShortRuns()) {
    list.insert(list.begin(), columns.front());
    return list;
  }
  list = addStreaming(columns);
  list.append(plain);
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
  kernel::CPUTargetAttr cpu = getCPU(getOperation());
  getOperation()->walk([&](kernel::FusionOp op) {
    chooseSchedules(op, [&](const Fusion &fusion) {
      return Chooser(fusion, cpu.getVectorBits(), cpu.getCacheBytes())
          .choose(preferred);
    });
  });
}

} // namespace mlir::norm::codegen
