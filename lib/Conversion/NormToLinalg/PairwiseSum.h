//===- PairwiseSum.h - Long sums without a wider type -----------*- C++ -*-===//

#ifndef NORM_LIB_CONVERSION_NORMTOLINALG_PAIRWISESUM_H
#define NORM_LIB_CONVERSION_NORMTOLINALG_PAIRWISESUM_H

#include "Dialect/Norm/Utils/LinalgBuilders.h"

namespace mlir::norm {

/// The most terms that a pairwise sum adds in sequence.
inline constexpr int64_t kMaxChain = 32;

/// Whether `type` proves that its `axes` have at most `limit` points.
bool hasAtMost(ShapedType type, ArrayRef<int64_t> axes, int64_t limit);

/// Whether a sum over `axes` of `type` may be longer than `kMaxChain`.
bool needsPairwiseSum(ShapedType type, ArrayRef<int64_t> axes);

/// Sums the values of `term` over `axes` of the first input, of which there is
/// at least one. Each of m terms goes through at most `kMaxChain + log2(m)`
/// roundings to `type`.
Value buildPairwiseSum(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                       ArrayRef<int64_t> axes, Type type, ScalarBody term);

} // namespace mlir::norm

#endif // NORM_LIB_CONVERSION_NORMTOLINALG_PAIRWISESUM_H
