//===- Steps.h - The steps that decompositions are made of ------*- C++ -*-===//
//
// Loops are numbered like the axes of the normalization's input, so each tensor
// says once which axes it runs along.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_TRANSFORMS_STEPS_H
#define NORM_TRANSFORMS_STEPS_H

#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::decompose {

/// Scalar arithmetic in one type, to which operands are converted. A null right
/// operand is the identity, as an absent scale, bias or mean is.
struct Arithmetic {
  using Flags = arith::FastMathFlags;

  Value get(Value x) const { return buildConvert(b, x, type); }
  Value add(Value x, Value y, Flags flags = Flags::none) const {
    return apply<arith::AddFOp>(x, y, flags);
  }
  Value sub(Value x, Value y, Flags flags = Flags::none) const {
    return apply<arith::SubFOp>(x, y, flags);
  }
  Value mul(Value x, Value y, Flags flags = Flags::none) const {
    return apply<arith::MulFOp>(x, y, flags);
  }
  Value div(Value x, Value y, Flags flags = Flags::none) const {
    return apply<arith::DivFOp>(x, y, flags);
  }
  /// `sum / count`, or 0 for the sum of no values.
  Value average(Value sum, Value count) const {
    return div(sum, buildDivisor(b, count, type), Flags::afn);
  }
  /// `x`, or 0 where `mask` is false. A product would let a NaN through.
  Value keep(Value x, Value mask) const {
    return mask ? arith::SelectOp::create(b, mask, x, buildConstant(b, type, 0))
                : x;
  }

  template <typename OpT>
  Value apply(Value x, Value y, Flags flags) const {
    x = get(x);
    return y ? OpT::create(b, x, get(y), flags) : x;
  }

  ImplicitLocOpBuilder &b;
  Type type;
};

/// Lets a product and a sum become one fused multiply-add.
inline constexpr auto kContract = arith::FastMathFlags::contract;

/// Builds the steps of one normalization, in front of its op. Groups are seen
/// as an axis of their own, so the steps know only axes.
class Steps : public Normalization {
public:
  Steps(NormalizationOpInterface op, PatternRewriter &rewriter);

  /// Replaces the op by as many of `results` as it has.
  void replaceOp(ArrayRef<Value> results);

  LoopOperand perStatistic(Value tensor) const {
    return {tensor, axes.statistics};
  }
  LoopOperand perParameter(Value tensor) const {
    return {tensor, axes.parameters};
  }
  LoopOperand getMask() const { return {mask, getReducedAxes()}; }

  using Formula = function_ref<Value(const Arithmetic &, ValueRange)>;

  /// Evaluates `formula` in the statistics' type for each element, and rounds
  /// to `resultType` if there is one.
  Value map(ArrayRef<LoopOperand> inputs, Formula formula,
            Type resultType = {});

  /// Sums tensors that run along the same axes, over all but the `kept` ones.
  SmallVector<LoopOperand> sum(ArrayRef<LoopOperand> terms,
                               ArrayRef<int64_t> kept);

  /// The number of this rank's values behind each statistic, as a scalar or as
  /// a tensor of rank 0.
  Value buildCount();

  struct Moments {
    Value count, mean, m2;
  };

  /// Of this rank's input. The second takes the mean as 0, and leaves it null.
  Moments buildMoments();
  Moments buildMomentsAboutZero();

  /// Sets `count`, `mean` and `variance` from the `moments` of all ranks.
  void takeStatistics(Moments moments);

  /// The inverse standard deviation, r.
  Value buildInvStd();

  /// (x - mean) * r * scale + bias.
  Value buildOutput();

  /// The sums of dy and of dy * (x - mean) * r, over all but the `kept` axes.
  /// dy is first multiplied by any `factor`, which is like the scale.
  SmallVector<LoopOperand>
  buildGradientSums(Value invStd, ArrayRef<int64_t> kept, Value factor = {});

  /// The gradients of the input, the scale and the bias. The statistics are
  /// those of the input, unless they are `frozen`.
  SmallVector<Value> buildGradients(bool frozen);

  ImplicitLocOpBuilder b;

private:
  /// The axes that the statistics or the parameters run along.
  SmallVector<int64_t> getSmallAxes() const;
  /// `scalar` at each element of `like`.
  Value buildSpread(Value scalar, Value like);
  void markIfBatchInvariant(Operation *reduction);
  /// r * scale, along those axes.
  LoopOperand buildGain(Value invStd);
  bool scalesFirst() const;
  Value buildInputGradient(Value invStd, SmallVector<LoopOperand> sums);

  NormalizationOpInterface op;
  PatternRewriter &rewriter;
  Type dataType, statisticsType;
};

LogicalResult decomposeFisher(BatchNormFisherOp op, PatternRewriter &rewriter);
LogicalResult decomposeUpdateRunning(UpdateRunningOp op,
                                     PatternRewriter &rewriter);

} // namespace mlir::norm::decompose

#endif // NORM_TRANSFORMS_STEPS_H
