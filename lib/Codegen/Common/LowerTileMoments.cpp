//===- LowerTileMoments.cpp - A tile's moments as linalg reductions -------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Codegen/Passes.h"
#include "norm/Conversion/NormToLinalg/Tiles.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERTILEMOMENTSPASS
#include "norm/Codegen/Passes.h.inc"

namespace {
struct LowerTileMomentsPass
    : impl::LowerTileMomentsPassBase<LowerTileMomentsPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateTileMomentsToLinalgPatterns(patterns);
    populateTileSumToLinalgPatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace

} // namespace mlir::norm::codegen
