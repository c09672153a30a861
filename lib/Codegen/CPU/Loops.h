//===- Loops.h - The loops of a CPU task ------------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_LOOPS_H
#define NORM_CODEGEN_CPU_LOOPS_H

#include "Common/Tiles.h"

namespace mlir::norm::codegen {

/// The widest strip. Each column has a few values on the stack.
inline constexpr int64_t kMaxColumns = 2048;

/// The tilings for the loops that reduce and for those that apply. In the rows
/// layout their runs are as long as the operands that they touch allow.
Tiling getReduceTiling(const Fusion &fusion, const kernel::Schedule &schedule);
Tiling getApplyTiling(const Fusion &fusion, const kernel::Schedule &schedule);

/// The statistics of a group, if that is a static number and they are adjacent
/// columns; otherwise 0.
int64_t getGroupColumns(const Fusion &fusion);

/// Whether no group of statistics is cut between two strips.
bool holdsWholeGroups(const Tiling &tiling);

/// An array in the frame of the function at `b`, aligned to a cache line.
Value allocateOnStack(KernelBuilder &b, Type element, int64_t size);

/// Covers `count` elements with whole vectors, and then one partial vector.
Values forEachVector(KernelBuilder &b, const Index &count, int64_t width,
                     ValueRange state,
                     function_ref<Values(Index, Lanes, ValueRange)> body);
void forEachVector(KernelBuilder &b, const Index &count, int64_t width,
                   function_ref<void(Index, Lanes)> body);

/// Emits loops over one chunk of one panel.
class Loops {
public:
  using RowsBody = function_ref<Values(ArrayRef<Position>, ValueRange)>;
  /// These are also given their first column in the panel.
  using ColumnsBody = function_ref<void(ArrayRef<Position>, Index)>;
  using PointBody = function_ref<void(const Position &, Index)>;

  Loops(KernelBuilder &b, const Tiling &tiling, const Index &panel,
        const Index &chunk);

  /// Visits the tiles of the rows layout, or those of the columns layout.
  Values walkRows(int64_t tile, ValueRange state, RowsBody body) const;
  void walkColumns(int64_t tile, ColumnsBody body) const;

  /// A *segment* is the adjacent columns of one statistic, or of one group of
  /// statistics. Returns their number, or 0 if the panel has no segments.
  int64_t getSegmentSize() const;
  /// Visits each segment, at a position whose lanes run along it.
  void forEachSegment(PointBody body) const;
  /// Visits the columns, a vector at a time.
  void forEachColumnVector(PointBody body) const;

  KernelBuilder &b;
  const Tiling &tiling;
  const Position start;

private:
  Index getColumnCount() const;

  Index chunk;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_LOOPS_H
