//===- DecomposeSoftmax.cpp - linalg.softmax as reductions ----------------===//

#include "Codegen/Passes.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_DECOMPOSESOFTMAXPASS
#include "Codegen/Passes.h.inc"

static LogicalResult decompose(linalg::SoftmaxOp op,
                               PatternRewriter &rewriter) {
  // The op's verifier allows more than its decomposition can handle.
  Type type = getElementTypeOrSelf(op.getInput());
  if (!op.hasPureTensorSemantics() || !isa<FloatType>(type) ||
      type != getElementTypeOrSelf(op.getOutput()))
    return failure();
  FailureOr<SmallVector<Value>> results = op.decomposeOperation(rewriter);
  if (succeeded(results))
    rewriter.replaceOp(op, *results);
  return results;
}

namespace {
struct DecomposeSoftmaxPass
    : impl::DecomposeSoftmaxPassBase<DecomposeSoftmaxPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add(decompose);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace

} // namespace mlir::norm::codegen
