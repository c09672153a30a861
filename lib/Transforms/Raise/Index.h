//===- Index.h - Indices that survive reshapes ------------------*- C++ -*-===//
//
// A place along an axis is written as a number in mixed radix, whose digits are
// variables. A reshape only regroups the digits, splitting one where it must,
// so two reads of a tensor can be compared whatever views they went through.
// An axis of size 1 has no digits.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_TRANSFORMS_RAISE_INDEX_H
#define NORM_TRANSFORMS_RAISE_INDEX_H

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"
#include "mlir/Dialect/Utils/ReshapeOpsUtils.h"
#include "mlir/IR/Builders.h"

#include <deque>
#include <optional>

namespace mlir::norm::symbolic {

/// A constant times sizes that only the running program knows.
struct Size {
  /// A tensor and one of its axes, or an integer and -1.
  using Unknown = std::pair<Value, int64_t>;

  int64_t factor = 1;
  SmallVector<Unknown, 2> unknowns = {};

  /// These follow a size back to where it came from.
  static Size of(Value tensor, int64_t axis);
  static Size of(OpFoldResult integer);

  bool isStatic() const { return unknowns.empty(); }
  bool isOne() const { return isStatic() && factor == 1; }
  bool operator==(const Size &other) const;
  Size operator*(const Size &other) const;
  /// Nothing, unless the division is known to be exact.
  std::optional<Size> divide(const Size &divisor) const;
};

struct Digit;
/// From the most significant to the least.
using Digits = SmallVector<Digit *, 4>;
/// The digits of each axis of a tensor, or of each loop of a nest.
using Index = SmallVector<Digits, 4>;

struct Digit {
  Size size;
  /// What a reshape has split this digit into, if anything.
  Digits parts = {};
};

/// Replaces the digits that were split by their parts. Only such lists can be
/// compared, and the functions below that take `Digits` expect them.
Digits flatten(ArrayRef<Digit *> digits);
Digits flatten(const Index &index);
Index flattenAxes(const Index &index);

Size getSize(ArrayRef<Digit *> digits);
/// Whether both hold the same digits, each of them once, in any order.
bool isPermutation(ArrayRef<Digit *> lhs, ArrayRef<Digit *> rhs);
/// Those of `digits` that are, or are not, among `others`.
Digits intersect(ArrayRef<Digit *> digits, ArrayRef<Digit *> others);
Digits subtract(ArrayRef<Digit *> digits, ArrayRef<Digit *> others);

/// Owns digits, and carries indices through ops.
class IndexSpace {
public:
  /// A new digit that runs along a whole axis, or none for a size of 1.
  Digits createAxis(const Size &size);
  Index createIndex(Value tensor);
  Index createLoops(linalg::LinalgOp op);

  /// The loops of `op` as it computes `result` at `index`. Those that it
  /// reduces get new digits, which are appended to `reduced`.
  std::optional<Index> bindLoops(linalg::LinalgOp op, unsigned result,
                                 const Index &index, Digits &reduced);

  /// The same place in `to`, if `from` and `to` are the operand and the result
  /// of a reshape or a `tensor.cast`, in either order.
  std::optional<Index> reshape(Operation *op, const Index &from, Value to);

  /// Deals `digits` out to the given axes of `tensor`.
  std::optional<Index> deal(ArrayRef<Digit *> digits, Value tensor,
                            ArrayRef<int64_t> axes);

private:
  std::deque<Digit> digits;
};

Size getLoopSize(linalg::LinalgOp op, unsigned loop);

/// Whether `IndexSpace::reshape` applies to `op`, which may be null.
bool isReshape(Operation *op);

/// Where `operand` is accessed at `loops`. Nothing if its map does arithmetic.
std::optional<Index> getOperandIndex(linalg::LinalgOp op, OpOperand &operand,
                                     const Index &loops);

RankedTensorType getType(Type elementType, const Index &index);

/// Whether `buildView` can turn `from` into `to`.
bool canView(const Index &from, const Index &to);

/// Reshapes and transposes `tensor`, so that its element at `from` is at `to`.
Value buildView(ImplicitLocOpBuilder &b, Value tensor, const Index &from,
                const Index &to);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_INDEX_H
