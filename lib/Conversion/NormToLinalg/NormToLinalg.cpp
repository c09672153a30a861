//===- NormToLinalg.cpp - The conversion to linalg ------------------------===//

#include "norm/Conversion/NormToLinalg/NormToLinalg.h"

#include "Reductions.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Dialect/Norm/IR/Assertions.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

namespace mlir::norm {
#define GEN_PASS_DEF_CONVERTNORMTOLINALGPASS
#include "norm/Conversion/NormToLinalg/NormToLinalg.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;

static void assertSizes(SizeRequirementsOpInterface op) {
  OpBuilder b(op);
  for (const SizeCheck &check : buildSizeAssertions(b, op))
    cf::AssertOp::create(b, op.getLoc(), check.holds, check.message);
}

static void dropCollectives(Operation *root) {
  root->walk([](AllReduceOp op) {
    if (op.getScope())
      return;
    op.replaceAllUsesWith(op.getInputs());
    op.erase();
  });
  root->walk([](WorldOp op) {
    if (op->use_empty())
      op.erase();
  });
}

void norm::populateNormToLinalgPatterns(RewritePatternSet &patterns,
                                        bool accumulateInF64) {
  populateDecomposePatterns(patterns);
  populateMomentsToLinalgPatterns(patterns, accumulateInF64);
  populateSumToLinalgPatterns(patterns, accumulateInF64);
}

namespace {
struct ConvertNormToLinalgPass
    : norm::impl::ConvertNormToLinalgPassBase<ConvertNormToLinalgPass> {
  using Base::Base;

  void runOnOperation() override {
    if (checkSizes)
      getOperation()->walk(assertSizes);

    RewritePatternSet decomposition(&getContext());
    populateDecomposePatterns(decomposition);
    walkAndApplyPatterns(getOperation(), std::move(decomposition));

    if (singleRank)
      dropCollectives(getOperation());

    RewritePatternSet reductions(&getContext());
    populateMomentsToLinalgPatterns(reductions, accumulateInF64);
    populateSumToLinalgPatterns(reductions, accumulateInF64);
    walkAndApplyPatterns(getOperation(), std::move(reductions));
  }
};
} // namespace
