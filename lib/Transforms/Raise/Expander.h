//===- Expander.h - Linalg ops as polynomials -------------------*- C++ -*-===//
//
// Writes one element of a tensor in terms of a chosen *subject* upstream, by
// substituting the ops between them. A sum over the subject becomes its
// moments, so that a mean is the same polynomial however it was computed.
//
// Whatever is not understood stays an element of the tensor that holds it. An
// expansion is therefore always true, apart from rounding. Outside a statistic,
// nothing is allowed to cancel: `(y + c) - c` rounds y, and `u - u` may be NaN.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_TRANSFORMS_RAISE_EXPANDER_H
#define NORM_TRANSFORMS_RAISE_EXPANDER_H

#include "Polynomial.h"
#include "mlir/Dialect/Arith/IR/Arith.h"

namespace mlir::norm::symbolic {

class Expander {
public:
  struct Options {
    /// The tensor at which substitution stops.
    Value subject;
    /// The type of the result. Rounding to a narrower one is not ignored.
    FloatType type;
    /// Whether a constant tensor of equal elements is a number or an element.
    bool splatsAreNumbers = false;
  };

  /// An element that depends on the subject, and its expansion.
  struct Step {
    Atom element;
    Polynomial expansion;
  };

  /// Remembers `matchGatherAsReshape`, which reads whole tables.
  using Gathers = DenseMap<Operation *, Value>;

  Expander(IndexSpace &space, Gathers &gathers, const Options &options)
      : space(space), gathers(gathers), options(options) {}

  Polynomial expand(Value tensor, const Index &index);
  /// Expands a scalar in the body of `op`, which must not reduce.
  std::optional<Polynomial> expand(linalg::LinalgOp op, const Index &loops,
                                   Value scalar);

  ArrayRef<Step> getSteps() const { return steps; }

private:
  using Expansion = std::optional<Polynomial>;

  /// One turn of an op's loops.
  struct Frame {
    linalg::LinalgOp op;
    const Index &loops;
    /// The argument that holds the sum so far, if the op reduces.
    Value accumulator = {};
  };

  Expansion substitute(OpResult tensor, const Index &index);
  Expansion substituteLinalg(linalg::LinalgOp op, unsigned result,
                             const Index &index);
  Expansion substituteMoments(OpResult result, const Index &index);
  /// The sum of `tensor` over `axes`, where the other axes are at `index`.
  Expansion expandSum(Value tensor, ArrayRef<int64_t> axes, const Index &index);
  Expansion average(const Polynomial &polynomial, ArrayRef<Digit *> digits);

  Expansion expandScalar(const Frame &frame, Value scalar);
  Expansion expandArgument(const Frame &frame, BlockArgument argument);
  Expansion expandRoot(const Frame &frame, Value radicand, bool inverted);
  Expansion expandSelect(const Frame &frame, arith::SelectOp select);
  Expansion expandMaximum(const Frame &frame, arith::SelectOp select);
  Expansion combine(Operation *op, ArrayRef<Polynomial> in);
  Expansion multiply(const Expansion &lhs, const Expansion &rhs);

  IndexSpace &space;
  Gathers &gathers;
  Options options;
  SmallVector<Step, 0> steps;
  bool isUnderRoot = false;
  /// These keep an expansion from running through the whole program.
  int fuel = 2000, depth = 0;
};

/// The tensors that `tensors` are made from by reshapes and by linalg ops that
/// do not reduce, nearest first and themselves included. Gives up at a distance
/// that no normalization spans.
SmallVector<Value> getSources(ValueRange tensors);

/// Whether the op that defines `tensor` reduces.
bool isReduction(Value tensor);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_EXPANDER_H
