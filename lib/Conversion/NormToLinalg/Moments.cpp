//===- Moments.cpp - norm.moments as linalg reductions --------------------===//
//
// Both lowerings find the mean as a center plus the average deviation from that
// center, and then sum the squared deviations from the mean. They differ in
// what they may assume: a tile is short and its row 0 counts, while a whole
// tensor may be of any length, empty, or masked anywhere.
//
//===----------------------------------------------------------------------===//

#include "Conversion/NormToLinalg/Tiles.h"
#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "PairwiseSum.h"
#include "Reductions.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include <limits>

using namespace mlir;
using namespace mlir::norm;

namespace {
/// The deviations `(input - centers[0]) - centers[1] ...` in `type`, and
/// `padding` where the mask is false.
struct Deviations {
  MomentsOp op;
  SmallVector<Value> centers;
  Type type;
  double padding = 0;

  SmallVector<LoopOperand> getOperands() {
    SmallVector<LoopOperand> operands = {op.getInput()};
    for (Value center : centers)
      operands.emplace_back(center, op.getKeptAxes());
    if (op.getMask())
      operands.emplace_back(op.getMask(), op.getAxes());
    return operands;
  }

  /// Builds one deviation, or its square, from the operands' elements.
  Value buildTerm(ImplicitLocOpBuilder &b, ValueRange in, bool squared) {
    Value d = buildConvert(b, in[0], type);
    for (Value center : in.slice(1, centers.size()))
      d = arith::SubFOp::create(b, d, buildConvert(b, center, type));
    // Select, because masked places may hold NaN, which survives a product.
    if (op.getMask())
      d = arith::SelectOp::create(b, in[1 + centers.size()], d,
                                  buildConstant(b, type, padding));
    if (squared)
      d = arith::MulFOp::create(b, d, d, arith::FastMathFlags::contract);
    return d;
  }

  /// One plain reduction from `zero`, which is 0 of either sign.
  Value buildSum(ImplicitLocOpBuilder &b, bool squared, double zero) {
    auto flags =
        squared ? arith::FastMathFlags::contract : arith::FastMathFlags::none;
    return buildReduction(b, getOperands(), op.getAxes(),
                          b.getFloatAttr(type, zero),
                          [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                            return arith::AddFOp::create(
                                b, in.back(), buildTerm(b, in, squared), flags);
                          });
  }
};
} // namespace

static Value buildScalarTensor(ImplicitLocOpBuilder &b, TypedAttr value) {
  auto type = RankedTensorType::get({}, value.getType());
  return arith::ConstantOp::create(
      b, DenseElementsAttr::get(type, Attribute(value)));
}

/// The center of no values is arbitrary, but their mean is 0.
static Value buildZeroIfEmpty(ImplicitLocOpBuilder &b, Value mean,
                              Value count) {
  Value any = buildExceeds(b, count, 0);
  return arith::SelectOp::create(b, any, mean,
                                 buildConstant(b, mean.getType(), 0));
}

//===----------------------------------------------------------------------===//
// Whole tensors
//===----------------------------------------------------------------------===//

static bool hasAtMost(MomentsOp op, int64_t limit) {
  return hasAtMost(op.getInput().getType(), op.getAxes(), limit);
}

/// The largest value that counts. It is a center that no order of evaluation
/// changes and that exists wherever the mask is true.
static Value buildMaximum(ImplicitLocOpBuilder &b, MomentsOp op, Type type) {
  Deviations values = {op, {}, type, -std::numeric_limits<double>::infinity()};
  return buildReduction(b, values.getOperands(), op.getAxes(),
                        b.getFloatAttr(type, values.padding),
                        [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                          return arith::MaximumFOp::create(
                              b, in.back(),
                              values.buildTerm(b, in, /*squared=*/false));
                        });
}

static Value buildAccurateSum(ImplicitLocOpBuilder &b, Deviations deviations,
                              bool squared) {
  MomentsOp op = deviations.op;
  bool isWide = deviations.type != op.getMean().getType().getElementType();
  if (isWide || !needsPairwiseSum(op.getInput().getType(), op.getAxes()))
    return deviations.buildSum(b, squared, /*zero=*/0.0);
  return buildPairwiseSum(b, deviations.getOperands(), op.getAxes(),
                          deviations.type,
                          [&](ImplicitLocOpBuilder &b, ValueRange in) {
                            return deviations.buildTerm(b, in, squared);
                          });
}

/// The mean, from the deviations about at most one center. It is rounded to the
/// statistics' type, so that equal values deviate from it by exactly 0.
static Value buildMean(ImplicitLocOpBuilder &b, const Deviations &deviations,
                       Value count) {
  SmallVector<LoopOperand> inputs = {
      buildAccurateSum(b, deviations, /*squared=*/false), count};
  inputs.append(deviations.centers.begin(), deviations.centers.end());
  MomentsOp op = deviations.op;
  Type type = op.getMean().getType().getElementType();
  return buildElementwise(
      b, inputs, type, [&](ImplicitLocOpBuilder &b, ValueRange in) {
        Value mean = arith::DivFOp::create(
            b, in[0], buildDivisor(b, in[1], deviations.type));
        if (!deviations.centers.empty()) {
          mean = arith::AddFOp::create(
              b, buildConvert(b, in[2], deviations.type), mean);
          mean = buildZeroIfEmpty(b, mean, in[1]);
        }
        return buildConvert(b, mean, type);
      });
}

namespace {
class LowerMoments : public OpRewritePattern<MomentsOp> {
public:
  LowerMoments(MLIRContext *context, bool accumulateInF64)
      : OpRewritePattern(context), accumulateInF64(accumulateInF64) {}

  LogicalResult matchAndRewrite(MomentsOp op,
                                PatternRewriter &rewriter) const override {
    ImplicitLocOpBuilder b(op.getLoc(), rewriter);
    Type type = op.getMean().getType().getElementType();
    Type sumType = accumulateInF64 ? b.getF64Type() : type;
    bool isWide = sumType != type;
    Value count = buildCount(b, op.getInput(), op.getAxes(), op.getMask());

    // Without a wider type, a sum of the values themselves could overflow.
    Deviations deviations = {op, {}, sumType};
    if (!isWide)
      deviations.centers = {buildMaximum(b, op, type)};
    Value mean = buildMean(b, deviations, count);

    // That mean is a first guess if its center may be an outlier, or if the sum
    // is so long that it uses up the bits by which f64 is wider.
    constexpr int spareBits = std::numeric_limits<double>::digits -
                              std::numeric_limits<float>::digits;
    if (!isWide || !hasAtMost(op, int64_t{1} << spareBits))
      mean = buildMean(b, {op, {mean}, sumType}, count);

    Value m2 = buildAccurateSum(b, {op, {mean}, sumType}, /*squared=*/true);
    rewriter.replaceOp(op, {count, mean, buildCast(b, m2, type)});
    return success();
  }

private:
  bool accumulateInF64;
};
} // namespace

void norm::populateMomentsToLinalgPatterns(RewritePatternSet &patterns,
                                           bool accumulateInF64) {
  patterns.add<LowerMoments>(patterns.getContext(), accumulateInF64);
}

//===----------------------------------------------------------------------===//
// Tiles
//===----------------------------------------------------------------------===//

static Value buildFirstRow(ImplicitLocOpBuilder &b, Value tile) {
  auto type = cast<RankedTensorType>(tile.getType());
  SmallVector<OpFoldResult> offsets(type.getRank(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(type.getRank(), b.getIndexAttr(1));
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), tile);
  sizes.front() = b.getIndexAttr(1);
  return tensor::ExtractSliceOp::create(
      b, type.clone(type.getShape().drop_front()), tile, offsets, sizes,
      strides);
}

static Value buildReciprocal(ImplicitLocOpBuilder &b, Value count, Type type) {
  return buildElementwise(
      b, {count}, type, [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
        Value divisor = buildDivisor(b, in[0], type);
        return arith::DivFOp::create(b, buildConstant(b, type, 1), divisor);
      });
}

static LogicalResult lowerTileMoments(MomentsOp op, PatternRewriter &rewriter) {
  RankedTensorType tile = op.getInput().getType();
  if (!tile.hasStaticShape() || op.getAxes() != ArrayRef<int64_t>{0} ||
      tile.getNumElements() == 0 || !hasAtMost(op, kMaxTileRows))
    return rewriter.notifyMatchFailure(op, "does not reduce a tile's rows");

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Type type = op.getMean().getType().getElementType();
  Value count, reciprocal;
  if (op.getMask()) {
    // GPUs have 32-bit registers.
    count = buildMaskCount(b, op.getMask(), b.getI32Type());
    reciprocal = buildReciprocal(b, count, type);
  } else {
    int64_t rows = tile.getDimSize(0);
    count = buildScalarTensor(b, b.getI64IntegerAttr(rows));
    reciprocal = buildScalarTensor(b, b.getFloatAttr(type, 1.0 / rows));
  }

  // LLVM drops an addition to -0, but not one to +0.
  constexpr double zero = -0.0;
  Value first = buildFirstRow(b, op.getInput());
  Value sum =
      Deviations{op, {first}, type}.buildSum(b, /*squared=*/false, zero);
  Value shift =
      buildElementwise(b, {sum, reciprocal}, type,
                       [](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                         return arith::MulFOp::create(b, in[0], in[1]);
                       });
  Value m2 =
      Deviations{op, {first, shift}, type}.buildSum(b, /*squared=*/true, zero);

  Value mean = buildElementwise(
      b, {first, shift, count}, type,
      [&](ImplicitLocOpBuilder &b, ValueRange in) {
        Value mean =
            arith::AddFOp::create(b, buildConvert(b, in[0], type), in[1]);
        return op.getMask() ? buildZeroIfEmpty(b, mean, in[2]) : mean;
      });
  rewriter.replaceOp(op, {buildCast(b, count, b.getI64Type()), mean, m2});
  return success();
}

void norm::populateTileMomentsToLinalgPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerTileMoments);
}
