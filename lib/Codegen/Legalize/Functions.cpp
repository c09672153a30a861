//===- Functions.cpp - Elementary functions without a library -------------===//

#include "Codegen/Legalize/Functions.h"

#include <cmath>
#include <numbers>

namespace mlir::norm::codegen {

static constexpr Real kLn2 = std::numbers::ln2_v<Real>;
static constexpr Real kLog2E = std::numbers::log2e_v<Real>;
static constexpr Real kLog10E = std::numbers::log10e_v<Real>;

static int getFractionBits(const Number &x) { return x.pick(23, 52); }
static int getExponentBias(const Number &x) { return x.pick(127, 1023); }

/// What rounding `constant` to the type of `x` leaves of it.
static Real getRoundingError(const Number &x, Real constant) {
  return constant - x.pick<Real>(static_cast<float>(constant),
                                 static_cast<double>(constant));
}

/// Keeps a NaN, and is one instruction on x86.
static Number atMost(const Number &x, Real limit) {
  return select(x > limit, limit, x);
}
static Number atLeast(const Number &x, Real limit) {
  return select(x < limit, limit, x);
}

/// The first coefficient is the constant term.
static Number evaluate(const Number &x, ArrayRef<Real> coefficients) {
  Number sum = coefficients.back();
  for (Real coefficient : llvm::reverse(coefficients.drop_back()))
    sum = fma(sum, x, coefficient);
  return sum;
}

/// Evaluates the polynomial that meets `function` at the Chebyshev points of
/// [low, high], which is nearly the best one of that many terms.
static Number interpolate(const Number &x, Real low, Real high, int terms,
                          function_ref<Real(Real)> function) {
  SmallVector<Real, 32> points, coefficients;
  for (int i : llvm::seq(terms)) {
    Real angle = std::numbers::pi_v<Real> * (i + 0.5L) / terms;
    points.push_back((low + high - (high - low) * std::cos(angle)) / 2);
    coefficients.push_back(function(points.back()));
  }
  // Divided differences give Newton's form, which is then multiplied out.
  for (int order = 1; order < terms; ++order)
    for (int i = terms - 1; i >= order; --i)
      coefficients[i] = (coefficients[i] - coefficients[i - 1]) /
                        (points[i] - points[i - order]);
  for (int order = terms - 2; order >= 0; --order)
    for (int i = order; i < terms - 1; ++i)
      coefficients[i] -= points[order] * coefficients[i + 1];

  return evaluate(x, coefficients);
}

//===----------------------------------------------------------------------===//
// Exponentials
//===----------------------------------------------------------------------===//

namespace {
/// The number 2^k (1 + excess).
struct Exponential {
  /// Adding this to a small number rounds it to an integer k, and leaves k with
  /// twice the exponent's bias in the lowest bits.
  static Real getRounder(const Number &x) {
    return std::ldexp(1.5L, getFractionBits(x)) + 2 * getExponentBias(x);
  }

  /// exp(r) - 1, for |r| <= ln(2) / 2.
  static Number getExcess(const Number &r, int moreTerms = 0) {
    Number rest =
        interpolate(r, -0.35L, 0.35L, r.pick(5, 11) + moreTerms, [](Real r) {
          // The series of (exp(r) - 1 - r) / r^2.
          Real sum = 1;
          for (int i = 20; i > 2; --i)
            sum = 1 + sum * r / i;
          return sum / 2;
        });
    return fma(r * r, rest, r);
  }

  /// 2^k exp(r), where `rounded` is k plus the rounder.
  Exponential(const Number &rounded, const Number &r) {
    Number bits = rounded.getBits();
    Number half = bits >> 1 << getFractionBits(r);
    first = r.withBits(half);
    second = r.withBits((bits << getFractionBits(r)) - half);
    excess = getExcess(r);
  }

  /// exp(x + tail), for a tail that is as small as a rounding error of x.
  static Exponential of(Number x, std::optional<Number> tail = std::nullopt) {
    // Beyond these limits the result is zero or infinite.
    x = atMost(atLeast(x, x.pick(-105, -747)), x.pick(89, 710));
    Number rounded = fma(x, kLog2E, getRounder(x));
    Number k = rounded - getRounder(x);
    Number r = fma(k, -kLn2, x);
    Real error = getRoundingError(x, kLn2);
    return {rounded, tail ? r + fma(k, -error, *tail) : fma(k, -error, r)};
  }

  Number get() const { return fma(excess, first, first) * second; }

  /// 2^k is their product. Each is a normal number, even where 2^k is not.
  Number first = 0, second = 0;
  Number excess = 0;
};

/// Splits x into k ln(2) + r, where 2^(k + shift) is a normal number.
struct NormalPower {
  NormalPower(const Number &x, int shift) {
    Real rounder = Exponential::getRounder(x) - getExponentBias(x) + shift;
    Number rounded = fma(x, kLog2E, rounder);
    k = rounded - rounder;
    r = fma(k, -kLn2, x);
    power = x.withBits(rounded.getBits() << getFractionBits(x));
  }

  /// r lacks k times the rounding error of ln(2).
  Number k = 0, r = 0;
  /// 2^(k + shift).
  Number power = 0;
};
} // namespace

Number buildExp(const Number &x) { return Exponential::of(x).get(); }

Number buildOnePlusExp(const Number &x) {
  // Below the first limit the sum is 1, and past the second infinite.
  NormalPower half(atMost(atLeast(x, -64), x.pick(89, 710)), -1);
  Number excess =
      Exponential::getExcess(fma(half.k, -getRoundingError(x, kLn2), half.r));
  return fma(fma(excess, half.power, half.power), 2, 1);
}

Number estimateOnePlusExp(const Number &x, Real factor) {
  // Of (2^f - 1) / f on [-1/2, 1/2], with the least relative error in 2^f.
  static constexpr Real kMinimax[] = {0.693146978, 0.240222421, 0.0555073374,
                                      0.00967151264, 0.00132647271};
  // At these limits, the power's exponent field is that of 0 and of infinity.
  Real slope = factor * kLog2E, ends[] = {-127 / slope, 128 / slope};
  Number clamped =
      atMost(atLeast(x, std::ranges::min(ends)), std::ranges::max(ends));
  Real rounder = Exponential::getRounder(x) - getExponentBias(x);
  Number rounded = fma(clamped, slope, rounder);
  Number f = fma(clamped, slope, rounder - rounded);
  Number power = x.withBits(rounded.getBits() << getFractionBits(x));
  return fma(fma(evaluate(f, kMinimax), f, 1), power, 1);
}

Number buildExp2(const Number &x) {
  Number t = atMost(atLeast(x, x.pick(-151, -1076)), x.pick(128, 1024));
  Number rounded = t + Exponential::getRounder(x);
  Number k = rounded - Exponential::getRounder(x);
  return Exponential(rounded, (t - k) * kLn2).get();
}

Number buildExpM1(const Number &x) {
  Exponential e = Exponential::of(x);
  // Negating the exponent of a power of two inverts it.
  Number inverse =
      x.withBits(std::ldexp(2.0L * getExponentBias(x), getFractionBits(x)) -
                 e.second.getBits());
  return copySign(fma(e.excess, e.first, e.first - inverse) * e.second, x);
}

Number buildTanh(const Number &x) {
  Number t = buildExpM1(2 * atMost(abs(x), 20));
  return copySign(t / (t + 2), x);
}

/// With t = x / ln 2 rounded, and r what that left of x, exp(x) = 2^t (1 + r).
Number buildExpFromExp2(const Number &x) {
  Number t = x * kLog2E;
  Number r = fma(t, -getRoundingError(x, kLn2), fma(t, -kLn2, x));
  // Where 2^t is zero or infinite, r may be large or NaN.
  Number factor = r.apply<arith::MaxNumFOp>(-0.5L) + 1;
  return t.apply<math::Exp2Op>() * factor;
}

//===----------------------------------------------------------------------===//
// Logarithms
//===----------------------------------------------------------------------===//

namespace {
/// A positive number as 2^exponent m, with m between 1/sqrt(2) and sqrt(2).
/// With s = (m - 1) / (m + 1), log(m) = 2s + 2s^3 / 3 + 2s^5 / 5 + ...
struct Logarithm {
  explicit Logarithm(const Number &x) : x(x) {
    int shift = getFractionBits(x);
    Number isSubnormal = x < std::ldexp(1.0L, 1 - getExponentBias(x));
    Number bits = select(isSubnormal, x * std::ldexp(1.0L, shift), x).getBits();
    Number power = (bits - x.adopt(std::sqrt(0.5L)).getBits()) >> shift;
    m = x.withBits(bits - (power << shift));
    // x86 converts vectors of i64 only with AVX-512.
    exponent = select(isSubnormal, power - shift, power)
                   .convert<arith::TruncIOp>(x.getBuilder().getI32Type())
                   .convert<arith::SIToFPOp>(x.getElementType());
  }

  /// The sum of 2 z^i / (first + 2i) over i, for z = s^2.
  static Number sumSeries(const Number &z, int first) {
    return interpolate(z, 0, 0.0295L, z.pick(4, 8), [&](Real z) {
      Real sum = 0;
      for (int i = 20; i >= 0; --i)
        sum = sum * z + 2.0L / (first + 2 * i);
      return sum;
    });
  }

  /// log(m) + tail. As 2s = f - s f for f = m - 1, the exact f can lead.
  Number getFraction(const Number &tail = -0.0L) const {
    Number f = m - 1;
    Number s = f / (m + 1);
    Number z = s * s;
    return f + fma(s, fma(z, sumSeries(z, 3), -f), tail);
  }

  /// The logarithm in the base whose logarithm of 2 is `unit`.
  Number addExponent(const Number &fraction, Real unit) const {
    return orSpecial(fma(exponent, unit,
                         fma(exponent, getRoundingError(x, unit), fraction)));
  }

  Number orSpecial(const Number &ordinary) const {
    Number upper = select(x < INFINITY, ordinary, x);
    return select(x < 0, NAN, select(equal(x, 0), -INFINITY, upper));
  }

  Number x, exponent = 0, m = 0;
};
} // namespace

Number buildLog(const Number &x) {
  Logarithm log(x);
  return log.addExponent(log.getFraction(), kLn2);
}

Number buildLog2(const Number &x) {
  Logarithm log(x);
  return log.orSpecial(fma(log.getFraction(), kLog2E, log.exponent));
}

Number buildLog10(const Number &x) {
  Logarithm log(x);
  return log.addExponent(log.getFraction() * kLog10E, kLn2 * kLog10E);
}

Number buildLog1p(const Number &x) {
  Number sum = x + 1;
  Logarithm log(sum);
  Number lost = x - (sum - 1);
  return select(equal(x, 0), x,
                log.addExponent(log.getFraction(lost / sum), kLn2));
}

//===----------------------------------------------------------------------===//
// Error functions
//===----------------------------------------------------------------------===//

/// erf(x) for |x| <= 1.
static Number buildSmallErf(const Number &x) {
  Number excess = interpolate(x * x, 0, 1, x.pick(7, 13), [](Real z) {
    return std::erf(std::sqrt(z)) / std::sqrt(z) - 1;
  });
  return fma(x, excess, x);
}

/// exp(a^2) erfc(a), which varies slowly.
static Real getScaledErfc(Real a) {
  Real square = a * a;
  return std::erfc(a) * std::exp(square) * (1 + std::fma(a, a, -square));
}

/// erf(a) = -expm1(log(erfc(a))), which needs no second formula near 0.
static Number buildErfInF32(const Number &x) {
  // Of 1 + log(erfc(a)) / a on [0, 4], with the least relative error in erf.
  static constexpr Real kMinimax[] = {
      -0.128379181,   -0.636618614,    -0.102787718,
      0.0191994719,   5.77658029e-05,  -0.00154840294,
      0.000559528358, -9.48194065e-05, 6.45823047e-06};
  // From 4 on, the result rounds to 1.
  Number a = atMost(abs(x), 4);
  NormalPower erfc(fma(a, evaluate(a, kMinimax), -a), 0);
  // Near 0, no 1 is added that would hide the excess's own error.
  Number excess = Exponential::getExcess(erfc.r, /*moreTerms=*/1);
  Number magnitude = fma(-erfc.power, excess, 1 - erfc.power);
  // Its own sign is clear, which saves a step of `copySign`.
  return x.withBits(magnitude.getBits() | (x.getBits() & INT32_MIN));
}

Number buildErf(const Number &x) {
  if (x.getWidth() == 32)
    return buildErfInF32(x);
  // From the limit on, the result rounds to 1.
  Real limit = 6, middle = (1 + limit) / 2;
  Number a = atMost(abs(x), limit);
  Number logScaled =
      interpolate(a - middle, 1 - middle, limit - middle, 26, [&](Real offset) {
        return std::log(getScaledErfc(middle + offset));
      });
  Number large = copySign(1 - buildExp(fma(-a, a, logScaled)), x);
  return select(a < 1, buildSmallErf(x), large);
}

Number
estimateErf(const Number &x,
            function_ref<Number(const Number &, const Number &)> divide) {
  // Of erf(x) / x in x^2, with the least relative error for |x| <= 3.7.
  static constexpr Real kNumerator[] = {28054.5645, 4557.60596, 1293.56335,
                                        87.3513641, 7.17911053, 0.055653654};
  static constexpr Real kDenominator[] = {24862.7109, 12326.6367, 2769.03174,
                                          359.660492, 27.8069286, 1};
  // From there on the quotient grows as x does, and so reaches 1 at once.
  Number square = atMost(x * x, 3.7L * 3.7L);
  Number quotient =
      divide(x * evaluate(square, kNumerator), evaluate(square, kDenominator));
  return atMost(atLeast(quotient, -1), 1);
}

/// After Shepherd and Laframboise: (1 + 2a) exp(a^2) erfc(a) is nearly constant
/// and smooth in t = (a - k) / (a + k).
Number buildErfc(const Number &x) {
  // From the limit on, the result rounds to 0.
  Real limit = x.pick(11, 28), start = 0.5, k = 3;
  auto toT = [&](auto a) { return (a - k) / (a + k); };
  Number a = atMost(abs(x), limit);
  Number smooth =
      interpolate(toT(a), toT(start), toT(limit), x.pick(10, 24), [&](Real t) {
        Real a = k * (1 + t) / (1 - t);
        return (1 + 2 * a) * getScaledErfc(a);
      });
  Number square = a * a;
  Exponential e = Exponential::of(-square, fma(-a, a, square));
  Number factor = smooth / fma(a, 2, 1);
  Number large = fma(e.excess, factor, factor) * e.first * e.second;
  return select(a < start, 1 - buildSmallErf(x),
                select(x < 0, 2 - large, large));
}

//===----------------------------------------------------------------------===//
// Powers
//===----------------------------------------------------------------------===//

namespace {
/// A number of twice the precision, as a sum of two.
struct Pair {
  Number high, low;
};
} // namespace

/// `a` must be zero or have the larger exponent.
static Pair operator+(const Pair &a, const Pair &b) {
  Number high = a.high + b.high;
  return {high, b.high - (high - a.high) + (a.low + b.low)};
}

static Pair operator*(const Pair &a, const Pair &b) {
  Number high = a.high * b.high;
  Number error = fma(a.high, b.high, -high);
  return {high, fma(a.high, b.low, fma(a.low, b.high, error))};
}

/// exp(y log |x|). The product may be as large as 745, so the logarithm needs
/// ten more bits than the result has.
Number buildPow(const Number &x, const Number &y) {
  auto exactly = [&](const Number &a) { return Pair{x.adopt(a), x.adopt(0)}; };
  auto constant = [&](Real c) {
    return Pair{x.adopt(c), x.adopt(getRoundingError(x, c))};
  };
  Number a = abs(x);
  Logarithm log(a);
  Number f = log.m - 1, sum = log.m + 1;
  Number quotient = f / sum;
  Number left = fma(-quotient, log.m - (sum - 1), fma(-quotient, sum, f));
  Pair s{quotient, left / sum}, z = s * s;
  Pair series =
      constant(2.0L / 3) + exactly(z.high * Logarithm::sumSeries(z.high, 5));
  Pair logarithm =
      exactly(log.exponent) * constant(kLn2) + s * (exactly(2) + z * series);
  logarithm.high = log.orSpecial(logarithm.high);
  Pair power = exactly(y) * logarithm;
  Number tail = select(abs(power.high) < 1000, power.low, 0);
  Number magnitude =
      select(equal(a, 1), 1, Exponential::of(power.high, tail).get());

  auto hasFraction = [](const Number &n) {
    return unequal(n, n.apply<math::TruncOp>());
  };
  Number isOdd = equal(abs(y - 2 * (y * 0.5L).apply<math::TruncOp>()), 1);
  Number result = select(isOdd, copySign(magnitude, x), magnitude);
  Number isComplex = (x < 0) & (x > -INFINITY) & hasFraction(y);
  Number isUndefined = isComplex | (isNaN(y) & unequal(x, 1));
  return select(equal(y, 0), 1, select(isUndefined, NAN, result));
}

} // namespace mlir::norm::codegen
