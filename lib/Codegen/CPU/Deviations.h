//===- Deviations.h - Moments from one pass ---------------------*- C++ -*-===//
//
// A CPU has too few registers for two passes over a tall tile, and the merge of
// a short one costs as much as its passes. So moments take one pass, which sums
// the deviations from a center and their squares. That is accurate as long as
// the center is within a few standard deviations of the mean.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_CPU_DEVIATIONS_H
#define NORM_CODEGEN_CPU_DEVIATIONS_H

#include "Codegen/Emit/Tiles.h"

namespace mlir::norm::codegen {

/// The squares about a center may be this many times those about the mean.
/// Their rounding errors grow as much in the variance.
inline constexpr int64_t kMaxExcess = 4;

bool takesPlainMoments(const Phase &phase);
/// A reduction of `size` sums, in the type of the phase's own.
Reduction getSums(const Phase &phase, int64_t size);

/// In the element type of `like`.
Value toFloat(KernelBuilder &b, const Index &n, Value like);
/// `vector / max(count, 1)`, with a division that loops need not repeat.
Value divide(KernelBuilder &b, Value vector, const Index &count);

/// The moments of `count` values, from the sums of their deviations from
/// `center` and of the squares. The mean is left as a center and an error.
Partial getMoments(KernelBuilder &b, Value center, const Index &count,
                   const Partial &sums);
/// Squares that underflow can leave m2 just below zero.
Value clampM2(KernelBuilder &b, Value m2);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_DEVIATIONS_H
