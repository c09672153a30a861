//===- IndexingMaps.cpp - The elements that a linalg op reaches -----------===//

#include "Codegen/Emit/IndexingMaps.h"

#include "mlir/Analysis/FlatLinearValueConstraints.h"
#include "mlir/IR/IntegerSet.h"

namespace mlir::norm::codegen {

/// Whether there are two points of the loops at which all of `zeros` are zero
/// and `positive` is positive. The second point's dimensions follow the
/// first's.
static bool findPoints(linalg::LinalgOp op, ArrayRef<AffineExpr> zeros,
                       AffineExpr positive) {
  SmallVector<int64_t> sizes = op.getStaticLoopRanges();
  SmallVector<AffineExpr> constraints(zeros);
  constraints.push_back(positive - 1);
  for (unsigned dim : llvm::seq<unsigned>(2 * sizes.size())) {
    AffineExpr index = getAffineDimExpr(dim, op.getContext());
    constraints.push_back(index);
    if (int64_t size = sizes[dim % sizes.size()]; ShapedType::isStatic(size))
      constraints.push_back(size - 1 - index);
  }
  SmallVector<bool> isEquality(zeros.size(), true);
  isEquality.resize(constraints.size(), false);
  return !FlatLinearValueConstraints(
              IntegerSet::get(2 * sizes.size(), 0, constraints, isEquality))
              .isIntegerEmpty();
}

bool staysBelow(linalg::LinalgOp op, AffineExpr index, int64_t size) {
  return !findPoints(op, {}, -index) && !findPoints(op, {}, index - size + 1);
}

bool writesApart(linalg::LinalgOp op, unsigned loop) {
  unsigned loops = op.getNumLoops();
  auto getDistance = [&](AffineExpr index) {
    return index.shiftDims(loops, loops) - index;
  };
  AffineExpr dim = getAffineDimExpr(loop, op.getContext());
  return llvm::all_of(op.getDpsInitsMutable(), [&](OpOperand &init) {
    ArrayRef<AffineExpr> indices =
        op.getMatchingIndexingMap(&init).getResults();
    return llvm::is_contained(indices, dim) ||
           !findPoints(op, llvm::map_to_vector(indices, getDistance),
                       getDistance(dim));
  });
}

} // namespace mlir::norm::codegen
