//===- TestPasses.cpp - Passes that only the tests need -------------------===//

#include "Conversion/NormToLinalg/Tiles.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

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

struct TestListOpsPass : PassWrapper<TestListOpsPass, OperationPass<>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(TestListOpsPass)

  StringRef getArgument() const override { return "test-list-scalar-ops"; }
  StringRef getDescription() const override {
    return "Print each arith and math op with the names of its attributes";
  }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<arith::ArithDialect, math::MathDialect>();
  }

  void runOnOperation() override {
    // In MLIR 22, `getRegisteredOperationsByDialect` misses some.
    for (RegisteredOperationName op : getContext().getRegisteredOperations())
      if (isa<arith::ArithDialect, math::MathDialect>(op.getDialect())) {
        llvm::outs() << op;
        for (StringAttr attribute : op.getAttributeNames())
          llvm::outs() << ' ' << attribute.getValue();
        llvm::outs() << '\n';
      }
  }
};
} // namespace

// The build links this file into norm-opt only when it builds the tests.
static PassRegistration<TestTileMomentsPass> tileMoments;
static PassRegistration<TestListOpsPass> listOps;
