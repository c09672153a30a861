//===- Chooser.cpp - Fitting each kind of schedule to a GPU ---------------===//

#include "Codegen/GPU/Chooser.h"
#include "Codegen/GPU/Registers.h"

namespace mlir::norm::codegen {

using kernel::Layout;
using kernel::Schedule;
using llvm::divideCeilSigned;

/// Two such blocks share a multiprocessor, and one works while the other waits.
static constexpr int64_t kThreads = 256;
/// One block that fills a multiprocessor needs more threads to keep it busy.
static constexpr int64_t kLoneBlockThreads = 512;
/// The loads that a thread has in flight, and the most that it holds.
static constexpr int64_t kTile = 8, kSubgroupTile = 12;
/// The values of one statistic that a thread holds in registers.
static constexpr int64_t kThreadValues = 32;
/// A thread with fewer rows than this spends its time on the merge.
static constexpr int64_t kMinThreadRows = 4;
/// A block with no more data than this asks for all of it at once, so further
/// blocks would only add a merge.
static constexpr int64_t kMinBlockBytes = kThreads * kTile * kAccessBytes;
/// Runs shorter than a warp's access are better taken side by side.
static constexpr int64_t kShortRunBytes = kWarpSize * kAccessBytes;
/// The tiles that a team holds of a chunk that is larger.
static constexpr int64_t kMinHeldTiles = 6;
/// Waves of blocks: enough that the last, partial one costs little.
static constexpr int64_t kBlocksPerMultiprocessor = 8;

static int64_t ceilPowerOf2(int64_t value) {
  return static_cast<int64_t>(llvm::bit_ceil(static_cast<uint64_t>(value)));
}

static int64_t floorPowerOf2(int64_t value) {
  return static_cast<int64_t>(llvm::bit_floor(static_cast<uint64_t>(value)));
}

/// To what shuffles can merge: a power of two within a warp, or whole warps.
static int64_t roundUpThreads(int64_t threads) {
  return threads <= kWarpSize
             ? ceilPowerOf2(threads)
             : divideCeilSigned(threads, kWarpSize) * kWarpSize;
}

//===----------------------------------------------------------------------===//
// Layouts and threads
//===----------------------------------------------------------------------===//

/// The widest vector that divides `size`; a dynamic one is checked at run time.
static int64_t getVectorDividing(const Index &size, int64_t maxVector) {
  return std::gcd(size.getConstant().value_or(0), maxVector);
}

Chooser::Chooser(const Fusion &fusion, const Chip &chip, int64_t maxLanes,
                 int64_t stripBytes)
    : fusion(fusion), smallest(fusion), chip(chip) {
  for (Index &size : smallest.sizes)
    size = size.getConstant().value_or(1);
  std::tie(narrowest, widest) = getElementBytes(fusion);
  // More lanes than this only cost registers.
  maxVector = std::min({maxLanes, kAccessBytes / widest, kAccessBytes / 2});

  int64_t group = std::max<int64_t>(getGroupSize(fusion), 1);
  Index run = fusion.getVolume(fusion.getKeptEnd(), fusion.getRank());
  base = {.vector = peelsRuns(fusion, maxVector)
                        ? maxVector
                        : getVectorDividing(run, maxVector),
          .blockPanels = group,
          .indexBits = 32};

  // Runs that follow each other are only read apart if they are of one group.
  int64_t runBytes = run.getConstant().value_or(0) * narrowest;
  bool isRagged = runBytes % kSectorBytes != 0;
  suitsColumns = run.is(1) || (isRagged && group > 1) ||
                 (fusion.hasRuns() && (isRagged || runBytes < kShortRunBytes));
  base = getColumns(stripBytes, group).value_or(base);
}

/// The fewest adjacent groups of statistics that make whole sectors, and
/// `minBytes`.
std::optional<Schedule> Chooser::getColumns(int64_t minBytes,
                                            int64_t group) const {
  int64_t span = fusion.getSpan();
  if (!suitsColumns || span == 0)
    return std::nullopt;
  Index width = fusion.getVolume(fusion.getColumnAxis(), fusion.getRank());
  int64_t vector = getVectorDividing(width, maxVector);
  int64_t unit = std::lcm(span * group, kSectorBytes / narrowest);
  // In a strip this wide, whole vectors matter more than whole sectors.
  if (unit > kLoneBlockThreads * vector && vector * narrowest == kAccessBytes)
    unit = std::lcm(span * group, vector);
  int64_t columns = divideCeilSigned(minBytes / narrowest, unit) * unit;
  if (std::optional<int64_t> known = width.getConstant(); known > 0) {
    // Rows that are not whole sectors are only contiguous as a whole. Failing
    // that, a strip as wide as a warp shares the fewest sectors.
    bool ragged = *known * narrowest % kSectorBytes != 0;
    if (*known < columns || (ragged && *known <= kThreads * vector))
      columns = *known;
    else if (ragged)
      columns = std::max(columns, kWarpSize * vector / unit * unit);
  }
  if (columns > kLoneBlockThreads * vector)
    return std::nullopt;
  return Schedule{.layout = Layout::Columns,
                  .vector = vector,
                  .strip = columns / vector,
                  .indexBits = 32};
}

/// About `threads` in the block, unless that leaves each too few of `rows`.
int64_t Chooser::getRowThreads(const Schedule &schedule, int64_t threads,
                               const Index &rows) const {
  int64_t across = schedule.strip * schedule.blockPanels;
  int64_t lineRows = std::max<int64_t>(
      kLineBytes / (schedule.strip * schedule.vector * narrowest), 1);
  // Each round of a panel's threads starts on a sector.
  int64_t step = schedule.blockPanels > 1 ? lineRows : getSectorRows(schedule);
  int64_t limit = std::max<int64_t>(kLoneBlockThreads / across, 1);
  if (limit < step)
    step = floorPowerOf2(limit);
  int64_t most =
      std::min(divideCeilSigned(threads, across * step), limit / step) * step;
  std::optional<int64_t> known = rows.getConstant();
  if (!known)
    return most;
  // A loop, and each lane that is merged on its own, need more rows to pay for
  // them, as long as the block keeps a warp for each of the four schedulers.
  bool loops = schedule.kind != ScheduleKind::Subgroup &&
               schedule.kind != ScheduleKind::Registers;
  int64_t ample = loops ? 2 * kTile : 2 * tile(schedule).getPanelMerge().lanes;
  // Narrow rows need more too, but fewer warps would share more sectors.
  bool isNarrow = schedule.vector < 4 && maxVector > 2;
  int64_t fewest = isNarrow ? kMinThreadRows * 3 / 2 : kMinThreadRows;
  int64_t wanted = std::min(divideCeilSigned(*known, fewest),
                            std::max(divideCeilSigned(*known, ample),
                                     divideCeilSigned(kThreads / 2, across)));
  // A warp's contiguous panels lie side by side, so its next load ends the
  // lines.
  if (schedule.layout == Layout::Rows && !fusion.hasRuns())
    lineRows /= 2;
  wanted = std::max({wanted, std::min(*known, lineRows), int64_t{1}});
  return std::min(most,
                  across == 1 ? roundUpThreads(wanted) : ceilPowerOf2(wanted));
}

/// A loop's tile shares the registers with the other operands' tiles.
int64_t Chooser::getLoopTile(const Schedule &schedule,
                             const Index &rows) const {
  bool isChunked = !fusion.reduces() || schedule.kind == ScheduleKind::Split;
  int64_t streams = std::max<int64_t>(
      fusion.countData(isChunked ? fusion.inputs : fusion.getReducedInputs()),
      1);
  // Narrow accesses need more in flight, but not where they are only a
  // fallback.
  bool isNarrow = maxVector > 1 && schedule.vector * widest < kAccessBytes;
  int64_t loads =
      isNarrow ? std::clamp(kThreadValues / schedule.vector, kTile, 2 * kTile)
               : kTile;
  int64_t most = std::max<int64_t>(loads / streams, 2);
  // Copies to shared memory take no registers.
  if (!isChunked && chip.hasAsynchronousCopies() && !isNarrow)
    most = kTile;
  std::optional<int64_t> threadRows =
      max(ceilDiv(rows, schedule.rowThreads), 1).getConstant();
  most = std::min(most, threadRows.value_or(most));
  if (isChunked || !threadRows)
    return most;

  // The tiles are of one height. Each costs about as much as a row of one
  // operand.
  auto getCost = [&](int64_t height) {
    return divideCeilSigned(*threadRows, height) * (height * streams + 1);
  };
  int64_t best = most;
  for (int64_t height = most - 1; height > 0; --height)
    if (getCost(height) < getCost(best))
      best = height;
  return best;
}

/// Panels that need no barrier share blocks, while there are blocks to spare.
void Chooser::packPanels(Schedule &schedule) const {
  GPUTiling tiling = tile(schedule);
  if (fusion.reduces() && !tiling.getPanelMerge().fitsSubgroup())
    return;
  int64_t threads = schedule.rowThreads * schedule.strip;
  int64_t most = std::max<int64_t>(kThreads / 2 / threads, 1);
  int64_t spare = (tiling.panels * tiling.chunks / chip.multiprocessors)
                      .getConstant()
                      .value_or(most);
  schedule.blockPanels = std::clamp(
      floorPowerOf2(spare), std::max<int64_t>(kWarpSize / threads, 1), most);
}

//===----------------------------------------------------------------------===//
// Holding the data
//===----------------------------------------------------------------------===//

bool Chooser::fitInRegisters(Schedule &schedule, int64_t threads,
                             int64_t loads) const {
  loads /= std::max<int64_t>(fusion.countData(fusion.getReducedInputs()), 1);
  if (tile(schedule).getPanelMerge().lanes == 1)
    loads = std::min(loads, kThreadValues / schedule.vector);
  Index rows = tile(schedule).rows;
  int64_t across = schedule.strip * schedule.blockPanels;
  schedule.rowThreads = getRowThreads(schedule, threads, rows);
  // Fewer threads may suit the merge, but not hold the panel.
  while (schedule.rowThreads * across * 2 <= threads &&
         (schedule.rowThreads * loads < rows).is(true))
    schedule.rowThreads *= 2;
  Index needed = max(ceilDiv(rows, schedule.rowThreads), 1);
  schedule.tile = std::min(loads, needed.getConstant().value_or(kTile));
  schedule.maxRows = schedule.tile * schedule.rowThreads;
  return schedule.tile > 0 && across <= threads;
}

/// Gives a block about `threads`, and at most `bytes` of shared memory.
bool Chooser::fitInShared(Schedule &schedule, int64_t threads,
                          int64_t bytes) const {
  int64_t vectorBytes = 0;
  for (const Operand &held : fusion.getHeldInputs()) {
    vectorBytes += schedule.vector * held.getElementBytes();
    bytes -= kAccessBytes;
  }
  // With nothing to hold, the limit only keeps one block from too much work.
  vectorBytes = std::max(vectorBytes, schedule.vector * narrowest);
  auto setLimit = [&] {
    // The merges' memory may depend on the chunks, and those on the limit.
    Schedule largest = schedule;
    largest.maxRows = schedule.panelBlocks;
    GPUTiling tiling = tile(largest);
    int64_t mergeBytes = tiling.getMergeBytes();
    int64_t threadRows =
        (bytes - mergeBytes) / (tiling.getUsedThreads() * vectorBytes);
    int64_t blockRows = std::min(threadRows * schedule.rowThreads,
                                 kernel::kMaxCount / schedule.panelBlocks);
    schedule.maxRows =
        (blockRows - blockRows % schedule.taskRows) * schedule.panelBlocks;
    return schedule.maxRows > 0 && mergeBytes <= kMaxStaticSharedBytes &&
           !GPUTiling(smallest, schedule).isWithinLimits().is(false);
  };
  // Each row of threads may add to the merge's memory, which the panel needs.
  schedule.rowThreads = getRowThreads(schedule, threads, Index());
  while (!setLimit()) {
    if (tile(schedule).getUsedThreads() <= kThreads || schedule.rowThreads == 1)
      return false;
    --schedule.rowThreads;
    // Where warps can hold whole rows, they should.
    if (kWarpSize % schedule.strip == 0)
      schedule.rowThreads = floorPowerOf2(schedule.rowThreads);
  }

  schedule.rowThreads =
      std::min(schedule.rowThreads,
               getRowThreads(schedule, threads, tile(schedule).chunkRows));
  if (!setLimit())
    return false;
  schedule.tile = getLoopTile(schedule, tile(schedule).chunkRows);
  if (tile(schedule).mayOverflow()) {
    // The ring is made of whole tiles, and should leave some room to keep.
    int64_t threadRows =
        schedule.maxRows / schedule.panelBlocks / schedule.rowThreads;
    schedule.tile =
        std::min(schedule.tile, divideCeilSigned(threadRows, kMinHeldTiles));
    return schedule.tile > 0;
  }
  return true;
}

/// For shared, cluster and team.
bool Chooser::fitInBlocks(Schedule &schedule) const {
  Index bundles = getBundles(base);
  // Eight lanes of several operands need more than 128 registers.
  int64_t lanes = tile(base).getPanelMerge().lanes;
  bool isHeavy = lanes > 4 && fusion.getHeldInputs().size() > 1;
  int64_t loneThreads = isHeavy ? kHeavyThreads : kLoneBlockThreads;
  if (schedule.kind != ScheduleKind::Shared) {
    // Chunks start at whole lines, or sectors.
    schedule.taskRows = schedule.layout == Layout::Rows
                            ? kLineBytes / (schedule.vector * narrowest)
                            : getSectorRows(schedule);
    schedule.panelBlocks = schedule.tasks = chip.multiprocessors;
  }
  if (schedule.kind == ScheduleKind::Team) {
    // Merging groups whose strips straddle warps is heavy too, and whole strips
    // must not take the block past the limit.
    int64_t across = schedule.strip * getSectorRows(schedule);
    if (lanes > 4 && (fusion.group || fusion.getSpan() > 1) &&
        kWarpSize % schedule.strip != 0 && across <= kHeavyThreads)
      loneThreads = kHeavyThreads / across * across;
    return fitInShared(schedule, loneThreads, chip.getSharedBytes());
  }
  if (schedule.kind == ScheduleKind::Cluster) {
    schedule.panelBlocks =
        floorPowerOf2(std::min(chip.clusterBlocks, chip.multiprocessors));
    schedule.tasks = fusion.isBatchInvariant ? 1 : getEnoughBlocks();
    if (schedule.panelBlocks == 1)
      return false;
  }

  // Each block has a kilobyte that CUDA keeps.
  int64_t half = (chip.getSharedBytes() - 1024) / 2;
  Schedule trial = schedule;
  bool isPaired = fitInShared(trial, kThreads, half) && covers(trial) &&
                  !(schedule.kind == ScheduleKind::Shared &&
                    (bundles <= chip.multiprocessors).is(true));

  if (schedule.kind == ScheduleKind::Cluster) {
    // A block for each multiprocessor, or a pair, as far as the data goes.
    Index full = getBytes() / kMinBlockBytes;
    Index wanted =
        max(min(2 * full, schedule.tasks),
            isPaired && lanes == 1 ? min(full, 2 * schedule.tasks) : 0);
    schedule.tasks = min(max(wanted, bundles + 1), kernel::kMaxCount)
                         .getConstant()
                         .value_or(schedule.tasks);
  }
  return isPaired ? fitInShared(schedule, kThreads, half)
                  : fitInShared(schedule, loneThreads, chip.getSharedBytes());
}

std::optional<Schedule> Chooser::getOnChip(ScheduleKind kind) const {
  // A block holds whole groups, with at least a sector's threads for each.
  int64_t group = getGroupSize(fusion);
  if (!fusion.reduces() || group == 0 || base.blockPanels > kThreads)
    return std::nullopt;
  bool isGrouped = fusion.group.has_value();
  Schedule schedule = base;
  schedule.kind = kind;
  bool fits = false;
  if (kind == ScheduleKind::Subgroup)
    fits = !isGrouped && fitInRegisters(schedule, kWarpSize, kSubgroupTile) &&
           tile(schedule).getPanelMerge().fitsSubgroup();
  else if (kind == ScheduleKind::Registers)
    fits = fitInRegisters(schedule, kThreads, kTile) &&
           tile(schedule).getMergeBytes() <= kMaxStaticSharedBytes;
  else
    fits = fitInBlocks(schedule);
  if (!fits || GPUTiling(smallest, schedule).isWithinLimits().is(false))
    return std::nullopt;
  if (!isGrouped &&
      (kind == ScheduleKind::Subgroup || kind == ScheduleKind::Registers))
    packPanels(schedule);
  return schedule;
}

/// Whether multiprocessors are sure to idle while others have much to do.
bool Chooser::starves(const Schedule &schedule) const {
  Index blocks = tile(schedule).getBlocks();
  return ((blocks < getEnoughBlocks()) & (blocks * kMinBlockBytes < getBytes()))
      .is(true);
}

/// A cluster runs within one group of multiprocessors, and the groups are
/// uneven: an H100 runs 15 clusters of 8 large blocks at once, not 16.
bool Chooser::wastesLastWave(const Schedule &schedule) const {
  GPUTiling tiling = tile(schedule);
  if (schedule.kind != ScheduleKind::Cluster ||
      !tiling.chunks.is(kMaxClusterBlocks) ||
      getOccupancy(tiling, chip).blocks > 1)
    return false;
  int64_t wave = chip.multiprocessors * 10 / 11 / kMaxClusterBlocks;
  Index bundles = getBundles(schedule), places = roundUp(bundles, wave);
  return ((wave < bundles) & (bundles * 5 < places * 4)).is(true);
}

/// Whether its blocks have so little data that their results, each of which
/// passes through memory three times, would add a tenth to the traffic.
bool Chooser::isMostlyMerges(const Schedule &team) const {
  GPUTiling tiling = tile(team);
  int64_t resultBytes = 0;
  for (const Phase &phase : fusion.phases)
    resultBytes +=
        tiling.getBundleMerge().getStatistics() * phase.reduction.getBytes();
  int64_t rowBytes = team.blockPanels * tiling.columns * narrowest;
  return (tiling.chunkRows * rowBytes < 15 * resultBytes).is(true);
}

SmallVector<Schedule> Chooser::listOnChip(bool allowTeam) const {
  SmallVector<Schedule> list;
  for (ScheduleKind kind : {ScheduleKind::Subgroup, ScheduleKind::Registers}) {
    if (std::optional<Schedule> schedule = getOnChip(kind)) {
      list.push_back(*schedule);
      if (covers(*schedule))
        return list;
    }
  }

  // A cluster may be one block, so one kernel serves where sizes are dynamic.
  std::optional<Schedule> best = getOnChip(ScheduleKind::Shared);
  if (!best || !covers(*best) || starves(*best))
    if (std::optional<Schedule> cluster = getOnChip(ScheduleKind::Cluster))
      best = cluster;
  // With nothing to hold, any number of blocks can share a panel in one launch.
  if (best && fusion.dataOutputs.empty() && fusion.phases.size() == 1) {
    if (starves(*best))
      return list;
    if (tile(*best).panels.isUnknown() && !fusion.isBatchInvariant)
      best->minPanels = getEnoughBlocks() / best->panelBlocks;
  }
  std::optional<Schedule> team;
  // The size of a team depends on the number of panels.
  if (fusion.isBatchInvariant)
    allowTeam &=
        best &&
        best->maxRows * (best->layout == Layout::Rows ? best->vector : 1) >=
            kernel::kMaxInvariantValues;
  if (allowTeam && !fusion.dataOutputs.empty())
    team = getOnChip(ScheduleKind::Team);
  bool isTeamBetter =
      team && best &&
      (wastesLastWave(*best) ||
       (starves(*best) && !isMostlyMerges(*team) &&
        (tile(*best).getBlocks() < tile(*team).getBlocks()).is(true)));
  if (isTeamBetter)
    list.push_back(*team);
  if (best)
    list.push_back(*best);
  if (team && !isTeamBetter && !(best && covers(*best)))
    list.push_back(*team);
  return list;
}

/// Each block leaves a panel's worth of partial results. So there are few, each
/// fills a multiprocessor, and they only pay where each has several turns.
SmallVector<Schedule> Chooser::listAcross() const {
  constexpr int64_t kMinTurns = 8;
  SmallVector<Schedule> list;
  if (!canReduceAcross(fusion) || fusion.isBatchInvariant ||
      base.layout != Layout::Rows)
    return list;
  int64_t streams =
      std::max<int64_t>(fusion.countData(fusion.getReducedInputs()), 1);
  int64_t loads =
      std::clamp<int64_t>(kTile / streams, 1, kThreadValues / base.vector);
  Schedule schedule = base;
  schedule.acrossTasks = chip.multiprocessors;
  schedule.minPanels = kMinTurns * chip.multiprocessors;
  auto add = [&](int64_t rowThreads, int64_t rows) {
    schedule.kind = rowThreads <= kWarpSize ? ScheduleKind::Subgroup
                                            : ScheduleKind::Registers;
    schedule.rowThreads = rowThreads;
    schedule.tile = divideCeilSigned(rows, rowThreads);
    schedule.maxRows = schedule.tile * rowThreads;
    if (schedule.tile > std::max(loads, kThreadValues / schedule.vector))
      return;
    // A full tile leaves no registers for the masks of missing rows or panels.
    GPUTiling tiling = tile(schedule);
    bool isEven = (equal(tiling.rows, schedule.maxRows) &
                   equal(tiling.panels * rowThreads % kLoneBlockThreads, 0))
                      .is(true);
    bool isHeavy = schedule.tile * schedule.vector == kThreadValues && !isEven;
    int64_t threads = isHeavy ? kHeavyThreads : kLoneBlockThreads;
    for (schedule.blockPanels =
             floorPowerOf2(std::max<int64_t>(threads / rowThreads, 1));
         schedule.blockPanels > 0; schedule.blockPanels /= 2) {
      if (tile(schedule).getMergeBytes() > kMaxStaticSharedBytes ||
          tile(schedule).getMostSharedBytes() > chip.getSharedBytes())
        continue;
      if (!tile(schedule).isWithinLimits().is(false))
        list.push_back(schedule);
      return;
    }
  };
  if (std::optional<int64_t> rows = tile(base).rows.getConstant()) {
    int64_t known = std::max<int64_t>(*rows, 1);
    int64_t lineRows = kLineBytes / (schedule.vector * narrowest);
    int64_t threads =
        std::max(divideCeilSigned(known, loads), std::min(known, lineRows));
    add(std::min(roundUpThreads(threads), kLoneBlockThreads), known);
    return list;
  }
  for (int64_t threads = kWarpSize; threads <= kLoneBlockThreads; threads *= 4)
    add(threads, threads * loads);
  return list;
}

Schedule Chooser::getChunked() const {
  // Nothing need fit, so strips can be whole cache lines.
  Schedule schedule = getColumns(kLineBytes, /*group=*/1).value_or(base);
  schedule.kind = fusion.reduces() ? ScheduleKind::Split : ScheduleKind::Stream;
  schedule.blockPanels = 1;
  bool finishesAlone = tile(schedule).mergesInLastBlock();
  bool isSmall = (getBytes() < 2 * kMinBlockBytes * getEnoughBlocks()).is(true);
  int64_t threads = finishesAlone && !isSmall ? kLoneBlockThreads : kThreads;
  schedule.tasks = chip.multiprocessors * kBlocksPerMultiprocessor;
  if (finishesAlone) {
    // The last block of a panel has few chunks to merge, in whole waves.
    constexpr int64_t kChunks = 32, kWaves = 4;
    int64_t panels =
        std::max<int64_t>(getBundles(schedule).getConstant().value_or(1), 1);
    int64_t blocks = std::clamp<int64_t>(
                         panels * kChunks / chip.multiprocessors, 1, kWaves) *
                     chip.multiprocessors;
    schedule.tasks = panels < blocks ? blocks / panels * panels : 1;
  }
  schedule.rowThreads = getRowThreads(schedule, threads, tile(schedule).rows);
  while (schedule.rowThreads > 1 &&
         tile(schedule).getMergeBytes() > kMaxStaticSharedBytes)
    schedule.rowThreads /= 2;
  if (tile(schedule).getMergeBytes() > kMaxStaticSharedBytes)
    schedule = {.kind = schedule.kind,
                .rowThreads = kThreads,
                .tasks = schedule.tasks,
                .indexBits = 32};
  schedule.tile = getLoopTile(schedule, tile(schedule).rows);
  // Enough rows that a chunk's results are small beside its data.
  constexpr int64_t kMinChunkRows = 256;
  int64_t step = schedule.tile * schedule.rowThreads;
  schedule.taskRows = step * std::max(divideCeilSigned(kTile, schedule.tile),
                                      divideCeilSigned(kMinChunkRows, step));
  if (!finishesAlone || tile(schedule).chunks.is(1))
    packPanels(schedule);
  if (tile(schedule).isWithinLimits().is(false))
    schedule.indexBits = 64;
  return schedule;
}

} // namespace mlir::norm::codegen
