//===- ReduceColumns.h - Reducing a chunk of the columns layout -*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_REDUCECOLUMNS_H
#define NORM_CODEGEN_CPU_REDUCECOLUMNS_H

#include "Codegen/CPU/Invariants.h"

namespace mlir::norm::codegen {

/// A chain for each column of a panel, which waits on the stack. Where lanes
/// share a count, callers give it as the `rows` that were added before.
class ColumnChains {
public:
  ColumnChains(const Loops &loops, const Chain &chain);

  void store(ValueRange state, const Index &column) const;
  void add(const Partial &next, const Index &column,
           const Index &rows = 0) const;
  Partial get(const Index &column, const Index &rows = 0) const {
    return chain.finish(load(column, rows));
  }
  void reorderFromTiles() const;

  const Chain chain;

private:
  Values load(const Index &column, const Index &rows) const;

  const Loops &loops;
  /// One for each vector of the state, and null for each scalar.
  Values arrays;
};

/// Reduces each column of a chunk alone, and keeps the results on the stack.
class ReducedColumns {
public:
  /// `invariants` are those of the phase, and are finished.
  ReducedColumns(const Loops &loops, const Phase &phase,
                 const Invariants &invariants);

  /// The vector of columns from `column` on.
  Partial get(const Index &column) const;
  /// Merges the segment that starts at `column`, to one lane.
  Partial mergeSegment(const Index &column) const;
  /// Merges what `getTerms` gives for each vector of a segment, at its offset.
  Partial mergeSegment(const Reduction &reduction,
                       function_ref<Partial(Index, Lanes)> getTerms) const;

  const Phase &phase;

private:
  void startTotals(const Invariants &invariants) const;
  void addBand(const Invariants &invariants, const Index &first,
               const Index &rows) const;

  const Loops &loops;
  ColumnChains totals;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_REDUCECOLUMNS_H
