//===- Space.h - A fusion's axes, through reshapes --------------*- C++ -*-===//

#ifndef NORM_CODEGEN_FUSION_SPACE_H
#define NORM_CODEGEN_FUSION_SPACE_H

#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"
#include "mlir/IR/Builders.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::norm::codegen {

/// Looks through reshapes and casts, which leave the elements where they are.
Value stripViews(Value tensor);
bool isView(Operation *op);

/// A size that does not keep alive the elementwise ops that compute `tensor`.
OpFoldResult getSize(OpBuilder &b, Location loc, Value tensor, int64_t dim);
Value multiply(OpBuilder &b, Location loc, ArrayRef<OpFoldResult> factors);

/// Axes of a space, outermost first.
using Axes = SmallVector<int64_t, 4>;
/// The axes behind each dimension of a tensor, or each loop of an op. There are
/// several where a reshape has merged them, and none for a size of 1.
using Shape = SmallVector<Axes>;

Axes flatten(ArrayRef<Axes> shape);
Shape pick(ArrayRef<Axes> shape, ArrayRef<int64_t> dims);
Shape collapse(ArrayRef<Axes> shape, ArrayRef<ReassociationIndices> groups);
/// The shape of an operand, given the shape of its op's loops.
Shape project(AffineMap map, ArrayRef<Axes> loops);

/// An iteration space, and how the tensors that are known lie in it.
struct Space {
  /// Takes the axes of `tensor`, which is then accessed contiguously.
  Shape adopt(OpBuilder &b, Location loc, Value tensor);

  /// Of a known tensor, or of a view of one.
  std::optional<Shape> getShape(Value tensor) const;
  /// Deals each dimension's axes out to its group of dimensions of `into`.
  /// Fails if that would cut an axis in two.
  std::optional<Shape> expand(const Shape &shape, ShapedType into,
                              ArrayRef<ReassociationIndices> groups) const;
  llvm::SmallBitVector toSet(const Axes &axes) const;
  /// The product of their sizes.
  Value getVolume(OpBuilder &b, Location loc, const Axes &axes) const;

  SmallVector<OpFoldResult> sizes;
  DenseMap<Value, Shape> shapes;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_FUSION_SPACE_H
