//===- NormOps.cpp - The running update and the primitives ----------------===//

#include "Evaluate.h"
#include "Statistic.h"

#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

namespace {
class NormEvaluator {
public:
  NormEvaluator(const Environment &values, AllGather allGather)
      : values(values), allGather(allGather) {}

  Expected<Tensors> evaluate(NormalizationOpInterface op) {
    return evaluateNormalization(op, values, allGather);
  }
  Expected<Tensors> evaluate(UpdateRunningOp op);
  Expected<Tensors> evaluate(MomentsOp op);
  Expected<Tensors> evaluate(SumOp op);
  Expected<Tensors> evaluate(AllReduceOp op);
  Expected<Tensors> evaluate(WorldOp) {
    return Tensors{Tensor::getSplat({}, {})};
  }

private:
  Expected<Tensors> mergeMoments(AllReduceOp op);
  Expected<Tensors> mergeSums(AllReduceOp op);

  const Environment &values;
  AllGather allGather;
};
} // namespace

Expected<Tensors> NormEvaluator::evaluate(UpdateRunningOp op) {
  long double m = values.at(op.getCount()).at(0).value;
  Estimate f = values.at(op.getFactor()).at(0);
  double u = Precision(op.getMean()).u;

  auto update = [&](Value runningValue, Value batchValue, long double gain) {
    Tensor running = values.at(runningValue), batch = values.at(batchValue);
    FloatFormat format = getFormat(runningValue.getType());
    if (m == 0)
      return running;
    return Tensor{running.shape, [=](int64_t i) {
                    Estimate old = running.at(i);
                    Estimate added = f * (batch.at(i) * Estimate{gain});
                    Estimate updated = (Estimate{1} - f) * old + added;
                    // A handful of roundings in the statistics' type.
                    double slack =
                        4 * u * (old.getMagnitude() + added.getMagnitude());
                    return roundTo(updated.widen(slack), format);
                  }};
  };
  return Tensors{update(op.getRunningMean(), op.getMean(), 1),
                 update(op.getRunningVariance(), op.getVariance(),
                        op.getUnbiased() ? m / std::max(m - 1, 1.0L) : 1)};
}

//===----------------------------------------------------------------------===//
// The primitives
//===----------------------------------------------------------------------===//

/// The primitives have no epsilon, so they are held to the contract at 0.
static Tensors getMomentResults(int64_t count, ArrayRef<Moments> moments,
                                const Shape &shape,
                                const Precision &precision) {
  Statistics statistics = summarize(moments, Epsilon(), precision);
  return {getCount(count), getMeans(statistics, shape, precision.format),
          getVariances(statistics, shape, precision.format, count)};
}

/// Each sum is within 32u of the sum of its terms' magnitudes.
static Tensor getSums(std::vector<Total> totals, const Shape &shape,
                      const Precision &precision) {
  auto shared = std::make_shared<std::vector<Total>>(std::move(totals));
  return {shape, [=](int64_t i) {
            return roundTo((*shared)[i].get(32 * precision.u, precision.format),
                           precision.format);
          }};
}

Expected<Tensors> NormEvaluator::evaluate(MomentsOp op) {
  const Tensor &x = values.at(op.getInput());
  Expected<Mask> mask =
      Mask::get(op, op.getMask(), values, x.shape, op.getAxes());
  if (!mask)
    return mask.takeError();
  Projection toKept(x.shape, op.getKeptAxes());
  return getMomentResults(mask->count,
                          computeMoments(x, toKept, mask->contains),
                          toKept.getShape(), Precision(op.getInput()));
}

Expected<Tensors> NormEvaluator::evaluate(SumOp op) {
  Tensors sums;
  for (Value input : op.getInputs()) {
    const Tensor &x = values.at(input);
    Projection toKept(x.shape, op.getKeptAxes());
    std::vector<Total> totals(llvm::product_of(toKept.getShape()));
    for (int64_t i : llvm::seq(x.getNumElements()))
      totals[toKept(i)].add(x.at(i));
    sums.push_back(
        getSums(std::move(totals), toKept.getShape(), Precision(input)));
  }
  return sums;
}

Expected<Tensors> NormEvaluator::mergeSums(AllReduceOp op) {
  Tensors sums;
  for (Value input : op.getInputs()) {
    const Tensor &x = values.at(input);
    std::vector<Total> totals(x.getNumElements());
    for (int64_t i : llvm::seq(x.getNumElements()))
      totals[i].add(x.at(i));
    if (llvm::Error error = mergeOverRanks<Total>(totals, allGather))
      return error;
    sums.push_back(getSums(std::move(totals), x.shape, Precision(input)));
  }
  return sums;
}

Expected<Tensors> NormEvaluator::mergeMoments(AllReduceOp op) {
  auto count = static_cast<int64_t>(values.at(op.getInputs()[0]).at(0).value);
  const Tensor &mean = values.at(op.getInputs()[1]);
  const Tensor &m2 = values.at(op.getInputs()[2]);
  std::vector<Moments> moments(mean.getNumElements());
  for (auto [i, local] : llvm::enumerate(moments))
    local = Moments::get(count, mean.at(i), m2.at(i));
  if (llvm::Error error = mergeOverRanks<Moments>(moments, allGather))
    return error;
  if (llvm::Error error = sumOverRanks(count, allGather).moveInto(count))
    return error;
  return getMomentResults(count, moments, mean.shape,
                          Precision(op.getInputs()[1]));
}

Expected<Tensors> NormEvaluator::evaluate(AllReduceOp op) {
  if (op.getScope())
    return refuse(op, "it merges the threads of a kernel");
  return op.getKind() == ReductionKind::Sum ? mergeSums(op) : mergeMoments(op);
}

Expected<Tensors> reference::evaluateNormOp(Operation *op,
                                            const Environment &values,
                                            AllGather allGather) {
  NormEvaluator evaluator(values, allGather);
  return llvm::TypeSwitch<Operation *, Expected<Tensors>>(op)
      .Case<NormalizationOpInterface, UpdateRunningOp, WorldOp, MomentsOp,
            SumOp, AllReduceOp>([&](auto op) { return evaluator.evaluate(op); })
      .Default([](Operation *op) { return refuse(op); });
}
