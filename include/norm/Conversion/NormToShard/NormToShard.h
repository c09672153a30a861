//===- NormToShard.h - Collectives in the shard dialect ---------*- C++ -*-===//

#ifndef NORM_CONVERSION_NORMTOSHARD_NORMTOSHARD_H
#define NORM_CONVERSION_NORMTOSHARD_NORMTOSHARD_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class RewritePatternSet;
} // namespace mlir

namespace mlir::norm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "norm/Conversion/NormToShard/NormToShard.h.inc"

/// Rewrites each `norm.all_reduce` over a `norm.subgrid` as `shard.all_reduce`.
void populateNormToShardPatterns(RewritePatternSet &patterns);

} // namespace mlir::norm

#endif // NORM_CONVERSION_NORMTOSHARD_NORMTOSHARD_H
