//===- Float8.h - Converting 8-bit floats -----------------------*- C++ -*-===//
//
// These types are only stored. Once their conversions are spelled out, what is
// left moves their bits, and becomes i8 in the LLVM dialect.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_LEGALIZE_FLOAT8_H
#define NORM_CODEGEN_LEGALIZE_FLOAT8_H

#include "Codegen/Legalize/Number.h"

namespace mlir::norm::codegen {

/// Whether the elements of `type` are one of the 8-bit floats that compile.
inline bool isFloat8(Type type) {
  return isa<Float8E4M3FNType, Float8E5M2Type>(getElementTypeOrSelf(type));
}

/// Rounds an f32 to nearest even. Overflow gives infinity, or NaN in a type
/// that has none.
Number roundToFloat8(const Number &x, FloatType narrow);

/// The same, with a GPU's instruction that converts two values.
Number roundPairsToFloat8(const Number &wide, FloatType narrow);

/// Gives the f32 of the same value.
Number extendFloat8(const Number &x);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_FLOAT8_H
