//===- SplitTraining.cpp - Training as statistics and inference -----------===//

#include "Steps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

namespace mlir::norm {
#define GEN_PASS_DEF_SPLITTRAININGPASS
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::decompose;

template <typename OpT>
static LogicalResult splitTraining(OpT op, PatternRewriter &rewriter) {
  Steps steps(op, rewriter);
  steps.takeStatistics(steps.buildMoments());
  Value y = BatchNormInferenceOp::create(
      steps.b, steps.input, steps.mean, steps.variance, steps.scale, steps.bias,
      op.getFeatureAxesAttr(), op.getEpsilonAttr(), op.getEpsilonModeAttr());
  if (steps.mask)
    y = steps.map(
        {y, steps.getMask()},
        [](const Arithmetic &m, ValueRange in) {
          return m.keep(m.get(in[0]), in[1]);
        },
        getElementTypeOrSelf(y));
  steps.replaceOp({y, steps.mean, steps.variance, steps.count});
  return success();
}

void norm::populateSplitTrainingPatterns(RewritePatternSet &patterns) {
  patterns.add(splitTraining<BatchNormOp>);
  patterns.add(splitTraining<SyncBatchNormOp>);
}

namespace {
struct SplitTrainingPass
    : norm::impl::SplitTrainingPassBase<SplitTrainingPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateSplitTrainingPatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
