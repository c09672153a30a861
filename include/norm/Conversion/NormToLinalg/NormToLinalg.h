//===- NormToLinalg.h - The conversion to linalg ----------------*- C++ -*-===//

#ifndef NORM_CONVERSION_NORMTOLINALG_NORMTOLINALG_H
#define NORM_CONVERSION_NORMTOLINALG_NORMTOLINALG_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace mlir::norm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "norm/Conversion/NormToLinalg/NormToLinalg.h.inc"

/// Every rewrite of `--convert-norm-to-linalg`, for a driver that also visits
/// the ops that patterns create. Dynamic sizes are not checked.
void populateNormToLinalgPatterns(RewritePatternSet &patterns,
                                  bool accumulateInF64 = true);

/// Lowers `norm.moments` of any shape, as `--convert-norm-to-linalg` does.
void populateMomentsToLinalgPatterns(RewritePatternSet &patterns,
                                     bool accumulateInF64 = true);

/// The same for `norm.sum`.
void populateSumToLinalgPatterns(RewritePatternSet &patterns,
                                 bool accumulateInF64 = true);

/// The most rows whose moments stay accurate when summed in the statistics' own
/// type.
inline constexpr int64_t kMaxTileRows = 64;

/// Lowers `norm.moments` of a tile: a static, non-empty tensor with at most
/// `kMaxTileRows` rows, reduced over `axes([0])`. Other moments are left alone.
///
/// The lowering makes two passes about row 0, so a mask must be a prefix mask:
/// if any row counts, row 0 does. Besides constants, `tensor.empty` and the
/// slice of row 0, it emits only ops that `linalg::vectorize` accepts.
void populateTileMomentsToLinalgPatterns(RewritePatternSet &patterns);

/// The same for `norm.sum`.
void populateTileSumToLinalgPatterns(RewritePatternSet &patterns);

} // namespace mlir::norm

#endif // NORM_CONVERSION_NORMTOLINALG_NORMTOLINALG_H
