//===- LinalgBuilders.h - Formulas as linalg.generic ops --------*- C++ -*-===//
//
// These builders carry the indexing maps, so that a lowering states only which
// loops each operand runs along and what happens to the scalars.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_DIALECT_NORM_UTILS_LINALGBUILDERS_H
#define NORM_DIALECT_NORM_UTILS_LINALGBUILDERS_H

#include "mlir/IR/Builders.h"

namespace mlir::norm {

/// A tensor in a loop nest: its axis `i` runs along `loops[i]`. It may also be
/// a scalar, or null for an operand that is absent.
struct LoopOperand {
  LoopOperand(Value tensor, ArrayRef<int64_t> loops);
  /// Runs along the outermost loops, in order.
  LoopOperand(Value tensor);
  LoopOperand(TypedValue<RankedTensorType> tensor)
      : LoopOperand(Value(tensor)) {}

  Value tensor;
  SmallVector<int64_t> loops;
};

/// Computes one scalar from one element of each operand.
using ScalarBody = function_ref<Value(ImplicitLocOpBuilder &, ValueRange)>;

/// A `tensor.empty` with the sizes of the given `axes` of `tensor`.
Value buildEmpty(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<int64_t> axes,
                 Type elementType);

/// Builds a `linalg.generic` that writes `init`. The loops that `init` leaves
/// out are reductions. `body` receives the inputs' elements, null for an absent
/// one, and then that of `init`.
Value buildGeneric(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                   const LoopOperand &init, ScalarBody body);

/// Maps the inputs to a new tensor that runs along all their loops, in order.
/// Each size is that of the first input to have it. `body` is as in
/// `buildGeneric`, and must not read its last argument.
Value buildElementwise(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                       Type elementType, ScalarBody body);

/// Reduces `axes` of the first input, starting from `identity`. `body` receives
/// the inputs' elements and then the accumulator.
Value buildReduction(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                     ArrayRef<int64_t> axes, TypedAttr identity,
                     ScalarBody body);

/// Converts each element of `tensor` to `type`, as `buildConvert` does.
Value buildCast(ImplicitLocOpBuilder &b, Value tensor, Type type);

/// A scalar constant of a float or integer `type`.
Value buildConstant(ImplicitLocOpBuilder &b, Type type, double value);

/// Converts a float or a signed integer to `type`, rounding at most once.
Value buildConvert(ImplicitLocOpBuilder &b, Value scalar, Type type);

/// `count > bound`, for an integer scalar.
Value buildExceeds(ImplicitLocOpBuilder &b, Value count, int64_t bound);

/// `max(count, 1)` in the float `type`: a divisor that turns the empty sum into
/// 0 instead of NaN. `count` is an integer or a float.
Value buildDivisor(ImplicitLocOpBuilder &b, Value count, Type type);

/// The m2 of all ranks' values, from f64 sums over the `ranks` of n, n * mean,
/// n * mean^2 and m2, in that order. A spread of the means that is within the
/// sums' rounding error counts as none, so that equal values have no variance
/// and none is ever negative.
Value buildPooledM2(ImplicitLocOpBuilder &b, ValueRange sums, Value ranks);

/// The product of the sizes of `axes` of `tensor`, as an index.
Value buildVolume(ImplicitLocOpBuilder &b, Value tensor,
                  ArrayRef<int64_t> axes);

/// How many elements of `mask` are true, as a tensor of the integer `type`.
Value buildMaskCount(ImplicitLocOpBuilder &b, Value mask, Type type);

/// The count of `norm.moments` with these operands, as a `tensor<i64>`.
Value buildCount(ImplicitLocOpBuilder &b, Value tensor, ArrayRef<int64_t> axes,
                 Value mask = {});

} // namespace mlir::norm

#endif // NORM_DIALECT_NORM_UTILS_LINALGBUILDERS_H
