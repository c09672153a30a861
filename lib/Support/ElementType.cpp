//===- ElementType.cpp - The types of a tensor's elements -----------------===//

#include "norm/Support/ElementType.h"

#include "Support/HostTensor.h"

#include "llvm/Support/ErrorHandling.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

using namespace mlir::norm;

static_assert(std::numeric_limits<long double>::digits >= 64,
              "a long double must hold any int64_t");

llvm::StringRef mlir::norm::getName(ElementType type) {
  static constexpr llvm::StringLiteral kNames[] = {
      "f16", "bf16", "f32", "f64",      "i1",    "i8",
      "i16", "i32",  "i64", "f8E4M3FN", "f8E5M2"};
  return kNames[static_cast<int>(type)];
}

int64_t mlir::norm::getByteSize(ElementType type) {
  static constexpr int64_t kSizes[] = {2, 2, 4, 8, 1, 1, 2, 4, 8, 1, 1};
  return kSizes[static_cast<int>(type)];
}

// APFloat does the same conversions, but too slowly for billions of elements.

static double powerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

static int getSignBit(FloatFormat format) { return 1 << (format.bits - 1); }

/// The first code that is not finite: infinity, or else the only NaN.
static int getOverflow(FloatFormat format) {
  return getSignBit(format) -
         (format.hasInfinity ? 1 << format.fractionBits : 1);
}

static double decode(int bits, FloatFormat format) {
  int one = 1 << format.fractionBits;
  int code = bits & ~getSignBit(format);
  int fraction = code & (one - 1);
  int biased = code >> format.fractionBits;
  double magnitude = fraction ? NAN : INFINITY;
  if (code < getOverflow(format))
    magnitude = (biased ? one + fraction : fraction) *
                powerOfTwo(std::max(biased - 1, 0) + format.minExponent -
                           format.fractionBits);
  return code == bits ? magnitude : -magnitude;
}

static int encode(double value, FloatFormat format) {
  int sign = std::signbit(value) ? getSignBit(format) : 0;
  int overflow = getOverflow(format);
  if (std::isnan(value))
    return sign | overflow | 1 << (format.fractionBits - 1);
  double magnitude = std::fabs(value);
  int biased = static_cast<int>(std::bit_cast<uint64_t>(magnitude) >> 52);
  int exponent = std::max(biased - 1023, format.minExponent);
  if (exponent > format.maxExponent)
    return sign | overflow;
  // The leading bit, and a carry from rounding, each add one to the exponent.
  auto units = static_cast<int>(
      std::lrint(magnitude * powerOfTwo(format.fractionBits - exponent)));
  int code = ((exponent - format.minExponent) << format.fractionBits) + units;
  return sign | std::min(code, overflow);
}

template <typename T>
static T load(const void *from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <typename T>
static void store(void *to, T value) {
  std::memcpy(to, &value, sizeof value);
}

long double mlir::norm::loadElement(ElementType type, const void *from) {
  switch (type) {
  case ElementType::F8E4M3FN:
  case ElementType::F8E5M2:
    return decode(load<uint8_t>(from), getFloatFormat(type));
  case ElementType::F16:
  case ElementType::BF16:
    return decode(load<uint16_t>(from), getFloatFormat(type));
  case ElementType::F32:
    return load<float>(from);
  case ElementType::F64:
    return load<double>(from);
  case ElementType::I1:
    return load<uint8_t>(from) != 0;
  case ElementType::I8:
    return load<int8_t>(from);
  case ElementType::I16:
    return load<int16_t>(from);
  case ElementType::I32:
    return load<int32_t>(from);
  case ElementType::I64:
    return load<int64_t>(from);
  }
  llvm_unreachable("unknown element type");
}

void mlir::norm::storeElement(ElementType type, void *to, long double value) {
  switch (type) {
  case ElementType::F8E4M3FN:
  case ElementType::F8E5M2:
    return store<uint8_t>(
        to, encode(static_cast<double>(value), getFloatFormat(type)));
  case ElementType::F16:
  case ElementType::BF16:
    return store<uint16_t>(
        to, encode(static_cast<double>(value), getFloatFormat(type)));
  case ElementType::F32:
    return store(to, static_cast<float>(value));
  case ElementType::F64:
    return store(to, static_cast<double>(value));
  case ElementType::I1:
  case ElementType::I8:
    return store(to, static_cast<int8_t>(value));
  case ElementType::I16:
    return store(to, static_cast<int16_t>(value));
  case ElementType::I32:
    return store(to, static_cast<int32_t>(value));
  case ElementType::I64:
    return store(to, static_cast<int64_t>(value));
  }
}
