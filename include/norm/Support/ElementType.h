//===- ElementType.h - The types of a tensor's elements ---------*- C++ -*-===//

#ifndef NORM_SUPPORT_ELEMENTTYPE_H
#define NORM_SUPPORT_ELEMENTTYPE_H

#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace mlir::norm {

/// Integers are signed. An I1 takes a byte, which is 0 or 1.
enum class ElementType { F16, BF16, F32, F64, I1, I8, I16, I32, I64 };

/// As MLIR spells it.
llvm::StringRef getName(ElementType type);
int64_t getByteSize(ElementType type);
constexpr bool isFloat(ElementType type) { return type <= ElementType::F64; }

/// A binary floating-point format.
struct FloatFormat {
  /// Excludes the leading bit.
  int fractionBits;
  /// Normal numbers have exponents from 1 - maxExponent to maxExponent.
  int maxExponent;
};

/// `type` must be a float.
constexpr FloatFormat getFloatFormat(ElementType type) {
  switch (type) {
  case ElementType::F16:
    return {10, 15};
  case ElementType::BF16:
    return {7, 127};
  case ElementType::F32:
    return {23, 127};
  default:
    return {52, 1023};
  }
}

/// Reads an element. A long double holds every value of every type.
long double loadElement(ElementType type, const void *from);

/// Writes an element, rounded to nearest even. For a float, `value` must be a
/// double's; for an integer, in the type's range.
void storeElement(ElementType type, void *to, long double value);

} // namespace mlir::norm

#endif // NORM_SUPPORT_ELEMENTTYPE_H
