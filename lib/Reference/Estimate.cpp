//===- Estimate.cpp - Values with an allowance for error ------------------===//

#include "Estimate.h"

#include <bit>
#include <cstdint>
#include <limits>

using namespace mlir::norm;
using reference::Estimate;

Estimate reference::maximum(const Estimate &a, const Estimate &b) {
  if (a.isUnbounded() || b.isUnbounded())
    return Estimate::getUnbounded();
  if (std::isnan(a.value) || std::isnan(b.value))
    return {NAN};
  bool areZeros = a.value == 0 && b.value == 0;
  return Estimate::enclose(areZeros ? a.value + b.value
                                    : std::max(a.value, b.value),
                           std::max(a.getLower(), b.getLower()),
                           std::max(a.getUpper(), b.getUpper()));
}

static constexpr int kDoubleFractionBits = 52;

static double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023)
                               << kDoubleFractionBits);
}

static double floorToPowerOfTwo(double magnitude) {
  return std::bit_cast<double>(std::bit_cast<uint64_t>(magnitude) >>
                               kDoubleFractionBits << kDoubleFractionBits);
}

static bool hasFewEnoughDigits(long double value, FloatFormat format) {
  auto narrow = static_cast<double>(value);
  return narrow == value && std::countr_zero(std::bit_cast<uint64_t>(narrow)) >=
                                kDoubleFractionBits - format.fractionBits;
}

Estimate reference::roundTo(const Estimate &a, FloatFormat format) {
  if (a.isUnbounded())
    return Estimate::getUnbounded();
  long double overflowed =
      format.hasInfinity ? std::copysign(HUGE_VALL, a.value) : NAN;
  if (!std::isfinite(a.value))
    return {std::isnan(a.value) ? a.value : overflowed};

  double halfUnit = powerOfTwo(-format.fractionBits - 1);
  long double least = std::fabs(a.value) - a.allowance;
  long double most = std::fabs(a.value) + a.allowance;
  // Without an infinity the largest value is even, so a tie stays finite.
  long double overflow =
      (format.hasInfinity ? 2.0L - halfUnit
                          : std::nextafter(2.0L - 3 * halfUnit, 2.0L)) *
      powerOfTwo(format.maxExponent);
  if (least >= overflow)
    return {overflowed};
  if (most >= overflow)
    return Estimate::getUnbounded();

  double minNormal = powerOfTwo(format.minExponent);
  if (a.isExact() && (most == 0 || most >= minNormal) &&
      hasFewEnoughDigits(a.value, format))
    return a;

  // The second term is the reference's own rounding, which shows beside f64's.
  Estimate rounded =
      a.widen(halfUnit * floorToPowerOfTwo(std::max<double>(most, minNormal)) +
              std::numeric_limits<long double>::epsilon() * most);
  if (least < minNormal && format.bits > 8)
    rounded.allowance = std::max<double>(rounded.allowance, std::fabs(a.value));
  return rounded;
}
