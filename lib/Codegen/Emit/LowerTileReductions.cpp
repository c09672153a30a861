//===- LowerTileReductions.cpp - A tile's reductions as linalg ------------===//

#include "Codegen/Passes.h"
#include "Conversion/NormToLinalg/Tiles.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERTILEREDUCTIONSPASS
#include "Codegen/Passes.h.inc"

namespace {
struct LowerTileReductionsPass
    : impl::LowerTileReductionsPassBase<LowerTileReductionsPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateTileMomentsToLinalgPatterns(patterns);
    populateTileSumToLinalgPatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace

} // namespace mlir::norm::codegen
