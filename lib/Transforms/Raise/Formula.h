//===- Formula.h - Normalizations among polynomials -------------*- C++ -*-===//

#ifndef NORM_TRANSFORMS_RAISE_FORMULA_H
#define NORM_TRANSFORMS_RAISE_FORMULA_H

#include "Polynomial.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::symbolic {

/// `(input - mean) * r * scale + bias`, where r follows from the variance.
struct Formula {
  enum class Statistics : uint8_t {
    /// The input's mean and variance.
    Own,
    /// The input's mean square, and no mean.
    Uncentered,
    /// One element each.
    Given,
  };

  /// The elements of tensors.
  Atom input;
  std::optional<Atom> scale = {}, bias = {};

  Statistics statistics = Statistics::Own;
  Polynomial mean = {}, variance = {};
  double epsilon = 0;
  EpsilonMode epsilonMode = EpsilonMode::Add;

  /// The digits of the input that the statistics depend on, in its order.
  Digits getStatisticDigits() const;
  /// The same for the scale and the bias, if there is either.
  std::optional<Digits> getParameterDigits() const;
};

/// Matches `y`, which has the given type, as a normalization of `subject`.
std::optional<Formula> matchFormula(const Polynomial &y, Value subject,
                                    FloatType type);

/// The op that computes a formula, and the view of the input that it needs.
struct Layout {
  enum class Kind : uint8_t { Batch, Group, Layer };

  Kind kind;
  /// The shapes of the op's tensors.
  Index input, statistics, parameters;
  /// The feature axes, the channel axis, or the normalized axes.
  SmallVector<int64_t> axes;

  bool hasTrailingAxes() const;
};

/// `output` is where the program puts the result. Its shape may suit the op
/// better than that of the input's tensor, as after a grouped convolution.
std::optional<Layout> chooseLayout(const Formula &formula, const Index &output);

} // namespace mlir::norm::symbolic

#endif // NORM_TRANSFORMS_RAISE_FORMULA_H
