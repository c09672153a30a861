//===- VectorizeTiles.cpp - From ops on tiles to ops on vectors -----------===//

#include "Codegen/Passes.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/Transforms/Transforms.h"
#include "mlir/Dialect/UB/IR/UBOps.h"
#include "mlir/Dialect/Vector/Transforms/LoweringPatterns.h"
#include "mlir/Dialect/Vector/Transforms/VectorRewritePatterns.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_VECTORIZETILESPASS
#include "Codegen/Passes.h.inc"

/// Upstream forwards a write to a read of the same tensor. This does so for the
/// other two things that a tile reads: a constant, and a row of a tile.
static LogicalResult forwardRead(vector::TransferReadOp read,
                                 PatternRewriter &rewriter) {
  if (read.getMask() || !read.getPermutationMap().isIdentity() ||
      read.getShapedType().getShape() != read.getVectorType().getShape() ||
      !areAllConstantIntValue(getAsOpFoldResult(read.getIndices()), 0))
    return failure();
  if (DenseElementsAttr constant;
      matchPattern(read.getBase(), m_Constant(&constant))) {
    rewriter.replaceOpWithNewOp<arith::ConstantOp>(
        read, constant.reshape(read.getVectorType()));
    return success();
  }
  auto slice = read.getBase().getDefiningOp<tensor::ExtractSliceOp>();
  auto write = slice
                   ? slice.getSource().getDefiningOp<vector::TransferWriteOp>()
                   : nullptr;
  if (!write || write.getMask() || !write.getPermutationMap().isIdentity() ||
      !areAllConstantIntValue(getAsOpFoldResult(write.getIndices()), 0) ||
      !areAllConstantIntValue(slice.getMixedOffsets(), 0) ||
      !slice.hasUnitStride() || slice.getStaticSizes().front() != 1 ||
      write.getVectorType().getShape().drop_front() !=
          read.getVectorType().getShape())
    return failure();
  rewriter.replaceOpWithNewOp<vector::ExtractOp>(read, write.getVector(), 0);
  return success();
}

/// Sums the rows of a matrix. Upstream's lowering is one chain of additions
/// that may not contract, which is twice the latency and loses the FMAs.
static LogicalResult sumRows(vector::MultiDimReductionOp op,
                             PatternRewriter &rewriter) {
  VectorType type = op.getSourceVectorType();
  if (op.getKind() != vector::CombiningKind::ADD || type.getRank() != 2 ||
      !isa<FloatType>(type.getElementType()) ||
      op.getReductionDims() != ArrayRef<int64_t>{0})
    return failure();
  auto add = [&](Value sum, Value term) -> Value {
    if (!sum || !term)
      return sum ? sum : term;
    return arith::AddFOp::create(rewriter, op.getLoc(), sum, term,
                                 arith::FastMathFlags::contract);
  };
  std::array<Value, 2> chains;
  if (!matchPattern(op.getAcc(), m_AnyZeroFloat()))
    chains[0] = op.getAcc();
  // A second chain costs an addition, which a short sum does not repay.
  int64_t count = type.getDimSize(0) > 4 ? 2 : 1;
  for (int64_t row : llvm::seq(type.getDimSize(0)))
    chains[row % count] = add(
        chains[row % count],
        vector::ExtractOp::create(rewriter, op.getLoc(), op.getSource(), row));
  rewriter.replaceOp(op, add(chains[0], chains[1]));
  return success();
}

/// A row of a value that is given per row, such as a mask, is one element.
static LogicalResult extractRowOfColumn(vector::ExtractOp op,
                                        PatternRewriter &rewriter) {
  auto transpose = op.getSource().getDefiningOp<vector::TransposeOp>();
  auto spread = transpose
                    ? transpose.getVector().getDefiningOp<vector::BroadcastOp>()
                    : nullptr;
  auto column = spread ? dyn_cast<VectorType>(spread.getSourceType()) : nullptr;
  if (!column || op.getNumIndices() != 1 ||
      transpose.getPermutation() != ArrayRef<int64_t>{1, 0} ||
      column.getShape() != op.getSourceVectorType().getShape().take_front())
    return failure();
  rewriter.replaceOpWithNewOp<vector::BroadcastOp>(
      op, op.getType(),
      rewriter.createOrFold<vector::ExtractOp>(op.getLoc(), spread.getSource(),
                                               op.getMixedPosition()));
  return success();
}

namespace {
/// Splits an elementwise op on a matrix into one per row. Left whole, a matrix
/// becomes an LLVM array that each op takes apart and puts together again.
struct SplitRows : OpTraitRewritePattern<OpTrait::Elementwise> {
  using OpTraitRewritePattern::OpTraitRewritePattern;

  LogicalResult matchAndRewrite(Operation *op,
                                PatternRewriter &rewriter) const override {
    auto isMatrix = [](Type type) {
      return isa<VectorType>(type) && cast<VectorType>(type).getRank() == 2;
    };
    if (llvm::none_of(op->getResultTypes(), isMatrix))
      return failure();
    Location loc = op->getLoc();
    SmallVector<Type> rowTypes;
    SmallVector<Value> matrices;
    for (Type type : op->getResultTypes()) {
      rowTypes.push_back(
          VectorType(VectorType::Builder(cast<VectorType>(type)).dropDim(0)));
      matrices.push_back(ub::PoisonOp::create(rewriter, loc, type));
    }
    auto type = cast<VectorType>(op->getResult(0).getType());
    for (int64_t row : llvm::seq(type.getDimSize(0))) {
      SmallVector<Value> operands = op->getOperands();
      for (Value &operand : operands)
        if (isa<VectorType>(operand.getType()))
          operand = rewriter.createOrFold<vector::ExtractOp>(loc, operand, row);
      for (auto [matrix, result] : llvm::zip(
               matrices, clone(rewriter, op, rowTypes, operands)->getResults()))
        matrix = vector::InsertOp::create(rewriter, loc, result, matrix, row);
    }
    rewriter.replaceOp(op, matrices);
    return success();
  }
};

struct VectorizeTilesPass : impl::VectorizeTilesPassBase<VectorizeTilesPass> {
  void runOnOperation() override {
    MLIRContext *context = &getContext();
    IRRewriter rewriter(context);
    WalkResult result = getOperation()->walk([&](linalg::LinalgOp op) {
      rewriter.setInsertionPoint(op);
      FailureOr<linalg::VectorizationResult> vectorized =
          linalg::vectorize(rewriter, op);
      if (failed(vectorized))
        return WalkResult(
            op.emitOpError("is not a tile that can be vectorized"));
      rewriter.replaceOp(op, vectorized->replacements);
      return WalkResult::advance();
    });

    // Each read of a tile now follows its write, and the tensor folds away.
    RewritePatternSet patterns(context);
    vector::TransferReadOp::getCanonicalizationPatterns(patterns, context);
    vector::MultiDimReductionOp::getCanonicalizationPatterns(patterns, context);
    vector::BroadcastOp::getCanonicalizationPatterns(patterns, context);
    vector::TransposeOp::getCanonicalizationPatterns(patterns, context);
    vector::populateVectorTransferPermutationMapLoweringPatterns(patterns);
    vector::populateVectorMultiReductionLoweringPatterns(
        patterns, vector::VectorMultiReductionLowering::InnerParallel);
    patterns.add(forwardRead);
    patterns.add(sumRows, /*benefit=*/2);
    if (result.wasInterrupted() ||
        failed(applyPatternsGreedily(
            getOperation(), std::move(patterns),
            GreedyRewriteConfig().setUseTopDownTraversal())))
      return signalPassFailure();

    // The matrices go the same way, once each is only built and taken apart.
    RewritePatternSet rows(context);
    rows.add<SplitRows>(context);
    rows.add(extractRowOfColumn);
    vector::ExtractOp::getCanonicalizationPatterns(rows, context);
    if (failed(applyPatternsGreedily(
            getOperation(), std::move(rows),
            GreedyRewriteConfig().setUseTopDownTraversal())))
      signalPassFailure();
  }
};
} // namespace

} // namespace mlir::norm::codegen
