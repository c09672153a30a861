//===- Sum.cpp - norm.sum as linalg reductions ----------------------------===//

#include "Conversion/NormToLinalg/Tiles.h"
#include "PairwiseSum.h"
#include "Reductions.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;

/// One plain reduction in `type`.
static Value buildChain(ImplicitLocOpBuilder &b, Value input,
                        ArrayRef<int64_t> axes, Type type) {
  return buildReduction(b, {input}, axes, b.getZeroAttr(type),
                        [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                          return arith::AddFOp::create(
                              b, in[1], buildConvert(b, in[0], type));
                        });
}

/// Accumulates in `sumType`, and rounds to `type`.
static Value buildSum(ImplicitLocOpBuilder &b, Value input,
                      ArrayRef<int64_t> axes, Type sumType, Type type) {
  if (sumType != type ||
      !needsPairwiseSum(cast<ShapedType>(input.getType()), axes))
    return buildCast(b, buildChain(b, input, axes, sumType), type);
  return buildPairwiseSum(b, {input}, axes, type,
                          [&](ImplicitLocOpBuilder &b, ValueRange in) {
                            return buildConvert(b, in[0], type);
                          });
}

namespace {
class LowerSum : public OpRewritePattern<SumOp> {
public:
  LowerSum(MLIRContext *context, bool accumulateInF64)
      : OpRewritePattern(context), accumulateInF64(accumulateInF64) {}

  LogicalResult matchAndRewrite(SumOp op,
                                PatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    Type type = getElementTypeOrSelf(op.getResult(0));
    Type sumType = accumulateInF64 ? b.getF64Type() : type;
    rewriter.replaceOp(op, llvm::map_to_vector(op.getInputs(), [&](Value in) {
                         return buildSum(b, in, op.getAxes(), sumType, type);
                       }));
    return success();
  }

private:
  bool accumulateInF64;
};
} // namespace

static LogicalResult lowerTileSum(SumOp op, PatternRewriter &rewriter) {
  auto tile = cast<ShapedType>(op.getInputs().front().getType());
  if (!tile.hasStaticShape() || op.getAxes() != ArrayRef<int64_t>{0} ||
      !hasAtMost(tile, op.getAxes(), kMaxTileRows))
    return rewriter.notifyMatchFailure(op, "does not reduce a tile's rows");
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Type type = getElementTypeOrSelf(op.getResult(0));
  rewriter.replaceOp(op, llvm::map_to_vector(op.getInputs(), [&](Value in) {
                       return buildChain(b, in, op.getAxes(), type);
                     }));
  return success();
}

void norm::populateTileSumToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerTileSum);
}

void norm::populateSumToLinalgPatterns(RewritePatternSet &patterns,
                                       bool accumulateInF64) {
  patterns.add<LowerSum>(patterns.getContext(), accumulateInF64);
}
