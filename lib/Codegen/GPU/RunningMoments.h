//===- RunningMoments.h - A thread's moments, from one pass -----*- C++ -*-===//
//
// A thread sums the deviations from a center, and their squares. The first
// center is the mean of its first row, and after every few rows it moves to the
// mean of all so far. A center thus always stands for an eighth of the values
// that are summed about it, which bounds what can cancel.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_RUNNINGMOMENTS_H
#define NORM_CODEGEN_GPU_RUNNINGMOMENTS_H

#include "Codegen/Emit/Tiles.h"

namespace mlir::norm::codegen {

/// Like a Chain, but of tiles whose lanes share a count.
class RunningMoments {
public:
  /// `lanes` is 1 if those of a row have one statistic. A thread adds at most
  /// `longest` tiles.
  RunningMoments(KernelBuilder &b, TileEmitter &emitter, Type element,
                 int64_t lanes, const Index &longest);

  Values getEmpty() const;
  /// The rows of `matrix` that exist come first.
  Values add(ValueRange state, const Predicate &isFirst, Value matrix,
             ArrayRef<Position> rows) const;
  Partial finish(ValueRange state) const;

private:
  Value getConstant(double value) const;
  Value getFirstCenter(Value row, const Lanes &lanes) const;
  void addRows(Values &state, ArrayRef<Value> values,
               ArrayRef<Position> rows) const;

  KernelBuilder &b;
  TileEmitter &emitter;
  VectorType type;
  bool isCompensated;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_RUNNINGMOMENTS_H
