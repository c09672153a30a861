//===- TestPasses.cpp - Passes that expose patterns to the tests ----------===//

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Conversion/NormToLinalg/Tiles.h"

using namespace mlir;

namespace {
struct TestTileMomentsPass : PassWrapper<TestTileMomentsPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TestTileMomentsPass)

  StringRef getArgument() const override { return "test-tile-moments"; }
  StringRef getDescription() const override {
    return "Apply populateTileMomentsToLinalgPatterns";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<linalg::LinalgDialect>();
  }

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    norm::populateTileMomentsToLinalgPatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace

// The build links this file into norm-opt only when it builds the tests.
static PassRegistration<TestTileMomentsPass> registration;
