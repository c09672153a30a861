//===- Tiles.h - Reductions of a tile as linalg -----------------*- C++ -*-===//

#ifndef NORM_CONVERSION_NORMTOLINALG_TILES_H
#define NORM_CONVERSION_NORMTOLINALG_TILES_H

#include <cstdint>

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace mlir::norm {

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

#endif // NORM_CONVERSION_NORMTOLINALG_TILES_H
