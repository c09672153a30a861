//===- FlattenVectors.cpp - Vector operations that LLVM has ---------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "norm/Codegen/Passes.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_FLATTENVECTORSPASS
#include "norm/Codegen/Passes.h.inc"

namespace {
/// Splits an elementwise op on a matrix into one per row. Left whole, a matrix
/// becomes an LLVM array that each op takes apart and puts together again.
struct SplitRows : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    auto type = op->getNumResults() == 1
                    ? dyn_cast<VectorType>(op->getResult(0).getType())
                    : VectorType();
    if (!type || type.getRank() != 2)
      return failure();
    Location loc = op->getLoc();
    Type rowType = VectorType(VectorType::Builder(type).dropDim(0));
    Value matrix = ub::PoisonOp::create(rewriter, loc, type);
    for (int64_t row : llvm::seq(type.getDimSize(0))) {
      SmallVector<Value> operands = op->getOperands();
      for (Value &operand : operands)
        if (isa<VectorType>(operand.getType()))
          operand = rewriter.createOrFold<vector::ExtractOp>(loc, operand, row);
      matrix = vector::InsertOp::create(
          rewriter, loc, clone(rewriter, op, rowType, operands)->getResult(0),
          matrix, row);
    }
    rewriter.replaceOp(op, matrix);
    return success();
  }
};

struct FlattenVectorsPass : impl::FlattenVectorsPassBase<FlattenVectorsPass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    patterns.add<SplitRows>(&getContext());
    arith::populateCeilFloorDivExpandOpsPatterns(patterns);
    vector::populateVectorBroadcastLoweringPatterns(patterns);
    vector::populateVectorFromElementsUnrollPatterns(patterns);
    vector::populateVectorInsertExtractStridedSliceTransforms(patterns);
    vector::populateVectorMaskOpLoweringPatterns(patterns);
    vector::populateVectorMaskMaterializationPatterns(
        patterns, /*force32BitVectorIndices=*/true);
    vector::populateVectorShapeCastLoweringPatterns(patterns);
    vector::populateVectorTransposeLoweringPatterns(
        patterns, vector::VectorTransposeLowering::EltWise);
    if (failed(applyPatternsGreedily(
            getOperation(), std::move(patterns),
            GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::norm::codegen
