//===- Loops.h - The loops of a CPU task ------------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_LOOPS_H
#define NORM_CODEGEN_CPU_LOOPS_H

#include "Codegen/Emit/Tiles.h"

namespace mlir::norm::codegen {

/// Less than this is not worth waking a thread for.
inline constexpr int64_t kTaskBytes = int64_t{64} << 10;
/// The widest strip. Each column has a few values on the stack.
inline constexpr int64_t kMaxColumns = 2048;

inline constexpr int64_t kLineBytes = 64;
/// What a core's own caches are sure to hold beside other work.
inline constexpr int64_t kNearBytes = int64_t{128} << 10;

/// In the rows layout, its runs are as long as the operands allow. Those are
/// the reduction's, or all.
Tiling getReduceTiling(const Fusion &fusion, const kernel::Schedule &schedule);
Tiling getWholeTiling(const Fusion &fusion, const kernel::Schedule &schedule);

/// What is read for each point of the fusion's space.
int64_t getInputBytes(const Fusion &fusion);

/// Whether the outputs' vectors all start at multiples of `kAlignment` bytes.
Predicate canStream(const Tiling &tiling);

/// The widest that a strip can be.
int64_t getMostColumns(const kernel::Schedule &schedule);

/// The statistics of a group, if that is a static number and they are adjacent
/// columns; otherwise 0.
int64_t getGroupColumns(const Fusion &fusion);

/// Whether no group of statistics is cut between two strips.
bool holdsWholeGroups(const Tiling &tiling);

/// The stash that the tasks of a tiling share, with its array if it needs one.
std::optional<Stash> makeStash(KernelBuilder &b, const Tiling &tiling);

/// The statistic of a segment, or of a panel in the rows layout.
inline Position getStatistic(const Position &along) {
  return {along.coordinates};
}

/// Covers `count` elements with whole vectors, and then one partial vector.
Values forEachVector(KernelBuilder &b, const Index &count, int64_t width,
                     ValueRange state,
                     function_ref<Values(Index, Lanes, ValueRange)> body);
void forEachVector(KernelBuilder &b, const Index &count, int64_t width,
                   function_ref<void(Index, Lanes)> body);

/// Emits loops over one chunk of one panel.
class Loops {
public:
  using RunBody = function_ref<Values(const Position &, Index, ValueRange)>;
  using RowsBody = function_ref<Values(ArrayRef<Position>, ValueRange)>;
  /// These are also given their first column in the panel.
  using PointBody = function_ref<void(const Position &, Index)>;
  using TileBody = function_ref<void(ArrayRef<Position>, Index)>;

  static constexpr int64_t kStreams = 4;

  Loops(KernelBuilder &b, const Tiling &tiling, const Index &panel,
        const Index &chunk);

  /// The same chunk, `distance` panels on along the last axis that numbers
  /// them.
  Loops getNeighbour(const Index &distance) const;

  /// In the rows layout, visits the chunk's part of each run, with its size.
  Values forEachRun(ValueRange state, RunBody body) const;
  /// The same for the runs from `begin` up to `end` of a panel that is not cut.
  Values forEachRun(const Index &begin, const Index &end, ValueRange state,
                    RunBody body) const;
  /// Visits the tiles of `size` contiguous elements. A ragged end is covered by
  /// a vector that overlaps the one before it, in the same tile.
  Values walkRun(const Position &first, const Index &size, int64_t tile,
                 ValueRange state, RowsBody body) const;
  /// The chunk's elements in the rows layout, as numbered in its panel.
  std::pair<Index, Index> getElements() const;

  /// In the columns layout, a tile takes its rows from distant parts of the
  /// chunk, since a core reads several streams faster than one. This moves
  /// `position` to row number `index` in that order.
  Position getSpreadRow(const Position &position, const Index &index) const;
  /// Visits the tiles of `count` rows from `first` on, in that order. `first`
  /// is a multiple of `kStreams`.
  void walkColumns(const Index &first, const Index &count, TileBody body) const;
  /// Visits all of the chunk in the order of memory. A tile is adjacent
  /// vectors.
  void walkColumnsInOrder(TileBody body) const;
  std::pair<Index, Index> getRows() const { return tiling.getChunkRows(chunk); }

  /// A *segment* is the adjacent columns of one statistic, or of one group of
  /// statistics. Returns their number, or 0 if the panel has no segments.
  Index getSegmentSize() const;
  /// Visits each segment, at a position whose lanes run along it.
  void forEachSegment(PointBody body) const;
  /// Visits the columns, a vector at a time.
  void forEachColumnVector(PointBody body) const;

  /// For the loops over the data, which may hold lanes in another order.
  TileEmitter getTiles() const;
  /// Brings an array of `allocateColumns` into that order, or back.
  void reorderForTiles(Value array) const;
  void reorderFromTiles(Value array) const;

  /// An array on the stack with an element for each column, and room for a
  /// vector that starts at the last.
  Value allocateColumns(Type element) const;

  KernelBuilder &b;
  const Tiling &tiling;
  Position start;
  const Index chunk;
  Accumulator accumulator;
  std::optional<Stash> stash;

private:
  bool splitsPairs() const;
  void reorder(Value array,
               function_ref<Value(KernelBuilder &, Value)> shuffle) const;
  /// These ask for the data that will be read a little after a tile, which
  /// hardware prefetchers fetch too late or not at all.
  void prefetchAfter(ArrayRef<Position> rows) const;
  Position getRowAhead(const Index &row) const;
  void prefetchLines(const Position &first, int64_t vectors) const;
  Index getColumnCount() const;

  const Index panel;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_LOOPS_H
