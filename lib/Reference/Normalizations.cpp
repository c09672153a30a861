//===- Normalizations.cpp - Normalizations and their derivatives ----------===//

#include "Evaluate.h"
#include "Statistic.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

namespace {
/// One normalization on its operands' values. The tensors that it returns hold
/// copies of it, and compute their elements on demand.
class Layer {
public:
  Layer(const Normalization &n, const Environment &values, const Shape &view,
        const AxisRoles &axes, Mask mask, int64_t count)
      : x(values.at(n.input)), dy(getOr(values, n.outputGrad, 0)),
        scale(getOr(values, n.scale, 1)), bias(getOr(values, n.bias, 0)),
        variance(getOr(values, n.variance, 0)),
        toStatistic(view, axes.statistics),
        toParameter(x.shape, axes.parameters), mask(std::move(mask)),
        count(count), epsilon{n.epsilon, n.epsilonMode}, precision(n.input),
        dataFormat(getFormat(n.input.getType())) {}

  static Tensor getOr(const Environment &values, Value value,
                      long double fallback) {
    return value ? values.at(value) : Tensor::getSplat({}, {fallback});
  }

  /// Each of these sets the statistics. `ranks` may be null.
  llvm::Error takeMoments(AllGather ranks);
  llvm::Error takeMeanSquares(AllGather ranks);
  void takeGiven(const Tensor &mean);

  Tensor getOutput() const;
  Tensor getMean() const {
    return getMeans(statistics, toStatistic.getShape(), precision.format);
  }
  Tensor getVariance() const {
    return getVariances(statistics, toStatistic.getShape(), precision.format);
  }

  /// Which of the statistics depend on the input.
  enum class Dependence { None, Variance, Both };
  Expected<Tensors> getGradients(Dependence dependence, AllGather ranks) const;

  Tensor getFisher(BatchNormFisherOp op, const Estimate &lossScale) const;

private:
  const Statistic &getStatistic(int64_t i) const {
    return (*statistics)[toStatistic(i)];
  }
  /// Adds `term` of each element that counts to the total that it maps `to`.
  std::vector<Total> addUp(const Projection &to,
                           function_ref<Estimate(int64_t)> term) const;
  /// A sum within the contract's bound for gradients.
  Estimate bound(const Total &total) const {
    return total.get(kGradientUnits * precision.u, precision.format);
  }
  Estimate getK(int64_t statistic) const;

  static constexpr double kGradientUnits = 64;

  Tensor x, dy, scale, bias, variance;
  Projection toStatistic, toParameter;
  Mask mask;
  /// The number of values behind each statistic, on all ranks.
  int64_t count;
  Epsilon epsilon;
  Precision precision;
  FloatFormat dataFormat;
  Statistics statistics = std::make_shared<std::vector<Statistic>>();
};
} // namespace

static Estimate toEstimate(int64_t count) {
  return {static_cast<long double>(count)};
}

/// `sum / count`, or 0 for the sum of no values.
static Estimate average(const Estimate &sum, int64_t count) {
  return sum / toEstimate(std::max<int64_t>(count, 1));
}

std::vector<Total> Layer::addUp(const Projection &to,
                                function_ref<Estimate(int64_t)> term) const {
  std::vector<Total> totals(llvm::product_of(to.getShape()));
  for (int64_t i : llvm::seq(x.getNumElements()))
    if (mask.contains(i))
      totals[to(i)].add(term(i));
  return totals;
}

//===----------------------------------------------------------------------===//
// The forward pass
//===----------------------------------------------------------------------===//

llvm::Error Layer::takeMoments(AllGather ranks) {
  std::vector<Moments> moments = computeMoments(x, toStatistic, mask.contains);
  if (ranks)
    if (llvm::Error error = mergeOverRanks<Moments>(moments, ranks))
      return error;
  statistics = summarize(moments, epsilon, precision);
  return llvm::Error::success();
}

llvm::Error Layer::takeMeanSquares(AllGather ranks) {
  std::vector<Total> totals =
      addUp(toStatistic, [&](int64_t i) { return x.at(i) * x.at(i); });
  if (ranks)
    if (llvm::Error error = mergeOverRanks<Total>(totals, ranks))
      return error;
  for (const Total &squares : totals) {
    Estimate sum = squares.get(0, precision.format);
    // Squares cannot cancel, so an infinity stays one. It then makes r zero,
    // and leaves the other outputs finite.
    if (!sum.isUnbounded() && std::isinf(squares.magnitude))
      sum = {INFINITY};
    statistics->emplace_back(Estimate(), average(sum, count), count, epsilon,
                             precision);
  }
  return llvm::Error::success();
}

void Layer::takeGiven(const Tensor &mean) {
  for (int64_t i : llvm::seq(variance.getNumElements()))
    statistics->emplace_back(mean.at(i), variance.at(i), count, epsilon,
                             precision);
}

Tensor Layer::getOutput() const {
  return {x.shape, [*this](int64_t i) {
            if (!mask.contains(i))
              return Estimate();
            int64_t parameter = toParameter(i);
            return roundTo(getStatistic(i).normalize(x.at(i),
                                                     scale.at(parameter),
                                                     bias.at(parameter)),
                           dataFormat);
          }};
}

//===----------------------------------------------------------------------===//
// Derivatives
//===----------------------------------------------------------------------===//

/// 0 where epsilon has replaced the variance, else 1.
Estimate Layer::getK(int64_t statistic) const {
  if (epsilon.mode == EpsilonMode::Add)
    return {1};
  Estimate v = variance.at(statistic);
  auto k = [&](long double at) { return at < epsilon.value ? 0.0L : 1.0L; };
  return Estimate::enclose(k(v.value), k(v.getLower()), k(v.getUpper()));
}

Expected<Tensors> Layer::getGradients(Dependence dependence,
                                      AllGather ranks) const {
  auto weigh = [&](int64_t i) {
    return dy.at(i) * getStatistic(i).standardize(x.at(i));
  };
  auto perParameter = [&](function_ref<Estimate(int64_t)> term) {
    auto totals =
        std::make_shared<std::vector<Total>>(addUp(toParameter, term));
    return Tensor{toParameter.getShape(), [totals, *this](int64_t i) {
                    return roundTo(bound((*totals)[i]), precision.format);
                  }};
  };

  // The averages of g and of g * xhat come with their shares of dx's bound.
  auto sums = std::make_shared<std::array<std::vector<Total>, 2>>();
  auto &[plain, weighted] = *sums;
  plain = addUp(toStatistic,
                [&](int64_t i) { return scale.at(toParameter(i)) * dy.at(i); });
  weighted = addUp(toStatistic, [&](int64_t i) {
    return scale.at(toParameter(i)) * weigh(i);
  });
  if (ranks)
    for (std::vector<Total> &totals : *sums)
      if (llvm::Error error = mergeOverRanks<Total>(totals, ranks))
        return error;

  auto getInputGradient = [sums, dependence, *this](int64_t i) {
    if (!mask.contains(i))
      return Estimate();
    const auto &[plain, weighted] = *sums;
    int64_t s = toStatistic(i);
    Estimate g = scale.at(toParameter(i)) * dy.at(i);
    Estimate rest = g.widen(kGradientUnits * precision.u * g.getMagnitude());
    if (dependence == Dependence::Both)
      rest = rest - average(bound(plain[s]), count);
    if (dependence != Dependence::None) {
      Estimate k = getK(s);
      Estimate slope =
          k.getMagnitude() == 0 ? k : k * average(bound(weighted[s]), count);
      rest = rest - getStatistic(i).standardize(x.at(i)) * slope;
    }
    return roundTo(getStatistic(i).getInvStd() * rest, dataFormat);
  };
  return Tensors{
      {x.shape, getInputGradient}, perParameter(weigh), perParameter(dy.at)};
}

Tensor Layer::getFisher(BatchNormFisherOp op, const Estimate &lossScale) const {
  SmallVector<int64_t> perSample = {0};
  llvm::append_range(perSample, op.getFeatureAxes());
  Projection toSample(x.shape, perSample);
  int64_t samples = x.shape.front();
  int64_t features = llvm::product_of(toStatistic.getShape());

  // G, transposed. Its xhat is an output of the forward pass, with that bound.
  auto columns = std::make_shared<std::vector<std::vector<Estimate>>>();
  auto addHalf = [&](function_ref<Estimate(int64_t)> term) {
    std::vector<Total> totals = addUp(toSample, term);
    for (int64_t feature : llvm::seq(features)) {
      std::vector<Estimate> &column = columns->emplace_back();
      for (int64_t sample : llvm::seq(samples))
        column.push_back(bound(totals[sample * features + feature]) *
                         (toEstimate(samples) / lossScale));
    }
  };
  if (bitEnumContainsAll(op.getWrt(), Parameters::Scale))
    addHalf([&](int64_t i) {
      return dy.at(i) * getStatistic(i).normalize(x.at(i), {1}, {0});
    });
  if (bitEnumContainsAll(op.getWrt(), Parameters::Bias))
    addHalf(dy.at);

  int64_t length = std::ssize(*columns);
  bool diagonal = op.getDiagonal();
  return {Shape(diagonal ? 1 : 2, length), [=, *this](int64_t i) {
            Total total;
            for (auto [left, right] :
                 llvm::zip((*columns)[diagonal ? i : i / length],
                           (*columns)[i % length]))
              total.add(left * right);
            return roundTo(average(bound(total), samples), precision.format);
          }};
}

//===----------------------------------------------------------------------===//
// The ops
//===----------------------------------------------------------------------===//

Expected<Tensors> reference::evaluateNormalization(NormalizationOpInterface op,
                                                   const Environment &values,
                                                   AllGather allGather) {
  Normalization n = op.getNormalization();
  Shape view = values.at(n.input).shape;
  AxisRoles axes = n.axes;
  if (axes.groups) {
    int64_t channels = axes.parameters.front();
    view[channels] /= *axes.groups;
    view.insert(view.begin() + channels, *axes.groups);
    axes.statistics.push_back(channels);
  }
  Expected<Mask> mask =
      Mask::get(op, n.mask, values, view,
                getOtherAxes(std::ssize(view), axes.statistics));
  if (!mask)
    return mask.takeError();
  AllGather ranks = n.communicator ? allGather : AllGather();
  bool frozen = isa<BatchNormInferenceOp, BatchNormInferenceGradOp>(op);
  int64_t count = frozen ? 1 : mask->count;
  if (n.count)
    count = static_cast<int64_t>(values.at(n.count).at(0).value);
  else if (ranks)
    if (llvm::Error error = sumOverRanks(count, ranks).moveInto(count))
      return error;
  Layer layer(n, values, view, axes, *mask, count);

  if (n.variance) {
    layer.takeGiven(Layer::getOr(values, n.mean, 0));
    if (!n.outputGrad)
      return Tensors{layer.getOutput()};
    using enum Layer::Dependence;
    return layer.getGradients(frozen ? None : n.mean ? Both : Variance, ranks);
  }
  if (isa<RMSNormOp>(op)) {
    if (llvm::Error error = layer.takeMeanSquares(ranks))
      return error;
    return Tensors{layer.getOutput(), layer.getVariance()};
  }

  if (llvm::Error error = layer.takeMoments(ranks))
    return error;
  if (auto fisher = dyn_cast<BatchNormFisherOp>(*op))
    return Tensors{layer.getFisher(
        fisher, Layer::getOr(values, fisher.getLossScale(), 1).at(0))};
  Tensors results = {layer.getOutput(), layer.getMean(), layer.getVariance(),
                     getCount(count)};
  results.truncate(op->getNumResults());
  return results;
}
