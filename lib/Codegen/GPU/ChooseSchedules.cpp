//===- ChooseSchedules.cpp - Schedules for a GPU --------------------------===//
//
// A panel that fits on the chip is read once, in the narrowest scope that holds
// it, however few the panels. The estimate behind that is that a multiprocessor
// moves a full shared memory in about the time of split's two further launches.
//
//===----------------------------------------------------------------------===//

#include "GPU/Block.h"

#include "norm/Codegen/Passes.h"

#include <numeric>

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_CHOOSEGPUSCHEDULESPASS
#include "norm/Codegen/Passes.h.inc"

using kernel::Layout;
using kernel::Schedule;
using kernel::ScheduleKind;

static constexpr int64_t kThreads = 256;
/// One block that fills a multiprocessor needs more threads to keep it busy.
static constexpr int64_t kLoneBlockThreads = 512;
/// The loads that a thread has in flight, and the most that it holds.
static constexpr int64_t kTile = 8, kSubgroupTile = 12;
/// A thread with fewer rows than this spends its time on the merge.
static constexpr int64_t kMinThreadRows = 4;
static constexpr int64_t kLineBytes = 128;
/// Runs shorter than a warp's access are better taken side by side.
static constexpr int64_t kShortRunBytes = kWarpSize * kAccessBytes;
/// Waves of blocks: enough that the last, partial one costs little.
static constexpr int64_t kBlocksPerMultiprocessor = 8;

static int64_t ceilPowerOf2(int64_t value) {
  return static_cast<int64_t>(llvm::bit_ceil(static_cast<uint64_t>(value)));
}

static int64_t floorPowerOf2(int64_t value) {
  return static_cast<int64_t>(llvm::bit_floor(static_cast<uint64_t>(value)));
}

namespace {
/// Chooses among the schedules whose vectors have at most a given width.
class Chooser {
public:
  Chooser(kernel::FusionOp op, const Chip &chip, int64_t maxVector);

  int64_t getVector() const { return base.vector; }
  /// The schedule of that kind, unless no panel could fit it.
  std::optional<Schedule> getOnChip(ScheduleKind kind) const;
  /// Split, or stream if there is no reduction.
  Schedule getChunked() const;
  /// Whether `schedule` allows every size that the fusion can have.
  bool covers(const Schedule &schedule) const {
    return Tiling(fusion, schedule).isWithinLimits().is(true);
  }

private:
  std::optional<Schedule> getColumns(int64_t maxVector, int64_t minBytes) const;
  int64_t getRowThreads(const Schedule &schedule, int64_t threads) const;
  int64_t getLoopTile(const Schedule &schedule) const;
  void packPanels(Schedule &schedule) const;
  bool fitInRegisters(Schedule &schedule, int64_t threads, int64_t tile) const;
  bool fitInShared(Schedule &schedule) const;

  /// The fusion, and the least that it can be if it is not empty.
  Fusion fusion, smallest;
  const Chip &chip;
  /// Of the data's elements.
  int64_t narrowest = kAccessBytes, widest = 1;
  /// The layout, the vector and the narrowest good strip.
  Schedule base;
};

struct ChooseGPUSchedulesPass
    : impl::ChooseGPUSchedulesPassBase<ChooseGPUSchedulesPass> {
  using Base::Base;
  void runOnOperation() override;
};
} // namespace

/// The widest vector that divides `size`; a dynamic one is checked at run time.
static int64_t getVectorDividing(const Index &size, int64_t maxVector) {
  return std::gcd(size.getConstant().value_or(0), maxVector);
}

Chooser::Chooser(kernel::FusionOp op, const Chip &chip, int64_t maxVector)
    : fusion(op), smallest(op, /*dynamicSize=*/1), chip(chip) {
  for (const Operand &operand : fusion.getData()) {
    narrowest = std::min(narrowest, operand.getElementBytes());
    widest = std::max(widest, operand.getElementBytes());
  }
  narrowest = std::min(narrowest, widest);
  // More lanes than this only cost registers.
  maxVector = std::min({maxVector, kAccessBytes / widest, kAccessBytes / 2});

  int64_t keptEnd = fusion.getKeptEnd(), rank = fusion.getRank();
  Index run = fusion.getVolume(keptEnd, rank);
  base = {.vector = getVectorDividing(run, maxVector), .indexBits = 32};

  int64_t runBytes = run.getConstant().value_or(0) * narrowest;
  if (run.is(1) || (fusion.hasRuns() && (runBytes < kShortRunBytes ||
                                         runBytes % kSectorBytes != 0)))
    base = getColumns(maxVector, 2 * kSectorBytes).value_or(base);
}

/// The fewest adjacent statistics that make whole sectors, and `minBytes`.
std::optional<Schedule> Chooser::getColumns(int64_t maxVector,
                                            int64_t minBytes) const {
  int64_t span = fusion.getSpan();
  if (span == 0)
    return std::nullopt;
  Index width = fusion.getVolume(fusion.getColumnAxis(), fusion.getRank());
  int64_t vector = getVectorDividing(width, maxVector);
  int64_t unit = std::lcm(span, kSectorBytes / narrowest);
  int64_t columns = llvm::divideCeilSigned(minBytes / narrowest, unit) * unit;
  if (std::optional<int64_t> known = width.getConstant(); known > 0) {
    // Rows that are not whole sectors are only contiguous as a whole.
    bool ragged = *known * narrowest % kSectorBytes != 0;
    if (*known < columns || (ragged && *known <= kThreads * vector))
      columns = *known;
  }
  if (columns > kLoneBlockThreads * vector)
    return std::nullopt;
  return Schedule{.layout = Layout::Columns,
                  .vector = vector,
                  .strip = columns / vector,
                  .indexBits = 32};
}

/// As many as `threads` allows, unless that leaves each too few rows.
int64_t Chooser::getRowThreads(const Schedule &schedule,
                               int64_t threads) const {
  int64_t most = std::max<int64_t>(threads / schedule.strip, 1);
  std::optional<int64_t> rows = Tiling(fusion, schedule).rows.getConstant();
  if (!rows)
    return most;
  int64_t lineRows =
      kLineBytes / (schedule.strip * schedule.vector * narrowest);
  return std::min(
      most, ceilPowerOf2(std::max(llvm::divideCeilSigned(*rows, kMinThreadRows),
                                  std::min(*rows, lineRows))));
}

/// A loop's tile shares the registers with the chain of each lane, and with the
/// other operands' tiles.
int64_t Chooser::getLoopTile(const Schedule &schedule) const {
  Tiling tiling(fusion, schedule);

  int64_t streams = std::max<int64_t>(fusion.countData(fusion.inputs), 1);
  bool wide = schedule.vector > 4;
  int64_t tile = std::max<int64_t>(kTile / streams / (wide ? 2 : 1), 2);
  if (wide && streams == 1 && ThreadMerge::get(tiling).lanes == 1)
    tile = kTile;
  Index threadRows = max(ceilDiv(tiling.rows, schedule.rowThreads), 1);
  return std::min(tile, threadRows.getConstant().value_or(tile));
}

/// Panels that need no barrier share blocks, while there are blocks to spare.
void Chooser::packPanels(Schedule &schedule) const {
  Tiling tiling(fusion, schedule);
  if (fusion.reduces() && !ThreadMerge::get(tiling).fitsSubgroup())
    return;
  int64_t threads = schedule.rowThreads * schedule.strip;
  int64_t most = std::max<int64_t>(kThreads / 2 / threads, 1);
  int64_t spare = (tiling.panels * tiling.chunks / chip.multiprocessors)
                      .getConstant()
                      .value_or(most);
  schedule.blockPanels = std::clamp(
      floorPowerOf2(spare), std::max<int64_t>(kWarpSize / threads, 1), most);
}

bool Chooser::fitInRegisters(Schedule &schedule, int64_t threads,
                             int64_t tile) const {

  tile /= std::max<int64_t>(fusion.countData(fusion.getReducedInputs()), 1);
  schedule.rowThreads = getRowThreads(schedule, threads);
  Index needed =
      max(ceilDiv(Tiling(fusion, schedule).rows, schedule.rowThreads), 1);
  schedule.tile = std::min(tile, needed.getConstant().value_or(kTile));
  schedule.maxRows = schedule.tile * schedule.rowThreads;
  return schedule.tile > 0 && schedule.strip <= threads;
}

bool Chooser::fitInShared(Schedule &schedule) const {
  Tiling tiling(fusion, schedule);
  int64_t rowBytes = 0, padding = 0;
  for (const Operand &held : fusion.getHeldInputs()) {
    rowBytes += tiling.columns * held.getElementBytes();
    padding += kAccessBytes;
  }
  // With nothing to hold, the limit only keeps one block from too much work.
  rowBytes = std::max(rowBytes, tiling.columns * narrowest);
  bool sharesMultiprocessor =
      (tiling.rows * rowBytes * 3 <= chip.getSharedBytes()).is(true);
  // Each row of threads may add to the merge's memory, which the panel needs.
  for (schedule.rowThreads = getRowThreads(
           schedule, sharesMultiprocessor ? kThreads : kLoneBlockThreads);
       ; schedule.rowThreads = floorPowerOf2(schedule.rowThreads - 1)) {
    int64_t mergeBytes = getMergeBytes(Tiling(fusion, schedule));
    schedule.maxRows =
        (chip.getSharedBytes() - mergeBytes - padding) / rowBytes;
    if (!(schedule.maxRows < tiling.rows).is(true) &&
        mergeBytes <= kMaxStaticSharedBytes)
      break;
    if (schedule.rowThreads * schedule.strip <= kThreads ||
        schedule.rowThreads == 1)
      return false;
  }
  schedule.tile = getLoopTile(schedule);
  return schedule.maxRows > 0;
}

std::optional<Schedule> Chooser::getOnChip(ScheduleKind kind) const {
  Schedule schedule = base;
  schedule.kind = kind;
  bool fits = false;
  if (kind == ScheduleKind::Subgroup)
    fits = fitInRegisters(schedule, kWarpSize, kSubgroupTile) &&
           ThreadMerge::get(Tiling(fusion, schedule)).fitsSubgroup();
  else if (kind == ScheduleKind::Registers)
    fits = fitInRegisters(schedule, kThreads, kTile);
  else if (kind == ScheduleKind::Shared)
    fits = fitInShared(schedule);
  if (!fits || Tiling(smallest, schedule).isWithinLimits().is(false))
    return std::nullopt;
  if (kind != ScheduleKind::Shared)
    packPanels(schedule);
  return schedule;
}

Schedule Chooser::getChunked() const {
  Schedule schedule = base;
  // Nothing need fit, so strips can be whole cache lines.
  if (base.layout == Layout::Columns)
    schedule = getColumns(base.vector, kLineBytes).value_or(base);
  schedule.kind = fusion.reduces() ? ScheduleKind::Split : ScheduleKind::Stream;
  schedule.rowThreads = getRowThreads(schedule, kThreads);
  if (getMergeBytes(Tiling(fusion, schedule)) > kMaxStaticSharedBytes)
    schedule = {.kind = schedule.kind, .rowThreads = kThreads, .indexBits = 32};
  schedule.tile = getLoopTile(schedule);
  schedule.tasks = chip.multiprocessors * kBlocksPerMultiprocessor;
  // Enough rows that a chunk's moments are small beside its data.
  constexpr int64_t kMinChunkRows = 256;
  int64_t step = schedule.tile * schedule.rowThreads;
  schedule.taskRows =
      step * std::max(llvm::divideCeilSigned(kTile, schedule.tile),
                      llvm::divideCeilSigned(kMinChunkRows, step));
  packPanels(schedule);
  if (Tiling(fusion, schedule).isWithinLimits().is(false))
    schedule.indexBits = 64;
  return schedule;
}

static SmallVector<Schedule> choose(kernel::FusionOp op, const Chip &chip,
                                    std::optional<ScheduleKind> preferred) {
  SmallVector<Schedule> list;
  Fusion fusion(op);
  bool reduces = fusion.reduces() && fusion.groupSums.empty();
  // Returns whether the list now covers every size.
  auto addOnChip = [&](const Chooser &chooser, ArrayRef<ScheduleKind> kinds) {
    return reduces && llvm::any_of(kinds, [&](ScheduleKind kind) {
             std::optional<Schedule> schedule = chooser.getOnChip(kind);
             if (schedule)
               list.push_back(*schedule);
             return schedule && chooser.covers(*schedule);
           });
  };

  Chooser wide(op, chip, kAccessBytes), scalar(op, chip, 1);
  SmallVector<ScheduleKind> kinds = {
      ScheduleKind::Subgroup, ScheduleKind::Registers, ScheduleKind::Shared};
  if (preferred == ScheduleKind::Split)
    kinds.clear();
  else if (preferred && reduces && wide.getOnChip(*preferred))
    kinds = {*preferred};
  bool covered = addOnChip(wide, kinds);
  if (!covered) {
    list.push_back(wide.getChunked());
    covered = wide.covers(list.back());
  }
  if (covered && wide.getVector() == 1)
    return list;

  // For odd sizes and addresses. With dynamic sizes only tiny panels get a
  // kernel of their own, since split would give each a block.
  if (!op.getDynamicSizes().empty())
    llvm::erase_if(kinds, [](ScheduleKind kind) {
      return kind != ScheduleKind::Subgroup;
    });
  if (wide.getVector() > 1 && addOnChip(scalar, kinds))
    return list;
  Schedule last = scalar.getChunked();
  if (!scalar.covers(last))
    last.indexBits = 64;
  list.push_back(last);
  return list;
}

void ChooseGPUSchedulesPass::runOnOperation() {
  Location nowhere = UnknownLoc::get(&getContext());
  std::optional<Chip> target = findChip(chip.getValue());
  if (!target) {
    emitError(nowhere, describeUnknownChip(chip.getValue()));
    return signalPassFailure();
  }
  std::optional<ScheduleKind> preferred = kernel::symbolizeScheduleKind(prefer);
  if (!prefer.empty() && (!preferred || preferred == ScheduleKind::Cache ||
                          preferred == ScheduleKind::Stream)) {
    emitError(nowhere, "a GPU has no schedule '")
        << prefer << "'; use subgroup, registers, shared or split";
    return signalPassFailure();
  }
  getOperation()->walk([&](kernel::FusionOp op) {
    if (!op.getSchedules())
      op.setSchedules(choose(op, *target, preferred));
  });
}

} // namespace mlir::norm::codegen
