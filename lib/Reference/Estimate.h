//===- Estimate.h - Values with an allowance for error ----------*- C++ -*-===//

#ifndef NORM_LIB_REFERENCE_ESTIMATE_H
#define NORM_LIB_REFERENCE_ESTIMATE_H

#include "Support/HostTensor.h"

#include <algorithm>
#include <cmath>

namespace mlir::norm::reference {

/// The true result of a formula, and how far from it a computed one may be.
/// Arithmetic on estimates bounds the effect of the operands' allowances.
///
/// A NaN stands for a spoiled value, which is anything but finite. An infinite
/// allowance admits every value.
struct Estimate {
  long double value = 0;
  double allowance = 0;

  static Estimate getUnbounded() { return {0, INFINITY}; }

  /// The least allowance about `value` that admits `a` and `b`.
  static Estimate enclose(long double value, long double a, long double b) {
    if (std::isnan(value))
      return {value};
    if (std::isnan(a) || std::isnan(b))
      return {value, INFINITY};
    auto distance = [&](long double to) {
      return to == value ? 0 : static_cast<double>(std::fabs(to - value));
    };
    return {value, std::max(distance(a), distance(b))};
  }

  bool isExact() const { return allowance == 0; }
  bool isUnbounded() const { return std::isinf(allowance); }
  long double getLower() const { return value - allowance; }
  long double getUpper() const { return value + allowance; }
  /// The largest magnitude that a computed result may have.
  double getMagnitude() const { return std::fabs(value) + allowance; }

  Estimate widen(double extra) const {
    return {value, std::isfinite(value) ? allowance + extra : allowance};
  }
};

/// A product in which zero wins over infinity and NaN.
inline double scaleBound(double a, double b) {
  return a == 0 || b == 0 ? 0 : a * b;
}

inline Estimate operator-(const Estimate &a) { return {-a.value, a.allowance}; }

inline Estimate operator+(const Estimate &a, const Estimate &b) {
  return {a.value + b.value, a.allowance + b.allowance};
}

inline Estimate operator-(const Estimate &a, const Estimate &b) {
  return a + -b;
}

inline Estimate operator*(const Estimate &a, const Estimate &b) {
  return {a.value * b.value, scaleBound(a.getMagnitude(), b.allowance) +
                                 scaleBound(std::fabs(b.value), a.allowance)};
}

inline Estimate operator/(const Estimate &a, const Estimate &b) {
  long double quotient = a.value / b.value;
  double least = std::fabs(b.value) - b.allowance;
  if (least <= 0)
    return {quotient, a.isExact() && b.isExact() ? 0 : INFINITY};
  return {quotient,
          (a.allowance + scaleBound(std::fabs(quotient), b.allowance)) / least};
}

/// Applies a function that only rises or only falls.
template <typename Function>
Estimate applyMonotone(const Estimate &a, Function function) {
  if (a.isUnbounded())
    return Estimate::getUnbounded();
  if (a.isExact())
    return {function(a.value)};
  return Estimate::enclose(function(a.value), function(a.getLower()),
                           function(a.getUpper()));
}

/// A NaN in either operand survives.
Estimate maximum(const Estimate &a, const Estimate &b);

/// Allows for storing the computed value in `format`: half a unit in the last
/// place, overflow, and subnormals that flush to zero, as those of 8 bits never
/// do.
Estimate roundTo(const Estimate &a, FloatFormat format);

} // namespace mlir::norm::reference

#endif // NORM_LIB_REFERENCE_ESTIMATE_H
