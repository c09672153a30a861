//===- Float8.cpp - Converting 8-bit floats -------------------------------===//
//
// Upstream expands neither type. It only calls APFloat, an element at a time.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Legalize/Float8.h"
#include "Codegen/Legalize/Lanes.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/Matchers.h"

namespace mlir::norm::codegen {

namespace {
struct Format {
  explicit Format(FloatType type) {
    const llvm::fltSemantics &semantics = type.getFloatSemantics();
    fractionBits = static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1;
    minExponent = APFloat::semanticsMinExponent(semantics);
    hasInfinity = APFloat::semanticsHasInf(semantics);
    largest = APFloat::getLargest(semantics).convertToFloat();
    lastStep = std::ldexp(1.0F, std::ilogb(largest) - fractionBits);
  }

  int fractionBits, minExponent;
  bool hasInfinity;
  /// The largest finite value, and its distance from the one below.
  float largest, lastStep;
};
} // namespace

Number roundToFloat8(const Number &x, FloatType narrow) {
  constexpr int kFractionBits = 23, kBias = 127;
  Format format(narrow);
  // Infinity and NaN have the codes that the values past the largest would
  // have: the next for overflow, and the third for E5M2's quiet NaN.
  auto getBitsPastLargest = [&](float steps) {
    return llvm::bit_cast<int32_t>(format.largest + steps * format.lastStep);
  };
  Number bits = x.getBits();
  Number magnitude =
      (bits & INT32_MAX).apply<arith::MinSIOp>(getBitsPastLargest(1));
  if (format.hasInfinity)
    magnitude = select(isNaN(x), getBitsPastLargest(3), magnitude);

  // An addition does the rounding, of subnormals too. The addend's last place
  // is worth the result's, and its low bits hold the result's exponent, so the
  // sum's low byte is the code.
  int least = format.minExponent + kBias;
  Number exponent = (magnitude >> kFractionBits).apply<arith::MaxSIOp>(least);
  Number addend =
      exponent * ((1 << kFractionBits) + (1 << format.fractionBits)) +
      (((kFractionBits - format.fractionBits) << kFractionBits) -
       (least << format.fractionBits));
  Number code = (x.withBits(magnitude) + x.withBits(addend)).getBits();
  return (code | (bits >> 24 & 0x80))
      .convert<arith::TruncIOp>(x.getBuilder().getI8Type())
      .convert<arith::BitcastOp>(narrow);
}

/// Converts two scalars to the bytes of an i16.
static Value roundPair(const Number &low, const Number &high, FloatType narrow,
                       bool saturates) {
  ImplicitLocOpBuilder &b = low.getBuilder();
  Format format(narrow);
  StringRef intrinsic = format.hasInfinity ? "llvm.nvvm.ff.to.e5m2x2.rn"
                                           : "llvm.nvvm.ff.to.e4m3x2.rn";
  Number pair(b, LLVM::CallIntrinsicOp::create(
                     b, b.getI16Type(), b.getStringAttr(intrinsic),
                     ValueRange{high.get(), low.get()})
                     .getResult(0));
  if (saturates)
    return pair.get();
  // The instruction stops at the largest value, one code short of overflow.
  // E4M3FN's largest is even, so there a tie stays finite.
  float tie = format.largest + format.lastStep / 2;
  for (auto [x, unit] : {std::pair(low, 1), std::pair(high, 0x100)})
    pair = select(format.hasInfinity ? abs(x) >= tie : abs(x) > tie,
                  pair + unit, pair);
  return pair.get();
}

/// What `clamped` is before it is clamped to ±`bound`, or null.
static Value matchClamp(Value clamped, double bound) {
  auto strip = [&]<typename OpT>(OpT op, double limit) -> Value {
    APFloat constant(0.0);
    return op && matchPattern(op.getRhs(), m_ConstantFloat(&constant)) &&
                   constant.convertToDouble() == limit
               ? op.getLhs()
               : Value();
  };
  auto stripUpper = [&](Value v) {
    return v ? strip(v.getDefiningOp<arith::MinimumFOp>(), bound) : v;
  };
  auto stripLower = [&](Value v) {
    return v ? strip(v.getDefiningOp<arith::MaximumFOp>(), -bound) : v;
  };
  Value inner = stripLower(stripUpper(clamped));
  return inner ? inner : stripUpper(stripLower(clamped));
}

Number roundPairsToFloat8(const Number &wide, FloatType narrow) {
  ImplicitLocOpBuilder &b = wide.getBuilder();
  Value unclamped = matchClamp(wide.get(), Format(narrow).largest);
  bool saturates = unclamped != nullptr;
  Number x = saturates ? Number(b, unclamped) : wide;
  auto type = dyn_cast<VectorType>(x.get().getType());
  if (!type)
    return Number(b, roundPair(x, x, narrow, saturates))
        .convert<arith::TruncIOp>(b.getI8Type())
        .convert<arith::BitcastOp>(narrow);

  int64_t lanes = type.getNumElements();
  Value flat = b.createOrFold<vector::ShapeCastOp>(
      VectorType::get(lanes, b.getF32Type()), x.get());
  auto getLane = [&](int64_t i) {
    return Number(b,
                  vector::ExtractOp::create(b, flat, std::min(i, lanes - 1)));
  };
  SmallVector<Value> pairs;
  for (int64_t i = 0; i < lanes; i += 2) {
    Number low = getLane(i);
    pairs.push_back(roundPair(low, getLane(i + 1), narrow, saturates));
  }
  Value codes = reinterpret(
      b,
      vector::FromElementsOp::create(
          b, VectorType::get(std::ssize(pairs), b.getI16Type()), pairs),
      b.getI8Type());
  codes = shuffle(b, codes, codes, lanes, [](int64_t i) { return i; });
  codes = b.createOrFold<vector::ShapeCastOp>(type.clone(b.getI8Type()), codes);
  return Number(b, codes).convert<arith::BitcastOp>(narrow);
}

/// Goes through f16, whose subnormals neither flush nor slow a CPU down.
Number extendFloat8(const Number &x) {
  ImplicitLocOpBuilder &b = x.getBuilder();
  Format format(cast<FloatType>(x.getElementType())), half(b.getF16Type());
  int shift = half.fractionBits - format.fractionBits;
  Number bits = x.getBits().convert<arith::ExtSIOp>(b.getI16Type()) << shift;
  if (!format.hasInfinity) {
    // The exponent is a bit shorter than f16's, and the sign has filled that.
    int nan = INT8_MAX << shift;
    bits = select(equal(bits & nan, nan), INT16_MAX, bits & (INT16_MIN | nan));
  }
  Number wide = bits.convert<arith::BitcastOp>(b.getF16Type())
                    .convert<arith::ExtFOp>(b.getF32Type());
  int rebias = format.minExponent - half.minExponent;
  return rebias ? wide * (1 << rebias) : wide;
}

} // namespace mlir::norm::codegen
