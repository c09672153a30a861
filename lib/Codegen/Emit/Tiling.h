//===- Tiling.h - A fusion's space as panels of rows ------------*- C++ -*-===//
//
// A *panel* is a set of statistics with all their data. It is a stack of
// *rows*, each `strip` vectors wide, and may be cut into *chunks* of rows.
//
// Vectors run along the trailing axes of the space, the *inner* axes. In the
// rows layout those are reduced: a panel is one statistic and a row is one
// vector. In the columns layout they start at the last kept axis: a panel is a
// strip of their columns, and each `span` adjacent columns share a statistic.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_EMIT_TILING_H
#define NORM_CODEGEN_EMIT_TILING_H

#include "Codegen/Emit/Fusion.h"

namespace mlir::norm::codegen {

/// Which lanes of a vector count.
struct Lanes {
  int64_t width = 1;
  /// If false, none do.
  Predicate valid = true;
  /// If set, no more than this many do.
  std::optional<Index> count = std::nullopt;
  /// This many at the start repeat the end of another vector. They are accessed
  /// again, but not reduced.
  Index repeated = 0;
};

/// Consecutive points of a fusion's space, one per lane.
struct Position {
  /// One per axis; 0 for the axes that the lanes run along.
  SmallVector<Index> coordinates;
  /// The lanes run along these axes, flattened, starting at `inner`.
  int64_t innerBegin = 0, innerEnd = 0;
  Index inner = 0;
  Lanes lanes = {};

  /// Sets the coordinates of `axes` to point number `linear` of them.
  void assign(const Fusion &fusion, ArrayRef<int64_t> axes,
              const Index &linear);
  /// A vector `offset` points further on.
  Position advance(const Index &offset, const Lanes &newLanes) const;
  /// Spells out the first lane's coordinates, as a position of one lane.
  Position getFirstLane(const Fusion &fusion) const;
};

/// Point number `linear` of `axes`, as a position of one lane.
Position getPoint(const Fusion &fusion, ArrayRef<int64_t> axes,
                  const Index &linear);

/// How the elements of an operand lie along some trailing axes of a position.
enum class Stride : uint8_t { Unit, Zero, Other };
Stride getStride(const Operand &operand, int64_t innerBegin, int64_t innerEnd);

/// The index of the first lane among the points of `axes`, or in the buffer of
/// `operand`. Their stride is Unit or Zero.
Index getOffset(const Fusion &fusion, ArrayRef<int64_t> axes,
                const Position &position);
Index getOffset(const Fusion &fusion, const Operand &operand,
                const Position &position);

/// Whether the workers of its panels could also reduce across them.
bool canReduceAcross(const Fusion &fusion);

class Tiling {
public:
  /// In the rows layout, vectors run along the axes from `firstInner` on. By
  /// default those are the fewest that hold a whole number of vectors.
  Tiling(const Fusion &fusion, const kernel::Schedule &schedule,
         std::optional<int64_t> firstInner = std::nullopt);

  /// Says what is wrong if `schedule` cannot tile `fusion` at any size.
  static std::optional<std::string> check(const Fusion &fusion,
                                          const kernel::Schedule &schedule);
  /// Whether the sizes are within the schedule's limits.
  Predicate isWithinLimits() const;
  Predicate hasWholeVectors() const;

  bool isColumns() const { return schedule.layout == kernel::Layout::Columns; }
  /// The chunks that each of so many panels needs to make the schedule's tasks.
  Index countChunksFor(const Index &count) const;
  /// The first vector of the first row of `panel`.
  Position getPanelStart(const Index &panel) const;
  /// Moves a position in a panel's first run to run number `run`.
  Position getRun(Position position, const Index &run) const;
  /// Moves a position in a panel's first row to row number `row`.
  Position getRow(const Position &position, const Index &row) const;
  /// The first row of a chunk, and the end of its rows.
  std::pair<Index, Index> getChunkRows(const Index &chunk) const;
  bool variesByRow(const Operand &input) const;
  /// The values that `roots` need and that are the same in every row, and also
  /// along `axis` if that is given.
  Values getInvariants(ArrayRef<Value> roots, int64_t axis = -1) const;

  const Fusion &fusion;
  const kernel::Schedule schedule;
  int64_t innerBegin;
  Index innerSize;
  /// The columns of a panel, and those that share a statistic; 0 if that is a
  /// dynamic number.
  int64_t columns, span;
  /// From one strip to the next. That is `columns`, except with `max_span`.
  Index pitch;
  /// The axes before the inner ones. A *run* is a point of the reduced ones.
  SmallVector<int64_t> panelAxes, runAxes;
  Index strips = 1, panels;
  Index runs, runRows = 1, rows;
  Index chunks = 1, chunkRows;
  /// With `across_tasks`, the workers and the most turns that one takes. A turn
  /// is `block_panels` panels.
  Index acrossWorkers = 1, acrossTurns = 1;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_TILING_H
