//===- ScalarOps.cpp - The arith and math ops on estimates ----------------===//

#include "Evaluate.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;

using Operands = ArrayRef<Estimate>;

//===----------------------------------------------------------------------===//
// Floats
//===----------------------------------------------------------------------===//

/// An operation that IEEE 754 defines exactly, up to one rounding.
template <typename Function>
static ScalarFunction rounded(Operation *op, Function function) {
  return [function, format = getFormat(op->getResult(0).getType())](
             Operands x) { return roundTo(function(x), format); };
}

/// A function that targets approximate, in at least f32. Range reduction
/// disturbs the argument by a couple of units in the last place, and the
/// polynomial adds a few of its own.
template <typename Function>
static ScalarFunction approximated(Operation *op, Function function) {
  FloatFormat format = getFormat(op->getResult(0).getType());
  double unit = std::ldexp(1.0, -std::max(format.fractionBits, 23));
  return rounded(op, [=](Operands x) {
    Estimate y = function(x[0].widen(2 * unit * std::fabs(x[0].value)), x);
    return y.widen(8 * unit * y.getMagnitude());
  });
}

/// A double is precise enough for any type but f64, and many times faster.
static ScalarFunction monotone(Operation *op, double (*fast)(double),
                               long double (*precise)(long double)) {
  bool isDouble = getElementTypeOrSelf(op->getResult(0)).isF64();
  return approximated(op, [=](const Estimate &x, Operands) {
    return isDouble ? applyMonotone(x, precise) : applyMonotone(x, fast);
  });
}

static ScalarFunction roundToInteger(long double (*function)(long double)) {
  return [=](Operands x) { return applyMonotone(x[0], function); };
}

static Estimate squareRoot(const Estimate &x) {
  // Whatever gave a value that is not negative is taken to stay so.
  long double floor = std::min(x.value, 0.0L);
  return applyMonotone(
      x, [=](long double v) { return std::sqrt(std::max(v, floor)); });
}

/// On either side of a zero base, the extremes are at the corners.
static Estimate power(const Estimate &base, const Estimate &exponent) {
  if (base.isUnbounded() || exponent.isUnbounded())
    return Estimate::getUnbounded();
  Estimate result{std::pow(base.value, exponent.value)};
  long double nearZero = std::clamp(0.0L, base.getLower(), base.getUpper());
  for (long double corner : {base.getLower(), nearZero, base.getUpper()})
    result.allowance = std::max(
        result.allowance,
        Estimate::enclose(result.value, std::pow(corner, exponent.getLower()),
                          std::pow(corner, exponent.getUpper()))
            .allowance);
  return result;
}

static Estimate maximumNumber(const Estimate &a, const Estimate &b) {
  return std::isnan(a.value) ? b : std::isnan(b.value) ? a : maximum(a, b);
}

/// A comparison that could go either way has an allowance of 1.
static ScalarFunction compareFloats(arith::CmpFPredicate predicate) {
  auto holds = [&](double a) {
    return arith::applyCmpPredicate(predicate, APFloat(a), APFloat(0.0));
  };
  return [less = holds(-1), equal = holds(0), greater = holds(1),
          unordered = holds(NAN)](Operands x) -> Estimate {
    long double a = x[0].value, b = x[1].value;
    double slack = x[0].allowance + x[1].allowance;
    bool result = a < b ? less : a == b ? equal : a > b ? greater : unordered;
    bool undecided =
        std::isinf(slack) || (slack > 0 && std::fabs(a - b) <= slack);
    return {result ? 1.0L : 0.0L, undecided ? 1.0 : 0.0};
  };
}

static Estimate choose(Operands x) {
  const Estimate &taken = x[0].value != 0 ? x[1] : x[2];
  const Estimate &other = x[0].value != 0 ? x[2] : x[1];
  if (x[0].isExact())
    return taken;
  if (std::isnan(taken.value) != std::isnan(other.value))
    return Estimate::getUnbounded();
  Estimate either =
      Estimate::enclose(taken.value, other.getLower(), other.getUpper());
  return {taken.value, std::max(taken.allowance, either.allowance)};
}

static ScalarFunction getFloatFunction(Operation *op) {
  auto exact = [](Estimate (*function)(Operands)) {
    return [=](Operation *) { return ScalarFunction(function); };
  };
  auto ieee = [](Estimate (*function)(Operands)) {
    return [=](Operation *op) { return rounded(op, function); };
  };
  auto library = [](double (*fast)(double),
                    long double (*precise)(long double)) {
    return [=](Operation *op) { return monotone(op, fast, precise); };
  };
  auto integral = [](long double (*function)(long double)) {
    return [=](Operation *) { return roundToInteger(function); };
  };
  return llvm::TypeSwitch<Operation *, ScalarFunction>(op)
      .Case<arith::ExtFOp>(exact([](Operands x) { return x[0]; }))
      .Case<arith::NegFOp>(exact([](Operands x) { return -x[0]; }))
      .Case<math::AbsFOp>(exact([](Operands x) {
        return Estimate{std::fabs(x[0].value), x[0].allowance};
      }))
      .Case<arith::MaximumFOp>(
          exact([](Operands x) { return maximum(x[0], x[1]); }))
      .Case<arith::MinimumFOp>(
          exact([](Operands x) { return -maximum(-x[0], -x[1]); }))
      .Case<arith::MaxNumFOp>(
          exact([](Operands x) { return maximumNumber(x[0], x[1]); }))
      .Case<arith::MinNumFOp>(
          exact([](Operands x) { return -maximumNumber(-x[0], -x[1]); }))
      .Case<math::ClampFOp>(exact(
          [](Operands x) { return -maximum(-maximum(x[0], x[1]), -x[2]); }))
      .Case<arith::SelectOp>(exact(choose))
      .Case([](arith::CmpFOp op) { return compareFloats(op.getPredicate()); })
      .Case<arith::TruncFOp>(ieee([](Operands x) { return x[0]; }))
      .Case<arith::AddFOp>(ieee([](Operands x) { return x[0] + x[1]; }))
      .Case<arith::SubFOp>(ieee([](Operands x) { return x[0] - x[1]; }))
      .Case<arith::MulFOp>(ieee([](Operands x) { return x[0] * x[1]; }))
      .Case<arith::DivFOp>(ieee([](Operands x) { return x[0] / x[1]; }))
      .Case<math::FmaOp>(ieee([](Operands x) { return x[0] * x[1] + x[2]; }))
      .Case<math::SqrtOp>(ieee([](Operands x) { return squareRoot(x[0]); }))
      .Case<math::FloorOp>(integral(floorl))
      .Case<math::CeilOp>(integral(ceill))
      .Case<math::TruncOp>(integral(truncl))
      .Case<math::RoundOp>(integral(roundl))
      .Case<math::RoundEvenOp>(integral(rintl))
      .Case<math::ExpOp>(library(exp, expl))
      .Case<math::Exp2Op>(library(exp2, exp2l))
      .Case<math::ExpM1Op>(library(expm1, expm1l))
      .Case<math::LogOp>(library(log, logl))
      .Case<math::Log2Op>(library(log2, log2l))
      .Case<math::Log10Op>(library(log10, log10l))
      .Case<math::Log1pOp>(library(log1p, log1pl))
      .Case<math::TanhOp>(library(tanh, tanhl))
      .Case<math::ErfOp>(library(erf, erfl))
      .Case<math::ErfcOp>(library(erfc, erfcl))
      .Case<math::RsqrtOp>([](Operation *op) {
        return approximated(op, [](const Estimate &x, Operands) {
          return Estimate{1} / squareRoot(x);
        });
      })
      .Case<math::PowFOp, math::FPowIOp>([](Operation *op) {
        return approximated(op, [](const Estimate &base, Operands x) {
          return power(base, x[1]);
        });
      })
      .Default([](Operation *) { return nullptr; });
}

//===----------------------------------------------------------------------===//
// Integers
//===----------------------------------------------------------------------===//

static unsigned getWidth(Value value) {
  Type type = getElementTypeOrSelf(value);
  return type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
}

static APInt toBits(const Estimate &x, unsigned width) {
  return APInt(width, static_cast<int64_t>(x.value), /*isSigned=*/true,
               /*implicitTrunc=*/true);
}

static long double fromBits(const APInt &bits) {
  return bits.getBitWidth() == 1 ? bits.getBoolValue() : bits.getSExtValue();
}

/// Integer operations wrap, so nothing bounds one on an uncertain operand.
template <typename Function>
static ScalarFunction onBits(Operation *op, Function function) {
  return [function, width = getWidth(op->getOperand(0))](Operands x) {
    APInt result = function(toBits(x.front(), width), toBits(x.back(), width));
    if (x.front().isExact() && x.back().isExact())
      return Estimate{fromBits(result)};
    return Estimate{fromBits(result), result.getBitWidth() == 1 ? 1 : INFINITY};
  };
}

/// Conversions from an integer keep an undecided comparison's allowance.
static ScalarFunction convertInteger(Operation *op, bool isSigned) {
  auto read = [isSigned, width = getWidth(op->getOperand(0))](Operands x) {
    APInt bits = toBits(x[0], width);
    return Estimate{isSigned ? static_cast<long double>(bits.getSExtValue())
                             : static_cast<long double>(bits.getZExtValue()),
                    x[0].allowance};
  };
  if (isa<FloatType>(getElementTypeOrSelf(op->getResult(0))))
    return rounded(op, read);
  return read;
}

static ScalarFunction getIntegerFunction(Operation *op) {
  using Bits = const APInt &;
  auto binary = [](APInt (*function)(Bits, Bits)) {
    return [=](Operation *op) { return onBits(op, function); };
  };
  // Division by zero is undefined, so any result will do.
  return llvm::TypeSwitch<Operation *, ScalarFunction>(op)
      .Case<arith::AddIOp>(binary([](Bits a, Bits b) { return a + b; }))
      .Case<arith::SubIOp>(binary([](Bits a, Bits b) { return a - b; }))
      .Case<arith::MulIOp>(binary([](Bits a, Bits b) { return a * b; }))
      .Case<arith::DivSIOp>(
          binary([](Bits a, Bits b) { return b.isZero() ? b : a.sdiv(b); }))
      .Case<arith::DivUIOp>(
          binary([](Bits a, Bits b) { return b.isZero() ? b : a.udiv(b); }))
      .Case<arith::RemSIOp>(
          binary([](Bits a, Bits b) { return b.isZero() ? b : a.srem(b); }))
      .Case<arith::RemUIOp>(
          binary([](Bits a, Bits b) { return b.isZero() ? b : a.urem(b); }))
      .Case<arith::AndIOp>(binary([](Bits a, Bits b) { return a & b; }))
      .Case<arith::OrIOp>(binary([](Bits a, Bits b) { return a | b; }))
      .Case<arith::XOrIOp>(binary([](Bits a, Bits b) { return a ^ b; }))
      .Case<arith::MaxSIOp>(
          binary([](Bits a, Bits b) { return a.sgt(b) ? a : b; }))
      .Case<arith::MinSIOp>(
          binary([](Bits a, Bits b) { return a.slt(b) ? a : b; }))
      .Case([](arith::CmpIOp op) {
        return onBits(op, [predicate = op.getPredicate()](Bits a, Bits b) {
          return APInt(1, arith::applyCmpPredicate(predicate, a, b));
        });
      })
      .Case<arith::TruncIOp, arith::IndexCastOp>([](Operation *op) {
        return onBits(op, [width = getWidth(op->getResult(0))](Bits a, Bits) {
          return a.sextOrTrunc(width);
        });
      })
      .Case<arith::ExtSIOp, arith::SIToFPOp>(
          [](Operation *op) { return convertInteger(op, /*isSigned=*/true); })
      .Case<arith::ExtUIOp, arith::UIToFPOp>(
          [](Operation *op) { return convertInteger(op, /*isSigned=*/false); })
      .Case<arith::FPToSIOp>([](Operation *op) -> ScalarFunction {
        long double limit = std::ldexp(1.0L, getWidth(op->getResult(0)) - 1);
        return [limit](Operands x) {
          Estimate y = applyMonotone(x[0], truncl);
          return y.getLower() >= -limit && y.getUpper() < limit
                     ? y
                     : Estimate::getUnbounded();
        };
      })
      .Default([](Operation *) { return nullptr; });
}

//===----------------------------------------------------------------------===//
// Entry points
//===----------------------------------------------------------------------===//

Estimate reference::getConstant(Attribute attribute) {
  if (auto integer = dyn_cast<IntegerAttr>(attribute))
    return {fromBits(integer.getValue())};
  return {cast<FloatAttr>(attribute).getValueAsDouble()};
}

static bool isRepresentable(Type type) {
  if (auto tensor = dyn_cast<RankedTensorType>(type))
    type = tensor.getElementType();
  if (auto integer = dyn_cast<IntegerType>(type))
    return integer.getWidth() > 0 && integer.getWidth() <= 64;
  return isa<IndexType, Float8E4M3FNType, Float8E5M2Type, Float16Type,
             BFloat16Type, Float32Type, Float64Type>(type);
}

ScalarFunction reference::getScalarFunction(Operation *op) {
  if (!llvm::all_of(op->getOperandTypes(), isRepresentable) ||
      !llvm::all_of(op->getResultTypes(), isRepresentable))
    return nullptr;
  if (auto truncation = dyn_cast<arith::TruncFOp>(op))
    if (truncation.getRoundingmode().value_or(
            arith::RoundingMode::to_nearest_even) !=
        arith::RoundingMode::to_nearest_even)
      return nullptr;
  if (auto constant = dyn_cast<arith::ConstantOp>(op)) {
    if (!isa<IntegerAttr, FloatAttr>(constant.getValue()))
      return nullptr;
    return
        [value = getConstant(constant.getValue())](Operands) { return value; };
  }
  if (ScalarFunction function = getFloatFunction(op))
    return function;
  return getIntegerFunction(op);
}

Estimate reference::extract(const Tensor &tensor, Operands indices) {
  int64_t position = 0;
  for (auto [index, size] : llvm::zip_equal(indices, tensor.shape)) {
    if (!index.isExact() || index.value < 0 || index.value >= size)
      return Estimate::getUnbounded();
    position = position * size + static_cast<int64_t>(index.value);
  }
  return tensor.at(position);
}
