//===- Decompose.cpp - Normalizations as moments and linalg ---------------===//

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"
#include "norm/Dialect/Norm/Utils/LinalgBuilders.h"

namespace mlir::norm {
#define GEN_PASS_DEF_DECOMPOSEPASS
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;

namespace {
/// What a normalization reads besides its statistics.
struct Operands {
  Value input;
  /// Null if absent.
  Value scale, bias;
  /// The axes of `input` that the statistics run along.
  ArrayRef<int64_t> statisticAxes;
  /// The axes of `input` that `scale` and `bias` run along.
  ArrayRef<int64_t> parameterAxes;
};

struct Statistics {
  Value count, mean, variance;
};
} // namespace

//===----------------------------------------------------------------------===//
// The steps of a normalization
//===----------------------------------------------------------------------===//

static Statistics buildStatistics(ImplicitLocOpBuilder &b,
                                  const Operands &operands,
                                  Value communicator = {}) {
  int64_t rank = cast<ShapedType>(operands.input.getType()).getRank();
  ValueRange moments =
      MomentsOp::create(b, operands.input,
                        getOtherAxes(rank, operands.statisticAxes))
          ->getResults();
  if (communicator)
    moments =
        AllReduceOp::create(b, ReductionKind::Moments, moments, communicator)
            .getResults();

  Value count = moments[0], mean = moments[1], m2 = moments[2];
  Type type = getElementTypeOrSelf(m2);
  Value variance = buildElementwise(
      b, {m2, count}, type,
      [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
        return arith::DivFOp::create(b, in[0], buildDivisor(b, in[1], type));
      });
  return {count, mean, variance};
}

template <typename OpT>
static Value buildInvStd(ImplicitLocOpBuilder &b, OpT op, Value variance) {
  Type type = getStatisticsType(op.getInput().getType().getElementType());
  return buildElementwise(
      b, {variance}, type,
      [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
        Value v = buildConvert(b, in[0], type);
        Value epsilon = buildConstant(b, type, op.getEpsilon());
        // Unlike maxnumf, maximumf lets a NaN through.
        if (op.getEpsilonMode() == EpsilonMode::Max)
          v = arith::MaximumFOp::create(b, v, epsilon);
        else
          v = arith::AddFOp::create(b, v, epsilon);
        Value stddev = math::SqrtOp::create(b, v);
        return arith::DivFOp::create(b, buildConstant(b, type, 1), stddev);
      });
}

static Value buildNormalize(ImplicitLocOpBuilder &b, const Operands &operands,
                            Value mean, Value invStd) {
  SmallVector<LoopOperand> inputs = {operands.input,
                                     {mean, operands.statisticAxes},
                                     {invStd, operands.statisticAxes}};
  for (Value parameter : {operands.scale, operands.bias})
    if (parameter)
      inputs.emplace_back(parameter, operands.parameterAxes);

  Type dataType = getElementTypeOrSelf(operands.input);
  Type type = getStatisticsType(dataType);
  return buildElementwise(
      b, inputs, dataType, [&](ImplicitLocOpBuilder &b, ValueRange elements) {
        SmallVector<Value> in =
            llvm::map_to_vector(elements.drop_back(), [&](Value element) {
              return buildConvert(b, element, type);
            });
        // Subtract first: with the mean folded into the bias, a mean far above
        // the standard deviation would cancel every digit of the result.
        Value y = arith::SubFOp::create(b, in[0], in[1]);
        auto contract = arith::FastMathFlags::contract;
        Value lastFactor = in[2];
        if (operands.scale) {
          y = arith::MulFOp::create(b, y, in[2]);
          lastFactor = in[3];
        }
        y = arith::MulFOp::create(b, y, lastFactor, contract);
        if (operands.bias)
          y = arith::AddFOp::create(b, y, in.back(), contract);
        return buildConvert(b, y, dataType);
      });
}

//===----------------------------------------------------------------------===//
// Batch norm
//===----------------------------------------------------------------------===//

template <typename OpT>
static Operands getBatchNormOperands(OpT op) {
  return {op.getInput(), op.getScale(), op.getBias(), op.getFeatureAxes(),
          op.getFeatureAxes()};
}

template <typename OpT>
static LogicalResult decomposeTraining(OpT op, Value communicator,
                                       PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Operands operands = getBatchNormOperands(op);
  auto [count, mean, variance] = buildStatistics(b, operands, communicator);
  Value y = buildNormalize(b, operands, mean, buildInvStd(b, op, variance));
  rewriter.replaceOp(op, {y, mean, variance, count});
  return success();
}

static LogicalResult decomposeBatchNorm(BatchNormOp op,
                                        PatternRewriter &rewriter) {
  return decomposeTraining(op, /*communicator=*/{}, rewriter);
}

static LogicalResult decomposeSyncBatchNorm(SyncBatchNormOp op,
                                            PatternRewriter &rewriter) {
  return decomposeTraining(op, op.getCommunicator(), rewriter);
}

static LogicalResult decomposeInference(BatchNormInferenceOp op,
                                        PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value invStd = buildInvStd(b, op, op.getVariance());
  rewriter.replaceOp(
      op, buildNormalize(b, getBatchNormOperands(op), op.getMean(), invStd));
  return success();
}

//===----------------------------------------------------------------------===//
// Group norm
//===----------------------------------------------------------------------===//

/// Relates a tensor of `rank` to one whose `axis` is split in two.
static SmallVector<ReassociationIndices> getSplit(int64_t rank, int64_t axis) {
  SmallVector<ReassociationIndices> split(rank);
  for (int64_t expanded : llvm::seq(rank + 1))
    split[expanded > axis ? expanded - 1 : expanded].push_back(expanded);
  return split;
}

/// Views the channels on `axis` as groups by channels per group.
static Value buildGrouped(ImplicitLocOpBuilder &b, Value tensor, int64_t axis,
                          int64_t groups) {
  if (!tensor)
    return {};
  auto type = cast<RankedTensorType>(tensor.getType());
  SmallVector<int64_t> shape(type.getShape());
  if (!type.isDynamicDim(axis))
    shape[axis] /= groups;
  shape.insert(shape.begin() + axis, groups);
  return tensor::ExpandShapeOp::create(b, type.clone(shape), tensor,
                                       getSplit(type.getRank(), axis));
}

static LogicalResult decomposeGroupNorm(GroupNormOp op,
                                        PatternRewriter &rewriter) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  int64_t axis = op.getChannelAxis();
  int64_t sampleAndGroup[] = {0, axis};
  int64_t groupAndChannel[] = {axis, axis + 1};
  Operands operands = {buildGrouped(b, op.getInput(), axis, op.getGroups()),
                       buildGrouped(b, op.getScale(), 0, op.getGroups()),
                       buildGrouped(b, op.getBias(), 0, op.getGroups()),
                       sampleAndGroup, groupAndChannel};

  auto [count, mean, variance] = buildStatistics(b, operands);
  Value y = buildNormalize(b, operands, mean, buildInvStd(b, op, variance));
  RankedTensorType type = op.getOutput().getType();
  y = tensor::CollapseShapeOp::create(b, type, y,
                                      getSplit(type.getRank(), axis));
  rewriter.replaceOp(op, {y, mean, variance});
  return success();
}

//===----------------------------------------------------------------------===//
// Running statistics
//===----------------------------------------------------------------------===//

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
static LogicalResult decomposeUpdateRunning(UpdateRunningOp op,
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

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

void norm::populateDecomposePatterns(RewritePatternSet &patterns) {
  patterns.add(decomposeBatchNorm);
  patterns.add(decomposeSyncBatchNorm);
  patterns.add(decomposeInference);
  patterns.add(decomposeGroupNorm);
  patterns.add(decomposeUpdateRunning);
}

namespace {
struct DecomposePass : norm::impl::DecomposePassBase<DecomposePass> {
  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateDecomposePatterns(patterns);
    walkAndApplyPatterns(getOperation(), std::move(patterns));
  }
};
} // namespace
