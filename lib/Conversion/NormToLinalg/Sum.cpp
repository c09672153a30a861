//===- Sum.cpp - norm.sum as linalg reductions ----------------------------===//

#include "PairwiseSum.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/PatternMatch.h"
#include "norm/Conversion/NormToLinalg/NormToLinalg.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;

/// Accumulates in `sumType`, and rounds to `type`.
static Value buildSum(ImplicitLocOpBuilder &b, Value input,
                      ArrayRef<int64_t> axes, Type sumType, Type type) {
  auto buildTerm = [&](ImplicitLocOpBuilder &b, ValueRange in) {
    return buildConvert(b, in[0], sumType);
  };
  if (sumType == type &&
      needsPairwiseSum(cast<ShapedType>(input.getType()), axes))
    return buildPairwiseSum(b, {input}, axes, type, buildTerm);
  Value sum =
      buildReduction(b, {input}, axes, b.getZeroAttr(sumType),
                     [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                       return arith::AddFOp::create(b, in[1], buildTerm(b, in));
                     });
  return buildCast(b, sum, type);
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

void norm::populateSumToLinalgPatterns(RewritePatternSet &patterns,
                                       bool accumulateInF64) {
  patterns.add<LowerSum>(patterns.getContext(), accumulateInF64);
}
