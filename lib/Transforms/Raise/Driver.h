//===- Driver.h - Rewriting that leaves other ops alone ---------*- C++ -*-===//

#ifndef NORM_TRANSFORMS_RAISE_DRIVER_H
#define NORM_TRANSFORMS_RAISE_DRIVER_H

#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::norm {

/// Applies `patterns` from the last op to the first, and erases what they leave
/// dead. Unlike the default driver, it folds and moves nothing.
inline LogicalResult applyPatternsOnly(Operation *op,
                                       RewritePatternSet &&patterns) {
  return applyPatternsGreedily(
      op, std::move(patterns),
      GreedyRewriteConfig()
          .setUseTopDownTraversal(false)
          .enableFolding(false)
          .enableConstantCSE(false)
          .setRegionSimplificationLevel(GreedySimplifyRegionLevel::Disabled));
}

} // namespace mlir::norm

#endif // NORM_TRANSFORMS_RAISE_DRIVER_H
