//===- Gradients.cpp - The steps of the backward pass ---------------------===//
//
// The data is summed once, over the axes that neither the statistics nor the
// parameters run along. Those sums serve twice: summed on to one per statistic
// they are the averages in dx, and to one per parameter, dscale and dbias.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::decompose;

/// x - mean. A gradient takes its mean as exact, so an f64 one is not rounded.
static Value buildDeviation(const Arithmetic &m, Value x, Value mean) {
  Type type = mean && mean.getType().isF64() ? mean.getType() : m.type;
  return m.get(Arithmetic{m.b, type}.sub(x, mean));
}

/// variance < epsilon. Rounding epsilon up keeps the comparison exact.
static Value buildIsBelow(ImplicitLocOpBuilder &b, Value variance,
                          double epsilon) {
  FloatType type = getStatisticsType(variance.getType());
  APFloat bound(epsilon);
  bool losesInfo = false;
  bound.convert(type.getFloatSemantics(), APFloat::rmTowardPositive,
                &losesInfo);
  Value wide = buildConvert(b, variance, type);
  return arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, wide,
                               arith::ConstantFloatOp::create(b, type, bound));
}

SmallVector<LoopOperand>
Steps::buildGradientSums(Value invStd, ArrayRef<int64_t> kept, Value factor) {
  Value plain = mask || factor
                    ? map({outputGrad, perParameter(factor), getMask()},
                          [](const Arithmetic &m, ValueRange in) {
                            return m.keep(m.mul(in[0], in[1]), in[2]);
                          })
                    : buildCast(b, outputGrad, statisticsType);
  Value weighted = map(
      {outputGrad, perParameter(factor), input, perStatistic(mean),
       perStatistic(invStd), getMask()},
      [](const Arithmetic &m, ValueRange in) {
        Value normalized = m.mul(buildDeviation(m, in[2], in[3]), in[4]);
        return m.keep(m.mul(m.mul(in[0], in[1]), normalized, kContract), in[5]);
      });
  return sum({plain, weighted}, kept);
}

/// Where the scale runs along all that is reduced, the two uses share no sums.
/// Scaling dy then takes one product where scaling the terms would take two.
bool Steps::scalesFirst() const {
  return !axes.parameters.empty() && getReducedAxes() == axes.parameters;
}

/// dx = ((dy * inner - shift) - (x - mean) * slope) * gain.
Value Steps::buildInputGradient(Value invStd, SmallVector<LoopOperand> sums) {
  // A scale that is the same for all of a statistic's values leaves the sums.
  bool scalesLast = getSmallAxes() == axes.statistics;
  LoopOperand inner = perParameter(scalesLast ? Value() : scale);
  LoopOperand gain = scalesLast ? buildGain(invStd) : perStatistic(invStd);
  if (inner.tensor && !scalesFirst())
    for (LoopOperand &term : sums)
      term.tensor = map({term, inner}, [](const Arithmetic &m, ValueRange in) {
        return m.mul(in[0], in[1]);
      });
  sums = sum(sums, axes.statistics);
  Value plain = sums[0].tensor, weighted = sums[1].tensor;
  Value n = count ? count : buildCount();
  if (communicator) {
    // An op that is not given the count of all ranks sends its own along.
    SmallVector<Value> sent = {weighted};
    if (mean)
      sent.insert(sent.begin(), plain);
    if (!count)
      sent.push_back(buildSpread(n, weighted));
    ValueRange totals =
        AllReduceOp::create(b, ReductionKind::Sum, sent, communicator)
            .getResults();
    plain = totals.front();
    weighted = totals[mean ? 1 : 0];
    n = count ? count : totals.back();
  }

  Value shift;
  if (mean)
    shift = map({plain, n}, [](const Arithmetic &m, ValueRange in) {
      return m.average(in[0], in[1]);
    });
  // Where epsilon has replaced the variance, r does not depend on the data.
  Value replaceable = epsilonMode == EpsilonMode::Max ? variance : Value();
  Value slope =
      map({weighted, n, invStd, replaceable},
          [&](const Arithmetic &m, ValueRange in) -> Value {
            Value product = m.mul(m.average(in[0], in[1]), in[2]);
            if (!in[3])
              return product;
            Value isReplaced = buildIsBelow(m.b, in[3], epsilon);
            return arith::SelectOp::create(
                m.b, isReplaced, buildConstant(m.b, m.type, 0), product);
          });

  return map(
      {outputGrad, inner, perStatistic(shift), input, perStatistic(mean),
       perStatistic(slope), gain, getMask()},
      [](const Arithmetic &m, ValueRange in) {
        // This product is rounded like those in the sum, so that the gradient
        // of a statistic's only value is exactly 0.
        Value centred = m.sub(m.mul(in[0], in[1]), in[2]);
        Value along = m.mul(buildDeviation(m, in[3], in[4]), in[5], kContract);
        return m.keep(m.mul(m.sub(centred, along, kContract), in[6]), in[7]);
      },
      dataType);
}

SmallVector<Value> Steps::buildGradients(bool frozen) {
  Value invStd = buildInvStd();
  Value factor = !frozen && scalesFirst() ? scale : Value();
  SmallVector<LoopOperand> sums =
      buildGradientSums(invStd, getSmallAxes(), factor);
  Value dx = frozen ? map(
                          {outputGrad, buildGain(invStd)},
                          [](const Arithmetic &m, ValueRange in) {
                            return m.mul(in[0], in[1]);
                          },
                          dataType)
                    : buildInputGradient(invStd, sums);
  if (factor)
    sums = buildGradientSums(invStd, getSmallAxes());
  sums = sum({sums[1], sums[0]}, axes.parameters);
  return {dx, sums[0].tensor, sums[1].tensor};
}
