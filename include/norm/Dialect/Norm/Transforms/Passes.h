//===- Passes.h - Passes on the norm dialect --------------------*- C++ -*-===//

#ifndef NORM_DIALECT_NORM_TRANSFORMS_PASSES_H
#define NORM_DIALECT_NORM_TRANSFORMS_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace mlir::norm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"

/// The patterns of `--norm-decompose`.
void populateDecomposePatterns(RewritePatternSet &patterns);

/// The patterns of `--norm-split-training`.
void populateSplitTrainingPatterns(RewritePatternSet &patterns);

/// The patterns of `--norm-fold-into-weights`.
void populateFoldIntoWeightsPatterns(RewritePatternSet &patterns,
                                     bool allowUnchecked = false);

/// The patterns of `--norm-raise`. Apply them from the last op to the first, as
/// the greedy driver does by default, or scales and biases stay outside.
void populateRaisePatterns(RewritePatternSet &patterns);

} // namespace mlir::norm

#endif // NORM_DIALECT_NORM_TRANSFORMS_PASSES_H
