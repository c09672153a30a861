//===- Block.cpp - How blocks and threads cover the panels ----------------===//

#include "Codegen/GPU/Block.h"

#include "Support/Chips.h"

namespace mlir::norm::codegen {

using kernel::ScheduleKind;

//===----------------------------------------------------------------------===//
// ThreadMerge
//===----------------------------------------------------------------------===//

bool ThreadMerge::fitsSubgroup() const {
  return rows * columns <= kWarpSize && llvm::isPowerOf2_64(rows * columns) &&
         (span == 1 || (lanes == 1 && columns % span == 0));
}

int64_t ThreadMerge::getStatisticWarps() const {
  bool isContiguous = lanes == 1 && (rows == 1 || columns == span);
  return isContiguous && rows * span % kWarpSize == 0 ? rows * span / kWarpSize
                                                      : 0;
}

bool ThreadMerge::shufflesFirst() const {
  return kWarpSize % columns == 0 && rows * columns % kWarpSize == 0;
}

int64_t ThreadMerge::getSharedRows() const {
  return shufflesFirst() ? rows * columns / kWarpSize : rows;
}

/// The threads that read a column at once then find it in different banks.
int64_t ThreadMerge::getSharedPitch() const {
  return span == 1 ? columns | 1 : columns;
}

int64_t ThreadMerge::getSharedBytes(const Reduction &reduction,
                                    bool masked) const {
  int64_t bytes = reduction.getBytes(), perThread = bytes * lanes;
  if (getStatisticWarps())
    return rows * columns / kWarpSize * bytes +
           std::ssize(reduction.types) * kAccessBytes;
  if (reduction.isMoments() && !masked)
    perThread -= bytes / 3 * (lanes - 1);
  // Each value has an aligned array of partial results, and one of results.
  return getSharedRows() * getSharedPitch() * perThread +
         getStatistics() * bytes +
         (2 * std::ssize(reduction.types) + 1) * kAccessBytes;
}

ThreadMerge getBlockMerge(int64_t threads, int64_t statistics, int64_t blocks) {
  // One thread merges a few results sooner than several can meet.
  int64_t rows = blocks <= kMaxClusterBlocks
                     ? 1
                     : std::clamp<int64_t>(
                           threads / statistics, 1,
                           static_cast<int64_t>(llvm::PowerOf2Ceil(blocks)));
  return {rows, statistics, 1, 1};
}

//===----------------------------------------------------------------------===//
// Blocks
//===----------------------------------------------------------------------===//

std::pair<int64_t, int64_t> getElementBytes(const Fusion &fusion) {
  int64_t narrowest = kAccessBytes, widest = 1;
  Slice first;
  if (fusion.isBatchInvariant && fusion.reduces())
    first = fusion.getSlice(fusion.phases.front().getOperands());
  for (const Operand &operand : fusion.getData()) {
    // Such an input may be a scale, which is data only if there is one row.
    if (!first.leaves.empty() && fusion.findInput(operand.scalar) &&
        !first.leaves.contains(operand.scalar))
      continue;
    narrowest = std::min(narrowest, operand.getElementBytes());
    widest = std::max(widest, operand.getElementBytes());
  }
  return {std::min(narrowest, widest), widest};
}

int64_t getGroupSize(const Fusion &fusion) {
  if (!fusion.group || !fusion.reduces())
    return 1;
  return fusion.sizes[fusion.getKeptEnd() - 1].getConstant().value_or(0);
}

bool peelsRuns(const Fusion &fusion, int64_t vector) {
  // In a shorter run, the edges' sectors would add a tenth to the traffic.
  constexpr int64_t kMinBytes = 2048;
  int64_t rank = fusion.getRank();
  // Where a row starts would change its bits, and move its accumulators.
  if (fusion.isBatchInvariant || fusion.across || fusion.getKeptEnd() == rank)
    return false;
  int64_t length = fusion.sizes.back().getConstant().value_or(0);
  auto liesAlike = [&](const Operand &data) {
    return !data.strides && llvm::is_sorted(data.axes);
  };
  return length % vector != 0 &&
         length * getElementBytes(fusion).first >= kMinBytes &&
         llvm::all_of(fusion.getData(), liesAlike);
}

static bool peelsRuns(const Fusion &fusion, const kernel::Schedule &schedule) {
  return schedule.layout == kernel::Layout::Rows &&
         peelsRuns(fusion, schedule.vector);
}

GPUTiling::GPUTiling(const Fusion &fusion, const kernel::Schedule &schedule)
    : Tiling(fusion, schedule,
             peelsRuns(fusion, schedule) ? std::optional(fusion.getRank() - 1)
                                         : std::nullopt),
      bundles(ceilDiv(panels, schedule.blockPanels)) {
  if (peelsRuns(fusion, schedule)) {
    setRunRows((innerSize + 1) / schedule.vector - 1);
    runEdges =
        (innerSize - runRows * schedule.vector).getConstant().value_or(0);
  } else {
    padRuns();
  }
  if (!spansBlocks())
    return;
  Index fewest = max(ceilDiv(rows, getBlockRows()), 1);
  if (schedule.kind == ScheduleKind::Cluster) {
    // Only powers of two pack into the hardware's groups of multiprocessors.
    Index wanted = max(fewest, countChunksFor(bundles)), blocks = 1;
    for (int64_t size = 2; size <= schedule.panelBlocks; size *= 2)
      blocks = select(size / 2 < wanted, size, blocks);
    cutAmong(blocks);
    chunks = blocks;
    return;
  }
  // The fewest rounds, and then the largest teams that need no more.
  overflows = schedule.maxRows < rows;
  Index rounds =
      ceilDiv(bundles, schedule.tasks / min(fewest, schedule.panelBlocks));
  teams = max(ceilDiv(bundles, rounds), 1);
  cutAmong(min(schedule.tasks / teams, schedule.panelBlocks));
  chunks = max(ceilDiv(rows, chunkRows), 1);
}

void GPUTiling::padRuns() {
  // A warp of the widest accesses takes 16 sectors, and can afford one more.
  auto [narrowest, widest] = getElementBytes(fusion);
  if (isColumns() || schedule.vector * widest >= kAccessBytes)
    return;
  sector = kSectorBytes / narrowest;
  if (fusion.isBatchInvariant) {
    // One warp covers the same sectors however its threads are turned.
    isRotated = fusion.reduces() && runAxes.empty() &&
                schedule.blockPanels == 1 && schedule.rowThreads > kWarpSize &&
                schedule.rowThreads % kWarpSize == 0 &&
                !equal(innerSize % sector, 0).is(true);
    return;
  }
  // Short runs would be mostly padding, and a lone run starts on a sector.
  isPadded =
      (0 < innerSize % sector) & (2 * sector < innerSize) & (1 < panels * runs);
  if (!hasGaps())
    return;
  Index padded = roundUp(innerSize + sector - schedule.vector, sector);
  setRunRows(select(isPadded, padded / schedule.vector, runRows));
}

void GPUTiling::setRunRows(const Index &count) {
  runRows = count;
  rows = chunkRows = runs * runRows;
  if (chunks.is(1))
    return;
  cutAmong(countChunksFor(panels));
  chunks = max(ceilDiv(rows, chunkRows), 1);
}

Index GPUTiling::getRunOffset(Position position) const {
  position.inner = 0;
  return getOffset(fusion, llvm::to_vector(llvm::seq(fusion.getRank())),
                   position);
}

Index GPUTiling::getMisalignment(const Position &position) const {
  return getRunOffset(position) % sector / schedule.vector;
}

Index GPUTiling::getHead(const Position &position) const {
  int64_t last = schedule.vector - 1;
  return last - (getRunOffset(position) + last) % schedule.vector;
}

Position GPUTiling::getEdge(const Position &start, const Index &edge) const {
  Position run = getRun(start, edge / runEdges);
  Index own = edge % runEdges;
  return run.advance(
      own + select(own < getHead(run), 0, runRows * schedule.vector), {});
}

Position GPUTiling::getPaddedRow(const Position &position,
                                 const Index &row) const {
  Position padded = getRow(position, row);
  if (runEdges)
    return padded.advance(getHead(padded), padded.lanes);
  if (!hasGaps())
    return padded;
  padded.inner = padded.inner -
                 select(isPadded, getMisalignment(padded) * schedule.vector, 0);
  padded.lanes.valid =
      padded.lanes.valid & (0 <= padded.inner) & (padded.inner < innerSize);
  return padded;
}

void GPUTiling::cutAmong(const Index &blocks) {
  chunkRows = roundUp(max(ceilDiv(rows, blocks), 1), schedule.taskRows);
}

bool GPUTiling::spansBlocks() const {
  return schedule.kind == ScheduleKind::Cluster ||
         schedule.kind == ScheduleKind::Team;
}

bool GPUTiling::mayNotFit() const {
  return schedule.kind == ScheduleKind::Team ||
         (schedule.kind == ScheduleKind::Cluster && !chunks.is(1));
}

bool GPUTiling::holdsInRegisters() const {
  if (schedule.kind == ScheduleKind::Shared || spansBlocks()) {
    // Only in a small block may a thread have all 255 registers.
    constexpr int64_t kSmallBlock = 256, kFewValues = 32;
    int64_t values = schedule.tile * schedule.vector;
    return (chunkRows <= schedule.tile * schedule.rowThreads).is(true) &&
           (getThreads() <= kSmallBlock || values <= kFewValues);
  }
  return schedule.kind == ScheduleKind::Subgroup ||
         schedule.kind == ScheduleKind::Registers;
}

int64_t GPUTiling::getHeldTiles() const {
  return getBlockRows() / (schedule.tile * schedule.rowThreads);
}

bool GPUTiling::holdsInShared() const {
  return (schedule.kind == ScheduleKind::Shared || spansBlocks()) &&
         !holdsInRegisters();
}

bool GPUTiling::mergesInLastBlock() const {
  return schedule.kind == ScheduleKind::Split && fusion.reduces() &&
         fusion.dataOutputs.empty() && schedule.blockPanels == 1;
}

/// If every block read every chunk's results, a large team with many statistics
/// would spend a good part of its traffic on them. There one block merges, and
/// the others wait a little longer to read just the outcome.
kernel::Receivers GPUTiling::getReceivers(const Reduction &reduction) const {
  using enum kernel::Receivers;
  if (schedule.kind != ScheduleKind::Team)
    return mergesInLastBlock() ? Last : All;
  constexpr int64_t kDataPerResult = 16;
  int64_t resultBytes = getBundleMerge().getStatistics() * reduction.getBytes();
  int64_t rowBytes = schedule.blockPanels * columns * fusion.getElementBytes();
  // With dynamic sizes, assume the largest team with half-full blocks.
  int64_t blockRows = chunkRows.getConstant().value_or(getBlockRows() / 2);
  bool relays =
      getMostChunks() > 2 &&
      getMostChunks() * resultBytes * kDataPerResult > blockRows * rowBytes;
  return relays ? Relayed : All;
}

int64_t GPUTiling::getMostChunks() const {
  return chunks.getConstant().value_or(spansBlocks() ? schedule.panelBlocks
                                                     : schedule.tasks);
}

Index GPUTiling::getMostChunkRows() const {
  bool isLimited = schedule.maxRows && !mayOverflow();
  return isLimited && !chunkRows.getConstant() ? getBlockRows() : chunkRows;
}

int64_t GPUTiling::getUsedThreads() const {
  return schedule.blockPanels * schedule.rowThreads * schedule.strip;
}

int64_t GPUTiling::getThreads() const {
  return llvm::divideCeilSigned(getUsedThreads(), kWarpSize) * kWarpSize;
}

/// The grid is never empty, even if the tensor is.
Index GPUTiling::getBlocks() const {
  if (fusion.across)
    return acrossWorkers;
  if (schedule.kind == ScheduleKind::Team)
    return teams * chunks;
  if (schedule.kind == ScheduleKind::Cluster)
    return max(bundles, 1) * chunks;
  return max(ceilDiv(panels * chunks, schedule.blockPanels), 1);
}

//===----------------------------------------------------------------------===//
// Merges
//===----------------------------------------------------------------------===//

ThreadMerge GPUTiling::getPanelMerge() const {
  if (span % schedule.vector == 0)
    return {schedule.rowThreads, schedule.strip, span / schedule.vector, 1};
  return {schedule.rowThreads, schedule.strip, span, schedule.vector};
}

/// Only the rows layout has bundles that need it.
ThreadMerge GPUTiling::getBundleMerge() const {
  if (schedule.blockPanels == 1)
    return getPanelMerge();
  return {1, getUsedThreads(), schedule.rowThreads, 1};
}

ThreadMerge GPUTiling::getGroupMerge() const {
  if (!isColumns())
    return {getThreads(), 1, 1, 1};
  ThreadMerge panel = getPanelMerge();
  return {1, panel.columns, panel.span * getGroupSize(fusion), panel.lanes};
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

Index GPUTiling::getHeldElements() const {
  Index threadRows = ceilDiv(chunkRows, schedule.rowThreads);
  return select(overflows, getHeldTiles() * schedule.tile, threadRows) *
         (getUsedThreads() * schedule.vector);
}

Index GPUTiling::getHeldBytes(const Operand &operand) const {
  return roundUp(getHeldElements() * operand.getElementBytes(), kAccessBytes);
}

Index GPUTiling::getAccumulators() const {
  Index points = max(product(fusion.getSizes(fusion.getReducedAxes())), 1);
  return roundUp(points,
                 schedule.tile * schedule.rowThreads * schedule.vector) *
         schedule.blockPanels;
}

Index GPUTiling::getAccumulatorBytes(Type type) const {
  return roundUp(getAccumulators() * (type.getIntOrFloatBitWidth() / 8),
                 kAccessBytes);
}

Index GPUTiling::getHeldBytes() const {
  Index bytes = 0;
  if (fusion.across)
    for (Type type : fusion.across->reduction.types)
      bytes = bytes + getAccumulatorBytes(type);
  if (holdsInShared())
    for (const Operand &held : fusion.getHeldInputs())
      bytes = bytes + getHeldBytes(held);
  return bytes;
}

int64_t GPUTiling::getMostSharedBytes() const {
  int64_t rowBytes = 0;
  if (fusion.across)
    rowBytes += fusion.across->reduction.getBytes();
  if (holdsInShared())
    for (const Operand &held : fusion.getHeldInputs())
      rowBytes += held.getElementBytes();
  rowBytes *= schedule.blockPanels * columns;
  return getMergeBytes() + getHeldBytes().getConstant().value_or(
                               getBlockRows() * rowBytes +
                               kAccessBytes * std::ssize(fusion.inputs));
}

int64_t GPUTiling::getMergeBytes() const {
  // A split panel has kernels for each phase.
  int64_t bytes = 0;
  for (const Phase &phase : fusion.phases)
    bytes = schedule.kind == ScheduleKind::Split
                ? std::max(bytes, getMergeBytes(phase))
                : bytes + getMergeBytes(phase);
  return bytes;
}

int64_t GPUTiling::getMergeBytes(const Phase &phase) const {
  const Reduction &reduction = phase.reduction;
  bool masked = countsPerLane(phase);
  int64_t bytes = 0;
  if (isRotated)
    bytes += schedule.rowThreads * reduction.getBytes() +
             std::ssize(reduction.types) * kAccessBytes;
  if (!getPanelMerge().fitsSubgroup())
    bytes += getBundleMerge().getSharedBytes(reduction, masked);
  int64_t tableBytes = getBundleMerge().getStatistics() * reduction.getBytes() +
                       std::ssize(reduction.types) * kAccessBytes;
  if (fusion.group && schedule.kind != ScheduleKind::Split)
    bytes += tableBytes +
             getGroupMerge().getSharedBytes(fusion.group->reduction, masked);
  if (spansBlocks() || mergesInLastBlock()) {
    // A block's own results, and those of all chunks.
    bytes += 2 * tableBytes;
    // In a cluster it also receives each block's.
    if (schedule.kind == ScheduleKind::Cluster)
      bytes += getMostChunks() * tableBytes;
    ThreadMerge merge = getBlockMerge(
        getThreads(), getBundleMerge().getStatistics(), getMostChunks());
    if (merge.rows > 1)
      bytes += merge.getSharedBytes(reduction, masked);
  }
  return bytes;
}

} // namespace mlir::norm::codegen
