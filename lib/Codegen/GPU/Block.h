//===- Block.h - How a block's threads cover its panels ---------*- C++ -*-===//
//
// Each panel has a grid of `row_threads` by `strip` threads, in row-major
// order. A thread keeps its column and takes every `row_threads`th row, so
// neighbouring threads touch neighbouring vectors.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_BLOCK_H
#define NORM_CODEGEN_GPU_BLOCK_H

#include "Common/Tiling.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

/// The widest access that a thread can make.
inline constexpr int64_t kAccessBytes = 16;

/// A merge among threads, as in ScopeAttr, of vectors of `lanes` lanes.
struct ThreadMerge {
  int64_t rows, columns, span, lanes;

  /// The merge that ends a panel's reduction. A thread whose lanes all share a
  /// statistic has already merged them.
  static ThreadMerge get(const Tiling &tiling);

  /// Whether shuffles alone can do it.
  bool fitsSubgroup() const;
  /// Through shared memory, warps that hold whole rows merge them first.
  bool shufflesFirst() const;
  /// The rows that are then left.
  int64_t getSharedRows() const;
  int64_t getStatistics() const { return columns * lanes / span; }
  /// Moments have a count per thread, unless they are `masked`.
  int64_t getSharedBytes(const Reduction &reduction, bool masked) const;
};

int64_t getBlockThreads(const kernel::Schedule &schedule);

/// The shared memory that holds `operand`'s part of a panel of `rows` rows.
Index getHeldBytes(const Tiling &tiling, const Operand &operand,
                   const Index &rows);

/// The shared memory that merges the panel's partial results.
int64_t getMergeBytes(const Tiling &tiling);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_BLOCK_H
