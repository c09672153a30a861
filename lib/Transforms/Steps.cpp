//===- Steps.cpp - Groups, sums, statistics and the output ----------------===//

#include "Steps.h"

#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::decompose;

static int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

//===----------------------------------------------------------------------===//
// Groups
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

Steps::Steps(NormalizationOpInterface op, PatternRewriter &rewriter)
    : Normalization(op.getNormalization()), b(op.getLoc(), rewriter), op(op),
      rewriter(rewriter), dataType(getElementTypeOrSelf(input)),
      statisticsType(getStatisticsType(dataType)) {
  if (!axes.groups)
    return;
  int64_t axis = axes.parameters.front();
  for (Value *data : {&input, &outputGrad})
    *data = buildGrouped(b, *data, axis, *axes.groups);
  for (Value *parameter : {&scale, &bias})
    *parameter = buildGrouped(b, *parameter, 0, *axes.groups);
  axes.statistics.push_back(axis);
  axes.parameters.push_back(axis + 1);
}

void Steps::replaceOp(ArrayRef<Value> results) {
  SmallVector<Value> joined;
  for (auto [result, old] : llvm::zip(results, op->getResults())) {
    joined.push_back(result);
    if (getRank(result) == getRank(old))
      continue;
    // The first result is data, and any other with groups is a parameter's.
    int64_t axis = old.getResultNumber() == 0 ? axes.parameters.front() : 0;
    joined.back() = tensor::CollapseShapeOp::create(
        b, old.getType(), result, getSplit(getRank(old), axis));
  }
  rewriter.replaceOp(op, joined);
}

//===----------------------------------------------------------------------===//
// Maps and sums
//===----------------------------------------------------------------------===//

Value Steps::map(ArrayRef<LoopOperand> inputs, Formula formula,
                 Type resultType) {
  Type type = resultType ? resultType : statisticsType;
  return buildElementwise(
      b, inputs, type, [&](ImplicitLocOpBuilder &b, ValueRange in) {
        return buildConvert(b, formula({b, statisticsType}, in), type);
      });
}

SmallVector<LoopOperand> Steps::sum(ArrayRef<LoopOperand> terms,
                                    ArrayRef<int64_t> kept) {
  SmallVector<int64_t> summed;
  for (auto [position, axis] : llvm::enumerate(terms.front().loops))
    if (!llvm::is_contained(kept, axis))
      summed.push_back(static_cast<int64_t>(position));
  if (summed.empty())
    return SmallVector<LoopOperand>(terms);
  SmallVector<Value> inputs = llvm::map_to_vector(
      terms, [](const LoopOperand &term) { return term.tensor; });
  SmallVector<LoopOperand> sums;
  for (Value sum : SumOp::create(b, inputs, summed).getSums())
    sums.emplace_back(sum, kept);
  return sums;
}

SmallVector<int64_t> Steps::getSmallAxes() const {
  return llvm::filter_to_vector(llvm::seq(getRank(input)), [&](int64_t axis) {
    return llvm::is_contained(axes.statistics, axis) ||
           llvm::is_contained(axes.parameters, axis);
  });
}

//===----------------------------------------------------------------------===//
// The forward pass
//===----------------------------------------------------------------------===//

Value Steps::buildCount() {
  if (mask) {
    Value ones = map({mask}, [](const Arithmetic &m, ValueRange in) {
      return m.keep(buildConstant(m.b, m.type, 1), in[0]);
    });
    return sum({ones}, {}).front().tensor;
  }
  return b.createOrFold<arith::IndexCastOp>(
      b.getI64Type(), buildVolume(b, input, getReducedAxes()));
}

Value Steps::buildSpread(Value scalar, Value like) {
  return map({like, scalar},
             [](const Arithmetic &m, ValueRange in) { return m.get(in[1]); });
}

void Steps::markIfBatchInvariant(Operation *reduction) {
  if (isa<LayerNormOp, RMSNormOp>(op))
    NormDialect::BatchInvariantAttrHelper(b.getContext())
        .setAttr(reduction, b.getUnitAttr());
}

Steps::Moments Steps::buildMoments() {
  auto moments = MomentsOp::create(b, input, getReducedAxes(), mask);
  markIfBatchInvariant(moments);
  return {moments.getCount(), moments.getMean(), moments.getM2()};
}

Steps::Moments Steps::buildMomentsAboutZero() {
  Value squares = map({input}, [](const Arithmetic &m, ValueRange in) {
    return m.mul(in[0], in[0], kContract);
  });
  auto total = SumOp::create(b, squares, getReducedAxes());
  markIfBatchInvariant(total);
  // A collective takes its count as a tensor.
  Value values = communicator ? norm::buildCount(b, input, getReducedAxes())
                              : buildCount();
  return {values, Value(), total.getResult(0)};
}

void Steps::takeStatistics(Moments moments) {
  if (communicator) {
    // Where all means are 0, merging adds up the counts and the squares.
    Value center =
        moments.mean
            ? moments.mean
            : buildSpread(buildConstant(b, statisticsType, 0), moments.m2);
    ValueRange all =
        AllReduceOp::create(b, ReductionKind::Moments,
                            ValueRange{moments.count, center, moments.m2},
                            communicator)
            .getResults();
    moments = {all[0], moments.mean ? all[1] : Value(), all[2]};
  }
  count = moments.count;
  mean = moments.mean;
  variance = map({moments.m2, count}, [](const Arithmetic &m, ValueRange in) {
    return m.average(in[0], in[1]);
  });
}

Value Steps::buildInvStd() {
  return map({variance}, [&](const Arithmetic &m, ValueRange in) {
    Value v = m.get(in[0]);
    Value guard = buildConstant(m.b, m.type, epsilon);
    // Unlike maxnumf, maximumf lets a NaN through.
    if (epsilonMode == EpsilonMode::Max)
      v = arith::MaximumFOp::create(m.b, v, guard);
    else
      v = m.add(v, guard);
    return math::RsqrtOp::create(m.b, v, Arithmetic::Flags::afn).getResult();
  });
}

LoopOperand Steps::buildGain(Value invStd) {
  if (!scale)
    return perStatistic(invStd);
  return {map({perStatistic(invStd), perParameter(scale)},
              [](const Arithmetic &m, ValueRange in) {
                return m.mul(in[0], in[1]);
              }),
          getSmallAxes()};
}

Value Steps::buildOutput() {
  // r * scale saves a product per element, where it has fewer elements.
  Value invStd = buildInvStd();
  bool joinsFactors = axes.statistics == axes.parameters;
  LoopOperand first = joinsFactors ? buildGain(invStd) : perStatistic(invStd);
  LoopOperand second = perParameter(joinsFactors ? Value() : scale);
  return map(
      {input, perStatistic(mean), first, second, perParameter(bias), getMask()},
      [](const Arithmetic &m, ValueRange in) {
        // Subtract first: with the mean folded into the bias, a mean far above
        // the standard deviation would cancel every digit of the result.
        Value y = m.sub(in[0], in[1]);
        y = m.mul(y, m.mul(in[2], in[3]), kContract);
        return m.keep(m.add(y, in[4], kContract), in[5]);
      },
      dataType);
}
