//===- UpdateRunning.cpp - The decomposition of the running update --------===//

#include "Steps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::norm;

/// `v * m / max(m - 1, 1)`, as `v + v / (m - 1)`. Rounding a count beyond the
/// significand then disturbs only the tiny second term.
static Value buildUnbiased(ImplicitLocOpBuilder &b, Value v, Value m) {
  Value freedom = arith::SubIOp::create(b, m, buildConstant(b, m.getType(), 1));
  Value excess =
      arith::DivFOp::create(b, v, buildDivisor(b, freedom, v.getType()));
  Value unbiased = arith::AddFOp::create(b, v, excess);
  return arith::SelectOp::create(b, buildExceeds(b, m, 1), unbiased, v);
}

static Value buildUpdate(ImplicitLocOpBuilder &b, Value running, Value batch,
                         Value count, Value factor, bool unbiased) {
  Type type = b.getF32Type();
  for (Value operand : {running, batch, factor})
    if (operand.getType().isF64())
      type = b.getF64Type();

  Value old = buildConvert(b, running, type);
  Value fresh = buildConvert(b, batch, type);
  Value f = buildConvert(b, factor, type);
  if (unbiased)
    fresh = buildUnbiased(b, fresh, count);
  Value rest = arith::SubFOp::create(b, buildConstant(b, type, 1), f);
  Value kept = arith::MulFOp::create(b, rest, old);
  Value added = arith::MulFOp::create(b, f, fresh);
  Value updated =
      buildConvert(b, arith::AddFOp::create(b, kept, added), running.getType());
  return arith::SelectOp::create(b, buildExceeds(b, count, 0), updated,
                                 running);
}

/// One op for both statistics, so that they share a kernel even on their own.
LogicalResult decompose::decomposeUpdateRunning(UpdateRunningOp op,
                                                PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  int64_t rank = op.getRunningMean().getType().getRank();
  SmallVector<Value> inits;
  for (Value running : {op.getRunningMean(), op.getRunningVariance()})
    inits.push_back(buildEmpty(b, running, LoopOperand(running).loops,
                               getElementTypeOrSelf(running)));
  AffineMap each = b.getMultiDimIdentityMap(rank);
  AffineMap once = AffineMap::get(rank, /*symbolCount=*/0, b.getContext());
  rewriter.replaceOpWithNewOp<linalg::GenericOp>(
      op, TypeRange(inits),
      ValueRange{op.getRunningMean(), op.getMean(), op.getRunningVariance(),
                 op.getVariance(), op.getCount(), op.getFactor()},
      inits, ArrayRef{each, each, each, each, once, once, each, each},
      SmallVector<utils::IteratorType>(rank, utils::IteratorType::parallel),
      [&](OpBuilder &builder, Location loc, ValueRange in) {
        ImplicitLocOpBuilder inner(loc, builder);
        Value mean =
            buildUpdate(inner, in[0], in[1], in[4], in[5], /*unbiased=*/false);
        Value variance =
            buildUpdate(inner, in[2], in[3], in[4], in[5], op.getUnbiased());
        linalg::YieldOp::create(inner, ValueRange{mean, variance});
      });
  return success();
}
