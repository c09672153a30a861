//===- NormOps.cpp - The norm ops and their accuracy contract -------------===//

#include "Evaluate.h"
#include "Moments.h"

#include "mlir/IR/TypeUtilities.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

//===----------------------------------------------------------------------===//
// The contract
//===----------------------------------------------------------------------===//

namespace {
/// The figures of the contract that depend on the statistics' type.
struct Precision {
  explicit Precision(Value data)
      : isDouble(getElementTypeOrSelf(data).isF64()) {}

  bool isDouble;
  double u = isDouble ? 0x1p-52 : 0x1p-23;
  /// The bounds hold where m * v is at most this,
  double maxM2 = isDouble ? 1e306 : 1e37;
  /// and 1 / r^2 is at least this.
  double minVariance = isDouble ? 1e-300 : 1e-30;
  FloatFormat format =
      getFloatFormat(isDouble ? ElementType::F64 : ElementType::F32);
};

struct Epsilon {
  double value = 0;
  EpsilonMode mode = EpsilonMode::Add;
};

/// A mean and a variance, and the bounds on what is computed from them.
class Statistic {
public:
  Statistic(const Estimate &mean, const Estimate &variance, int64_t count,
            Epsilon epsilon, const Precision &precision)
      : mean(mean), variance(variance), u(precision.u) {
    // However uncertain a variance is, it does not turn negative.
    auto guard = [&](long double v) {
      v = std::max(v, std::min(variance.value, 0.0L));
      return epsilon.mode == EpsilonMode::Add
                 ? v + epsilon.value
                 : std::max<long double>(v, epsilon.value);
    };
    r = applyMonotone(variance,
                      [&](long double v) { return 1 / std::sqrt(guard(v)); });
    spread = std::sqrt(guard(variance.getUpper()));
    t = u * (64 + 4 * scaleBound(mean.getMagnitude(), r.getMagnitude()));
    isOutOfRange = count * variance.value > precision.maxM2 ||
                   guard(variance.value) < precision.minVariance;
  }

  Statistic(const Moments &moments, Epsilon epsilon, const Precision &precision)
      : Statistic(moments.getMean(), moments.getVariance(), moments.count,
                  epsilon, precision) {
    isConstant = variance.value == 0 && variance.isExact();
  }

  /// Within t / r.
  Estimate getMean() const { return bound(mean, getMeanBound()); }
  /// Within t / r^2.
  Estimate getVariance() const {
    return bound(variance, getMeanBound() * spread);
  }

  Estimate normalize(const Estimate &x, const Estimate &scale,
                     const Estimate &bias) const {
    if (isOutOfRange)
      return Estimate::getUnbounded();
    Estimate normalized = (x - mean) * r;
    Estimate y = scale * normalized + bias;
    return bound(y, scaleBound(t, scale.getMagnitude()) *
                            (1 + normalized.getMagnitude()) +
                        2 * u * bias.getMagnitude());
  }

private:
  double getMeanBound() const {
    return u * (64 * spread + 4 * mean.getMagnitude());
  }

  Estimate bound(const Estimate &exact, double allowance) const {
    if (isConstant)
      return exact;
    return isOutOfRange ? Estimate::getUnbounded() : exact.widen(allowance);
  }

  Estimate mean, variance, r;
  /// The most that 1 / r can be.
  double spread;
  double u, t;
  bool isOutOfRange;
  /// Equal values, or none, leave no room for error.
  bool isConstant = false;
};

/// Shared with the tensors whose elements are computed on demand.
using Statistics = std::shared_ptr<std::vector<Statistic>>;

class NormEvaluator {
public:
  NormEvaluator(const Environment &values, AllGather allGather)
      : values(values), allGather(allGather) {}

  Expected<Tensors> evaluate(BatchNormOp op) { return batchNorm(op, {}); }
  Expected<Tensors> evaluate(SyncBatchNormOp op) {
    return batchNorm(op, allGather);
  }
  Expected<Tensors> evaluate(GroupNormOp op);
  Expected<Tensors> evaluate(BatchNormInferenceOp op);
  Expected<Tensors> evaluate(UpdateRunningOp op);
  Expected<Tensors> evaluate(MomentsOp op);
  Expected<Tensors> evaluate(AllReduceOp op);
  Expected<Tensors> evaluate(WorldOp) {
    return Tensors{Tensor::getSplat({}, {})};
  }

private:
  template <typename OpT>
  Expected<Tensors> batchNorm(OpT op, AllGather ranks);

  template <typename OpT>
  Tensor normalize(OpT op, const Statistics &statistics,
                   const Projection &toStatistic,
                   const Projection &toParameter);

  Tensor getOr(Value value, long double fallback) const {
    return value ? values.at(value) : Tensor::getSplat({}, {fallback});
  }

  const Environment &values;
  AllGather allGather;
};
} // namespace

template <typename OpT>
static Epsilon getEpsilon(OpT op) {
  return {op.getEpsilon(), op.getEpsilonMode()};
}

static Statistics summarize(ArrayRef<Moments> all, Epsilon epsilon,
                            const Precision &precision) {
  auto statistics = std::make_shared<std::vector<Statistic>>();
  for (const Moments &moments : all)
    statistics->emplace_back(moments, epsilon, precision);
  return statistics;
}

static Tensor getMeans(const Statistics &statistics, const Shape &shape,
                       FloatFormat format) {
  return {shape, [=](int64_t i) {
            return roundTo((*statistics)[i].getMean(), format);
          }};
}

/// The variances times `factor`.
static Tensor getVariances(const Statistics &statistics, const Shape &shape,
                           FloatFormat format, long double factor = 1) {
  return {shape,
          [=](int64_t i) {
            return roundTo((*statistics)[i].getVariance() * Estimate{factor},
                           format);
          },
          /*isVariance=*/true};
}

static Tensor getCount(int64_t count) {
  return Tensor::getSplat({}, {static_cast<long double>(count)});
}

/// Apart from the moments, because there is a count even without a statistic.
static Expected<int64_t> sumOverRanks(int64_t count, AllGather allGather) {
  Moments total{count};
  if (llvm::Error error = mergeOverRanks(total, allGather))
    return error;
  return total.count;
}

//===----------------------------------------------------------------------===//
// The framework ops
//===----------------------------------------------------------------------===//

template <typename OpT>
Tensor NormEvaluator::normalize(OpT op, const Statistics &statistics,
                                const Projection &toStatistic,
                                const Projection &toParameter) {
  Tensor x = values.at(op.getInput());
  Tensor scale = getOr(op.getScale(), 1), bias = getOr(op.getBias(), 0);
  FloatFormat format = getFormat(op.getOutput().getType());
  return {x.shape, [=](int64_t i) {
            int64_t parameter = toParameter(i);
            return roundTo(
                (*statistics)[toStatistic(i)].normalize(
                    x.at(i), scale.at(parameter), bias.at(parameter)),
                format);
          }};
}

template <typename OpT>
Expected<Tensors> NormEvaluator::batchNorm(OpT op, AllGather ranks) {
  if (op.getMask())
    return refuse(op);
  const Tensor &x = values.at(op.getInput());
  Projection toFeature(x.shape, op.getFeatureAxes());
  Projection toReduced(x.shape,
                       getOtherAxes(x.shape.size(), op.getFeatureAxes()));
  int64_t count = llvm::product_of(toReduced.getShape());
  std::vector<Moments> moments = computeMoments(x, toFeature);
  if (ranks) {
    if (llvm::Error error = mergeOverRanks(moments, ranks))
      return error;
    if (llvm::Error error = sumOverRanks(count, ranks).moveInto(count))
      return error;
  }

  Precision precision(op.getInput());
  Statistics statistics = summarize(moments, getEpsilon(op), precision);
  return Tensors{
      normalize(op, statistics, toFeature, toFeature),
      getMeans(statistics, toFeature.getShape(), precision.format),
      getVariances(statistics, toFeature.getShape(), precision.format),
      getCount(count)};
}

Expected<Tensors> NormEvaluator::evaluate(GroupNormOp op) {
  const Tensor &x = values.at(op.getInput());
  int64_t axis = op.getChannelAxis();
  Shape grouped = x.shape;
  grouped[axis] /= op.getGroups();
  grouped.insert(grouped.begin() + axis, op.getGroups());
  Projection toGroup(grouped, {0, axis}), toChannel(x.shape, {axis});

  Precision precision(op.getInput());
  Statistics statistics =
      summarize(computeMoments(x, toGroup), getEpsilon(op), precision);
  return Tensors{
      normalize(op, statistics, toGroup, toChannel),
      getMeans(statistics, toGroup.getShape(), precision.format),
      getVariances(statistics, toGroup.getShape(), precision.format)};
}

Expected<Tensors> NormEvaluator::evaluate(BatchNormInferenceOp op) {
  const Tensor &mean = values.at(op.getMean());
  const Tensor &variance = values.at(op.getVariance());
  auto statistics = std::make_shared<std::vector<Statistic>>();
  for (int64_t i = 0; i < mean.getNumElements(); ++i)
    statistics->emplace_back(mean.at(i), variance.at(i), /*count=*/1,
                             getEpsilon(op), Precision(op.getInput()));
  Projection toFeature(values.at(op.getInput()).shape, op.getFeatureAxes());
  return Tensors{normalize(op, statistics, toFeature, toFeature)};
}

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

Expected<Tensors> NormEvaluator::evaluate(MomentsOp op) {
  const Tensor &x = values.at(op.getInput());
  Projection toKept(x.shape, op.getKeptAxes()), toMask(x.shape, op.getAxes());
  Tensor mask = getOr(op.getMask(), 1);
  int64_t count = 0;
  for (int64_t i = 0, end = llvm::product_of(toMask.getShape()); i < end; ++i) {
    if (!mask.at(i).isExact())
      return refuse(op, "its mask depends on how values are rounded");
    count += mask.at(i).value != 0;
  }
  std::vector<Moments> moments = computeMoments(
      x, toKept, [&](int64_t i) { return mask.at(toMask(i)).value != 0; });
  return getMomentResults(count, moments, toKept.getShape(),
                          Precision(op.getInput()));
}

Expected<Tensors> NormEvaluator::evaluate(AllReduceOp op) {
  if (!op.getCommunicator())
    return refuse(op, "it merges the threads of a kernel");
  auto count = static_cast<int64_t>(values.at(op.getInputs()[0]).at(0).value);
  const Tensor &mean = values.at(op.getInputs()[1]);
  const Tensor &m2 = values.at(op.getInputs()[2]);
  std::vector<Moments> moments(mean.getNumElements());
  for (auto [i, local] : llvm::enumerate(moments))
    local = Moments::get(count, mean.at(i), m2.at(i));
  if (llvm::Error error = mergeOverRanks(moments, allGather))
    return error;
  if (llvm::Error error = sumOverRanks(count, allGather).moveInto(count))
    return error;
  return getMomentResults(count, moments, mean.shape,
                          Precision(op.getInputs()[1]));
}

Expected<Tensors> reference::evaluateNormOp(Operation *op,
                                            const Environment &values,
                                            AllGather allGather) {
  NormEvaluator evaluator(values, allGather);
  return llvm::TypeSwitch<Operation *, Expected<Tensors>>(op)
      .Case<BatchNormOp, SyncBatchNormOp, GroupNormOp, BatchNormInferenceOp,
            UpdateRunningOp, WorldOp, MomentsOp, AllReduceOp>(
          [&](auto op) { return evaluator.evaluate(op); })
      .Default([](Operation *op) { return refuse(op); });
}
