//===- Decompose.cpp - Normalizations as primitives and linalg ------------===//

#include "Steps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

namespace mlir::norm {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::decompose;

template <typename OpT>
static LogicalResult decomposeForward(OpT op, PatternRewriter &rewriter) {
  Steps steps(op, rewriter);
  if (!steps.variance)
    steps.takeStatistics(steps.buildMoments());
  steps.replaceOp(
      {steps.buildOutput(), steps.mean, steps.variance, steps.count});
  return success();
}

static LogicalResult decomposeRMSNorm(RMSNormOp op, PatternRewriter &rewriter) {
  Steps steps(op, rewriter);
  steps.takeStatistics(steps.buildMomentsAboutZero());
  steps.replaceOp({steps.buildOutput(), steps.variance});
  return success();
}

template <typename OpT, bool Frozen = false>
static LogicalResult decomposeGradient(OpT op, PatternRewriter &rewriter) {
  Steps steps(op, rewriter);
  steps.replaceOp(steps.buildGradients(Frozen));
  return success();
}

void norm::populateDecomposePatterns(RewritePatternSet &patterns) {
  patterns.add(decomposeForward<BatchNormOp>);
  patterns.add(decomposeForward<SyncBatchNormOp>);
  patterns.add(decomposeForward<BatchNormInferenceOp>);
  patterns.add(decomposeForward<GroupNormOp>);
  patterns.add(decomposeForward<LayerNormOp>);
  patterns.add(decomposeRMSNorm);
  patterns.add(decomposeGradient<BatchNormGradOp>);
  patterns.add(decomposeGradient<SyncBatchNormGradOp>);
  patterns.add(decomposeGradient<BatchNormInferenceGradOp, /*Frozen=*/true>);
  patterns.add(decomposeGradient<GroupNormGradOp>);
  patterns.add(decomposeGradient<LayerNormGradOp>);
  patterns.add(decomposeGradient<RMSNormGradOp>);
  patterns.add(decomposeFisher);
  patterns.add(decomposeUpdateRunning);
}

namespace {
struct DecomposePass : norm::impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateDecomposePatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
