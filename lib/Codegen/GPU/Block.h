//===- Block.h - How blocks and threads cover the panels --------*- C++ -*-===//
//
// Each panel has a grid of `row_threads` by `strip` threads, in row-major
// order. A thread keeps its column and takes every `row_threads`th row, so
// neighbouring threads touch neighbouring vectors.
//
// A block has such a grid for each of `block_panels` panels, which make a
// *bundle*. The blocks of a cluster or a team take one chunk each of a bundle.
//
// A long run that vectors do not divide is *peeled*: its rows are as many
// aligned vectors as fit wherever it starts, and the few elements before and
// after them, its *edges*, are taken one by one.
//
// Where accesses are narrow and runs start anywhere in a sector, a run is
// *padded* with missing rows out to whole sectors. No two warps then share one.
// Padding changes the order of a run's values, so a batch-invariant fusion
// *rotates* its threads instead: they trade rows, and trade results back.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_BLOCK_H
#define NORM_CODEGEN_GPU_BLOCK_H

#include "Codegen/Emit/Tiling.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

/// The widest access that a thread can make.
inline constexpr int64_t kAccessBytes = 16;
/// The most threads that can each have more than 128 registers.
inline constexpr int64_t kHeavyThreads = 384;

/// A merge among threads, as in ScopeAttr, of vectors of `lanes` lanes.
struct ThreadMerge {
  int64_t rows, columns, span, lanes;

  /// Whether shuffles alone can do it.
  bool fitsSubgroup() const;
  /// If each warp has one statistic, the warps that share it. Otherwise 0.
  int64_t getStatisticWarps() const;
  /// Through shared memory, warps that hold whole rows merge them first.
  bool shufflesFirst() const;
  /// The rows that are then left.
  int64_t getSharedRows() const;
  /// The threads' slots from one of those rows to the next.
  int64_t getSharedPitch() const;
  int64_t getStatistics() const { return columns * lanes / span; }
  /// Moments have a count per thread, unless they are `masked`.
  int64_t getSharedBytes(const Reduction &reduction, bool masked) const;
};

/// How a block of `threads` merges the results of at most `blocks` blocks, with
/// a column of threads for each statistic.
ThreadMerge getBlockMerge(int64_t threads, int64_t statistics, int64_t blocks);

/// The least and the most bytes in an element of the data.
std::pair<int64_t, int64_t> getElementBytes(const Fusion &fusion);

/// The statistics of a group: 1 without group sums, and 0 if it is dynamic.
int64_t getGroupSize(const Fusion &fusion);

/// Whether the rows layout would peel the runs for vectors of that many lanes.
bool peelsRuns(const Fusion &fusion, int64_t vector);

class GPUTiling : public Tiling {
public:
  GPUTiling(const Fusion &fusion, const kernel::Schedule &schedule);

  /// As in Tiling, but a row that is padding has no valid lanes.
  Position getPaddedRow(const Position &position, const Index &row) const;
  /// Whether the runs can be taken in the schedule's vectors.
  Predicate allowsVectors() const {
    return runEdges ? true : hasWholeVectors();
  }
  /// Moves a panel's start to its edge number `edge`.
  Position getEdge(const Position &start, const Index &edge) const;
  bool rotates() const { return isRotated; }
  /// How many rows into a sector the run at `position` starts.
  Index getMisalignment(const Position &position) const;
  /// Whether missing rows may come before others.
  bool hasGaps() const { return !isPadded.is(false); }
  /// Whether each lane of moments has a count of its own.
  bool countsPerLane(const Phase &phase) const {
    return phase.mask || hasGaps();
  }

  /// Whether the blocks of a bundle run together, and each holds its chunk.
  bool spansBlocks() const;
  /// Whether there is a block for each multiprocessor, which takes chunk after
  /// chunk.
  bool takesTurns() const {
    return fusion.across || schedule.kind == kernel::ScheduleKind::Team;
  }
  /// Whether blocks must run together, for which MIG, MPS or a green context
  /// may leave less room than the chip has.
  bool mayNotFit() const;
  /// Whether the data waits in shared memory between reducing and applying.
  bool holdsInShared() const;
  bool holdsInRegisters() const;
  /// Whether a team's chunk may be more than a block can hold.
  bool mayOverflow() const { return !overflows.is(false); }
  /// The tiles that a thread then holds.
  int64_t getHeldTiles() const;
  /// Whether the last block of a split bundle merges its chunks, since nothing
  /// is left to apply.
  bool mergesInLastBlock() const;
  /// Which of a bundle's blocks merge its chunks.
  kernel::Receivers getReceivers(const Reduction &reduction) const;
  /// The most chunks that a panel can have.
  int64_t getMostChunks() const;
  /// The most rows that a chunk can have, which may be unknown.
  Index getMostChunkRows() const;

  /// Those that have work, and those with the rest of the last warp.
  int64_t getUsedThreads() const;
  int64_t getThreads() const;
  Index getBlocks() const;
  /// Whether the block is so large that a thread has at most 128 registers.
  bool isShortOfRegisters() const { return getThreads() > kHeavyThreads; }

  /// The merge that ends a panel's reduction. A thread whose lanes all share a
  /// statistic has already merged them.
  ThreadMerge getPanelMerge() const;
  /// The same as one grid over the whole bundle.
  ThreadMerge getBundleMerge() const;
  /// Of each group's statistics.
  ThreadMerge getGroupMerge() const;

  /// The elements of each held operand in shared memory.
  Index getHeldElements() const;
  Index getHeldBytes(const Operand &operand) const;
  /// The accumulators of each value that is reduced across the panels. A
  /// panel's are padded to whole tiles.
  Index getAccumulators() const;
  Index getAccumulatorBytes(Type type) const;
  /// All the dynamic shared memory: the accumulators, then the held operands.
  Index getHeldBytes() const;
  /// All the static shared memory.
  int64_t getMergeBytes() const;
  /// The two together, at the largest sizes that the schedule allows.
  int64_t getMostSharedBytes() const;

  Index bundles;
  /// Of each run; 0 unless they are peeled.
  int64_t runEdges = 0;
  /// The bundles that are worked on at once, if that is the schedule's choice.
  Index teams = 1;
  Predicate overflows = false;

private:
  int64_t getMergeBytes(const Phase &phase) const;
  int64_t getBlockRows() const {
    return schedule.maxRows / schedule.panelBlocks;
  }
  Index getRunOffset(Position position) const;
  /// The edges in front of the run at `position`.
  Index getHead(const Position &position) const;
  void setRunRows(const Index &count);
  void padRuns();
  void cutAmong(const Index &blocks);

  /// The elements of the narrowest data in a sector.
  int64_t sector = 1;
  Predicate isPadded = false;
  bool isRotated = false;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_BLOCK_H
