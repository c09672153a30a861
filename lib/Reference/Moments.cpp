//===- Moments.cpp - Counts, means and squared deviations -----------------===//

#include "Moments.h"

#include <cstring>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;

Projection::Projection(ArrayRef<int64_t> from, ArrayRef<int64_t> axes) {
  for (auto [position, axis] : llvm::enumerate(axes)) {
    shape.push_back(from[axis]);
    if (position == 0 || axes[position - 1] != axis - 1)
      runs.emplace_back(0, 1);
    runs.back().first = llvm::product_of(from.drop_front(axis + 1));
    runs.back().second *= from[axis];
  }
}

Moments Moments::get(int64_t count, const Estimate &mean, const Estimate &m2) {
  if (count == 0)
    return {};
  double root = applyMonotone(m2, [](long double v) {
                  return std::sqrt(std::max(v, 0.0L));
                }).allowance;
  long double drift = mean.allowance;
  return {count, mean.value, m2.value, count * drift,
          count * drift * drift + root * root};
}

Estimate Moments::getMean() const {
  return {mean, count ? static_cast<double>(drift / count) : 0};
}

Estimate Moments::getVariance() const {
  if (count == 0)
    return {};
  // The standard deviation is a seminorm, so it moves by no more than the root
  // mean square of what the values move by.
  long double variance = m2 / count;
  long double shift = std::sqrt(squaredDrift / count);
  return {variance, scaleBound(shift, 2 * std::sqrt(variance) + shift)};
}

void Moments::merge(const Moments &other) {
  if (other.count == 0)
    return;
  if (count == 0) {
    *this = other;
    return;
  }
  long double delta = other.mean - mean;
  long double weight =
      static_cast<long double>(other.count) / (count + other.count);
  mean += delta * weight;
  m2 += other.m2 + delta * delta * count * weight;
  count += other.count;
  drift += other.drift;
  squaredDrift += other.squaredDrift;
}

namespace {
/// Kahan's summation. A plain long double is too short for long sums of f64.
struct Sum {
  void add(long double term) {
    term -= excess;
    long double next = value + term;
    excess = (next - value) - term;
    value = next;
  }

  long double value = 0;
  long double excess = 0;
};
} // namespace

std::vector<Moments>
reference::computeMoments(const Tensor &x, const Projection &toStatistic,
                          function_ref<bool(int64_t)> isCounted) {
  std::vector<Moments> all(llvm::product_of(toStatistic.getShape()));
  std::vector<Sum> sums(all.size());
  auto forEachValue = [&](auto visit) {
    for (int64_t i = 0, end = x.getNumElements(); i < end; ++i) {
      if (isCounted && !isCounted(i))
        continue;
      int64_t statistic = toStatistic(i);
      visit(x.at(i), all[statistic], sums[statistic]);
    }
  };

  // Summing about the first value makes the mean of equal values exact.
  forEachValue([](const Estimate &x, Moments &moments, Sum &sum) {
    if (moments.count++ == 0)
      moments.mean = x.value;
    sum.add(x.value - moments.mean);
    if (!x.isExact()) {
      moments.drift += x.allowance;
      moments.squaredDrift +=
          static_cast<long double>(x.allowance) * x.allowance;
    }
  });
  for (auto [moments, sum] : llvm::zip_equal(all, sums)) {
    moments.mean += sum.value / std::max<int64_t>(moments.count, 1);
    if (std::isinf(moments.mean))
      moments.mean = NAN;
    sum = {};
  }

  forEachValue([](const Estimate &x, Moments &moments, Sum &sum) {
    sum.add((x.value - moments.mean) * (x.value - moments.mean));
  });
  for (auto [moments, sum] : llvm::zip_equal(all, sums))
    moments.m2 = sum.value;
  return all;
}

llvm::Error reference::mergeOverRanks(MutableArrayRef<Moments> moments,
                                      AllGather allGather) {
  llvm::Expected<std::string> gathered =
      allGather({reinterpret_cast<const char *>(moments.data()),
                 moments.size() * sizeof(Moments)});
  if (!gathered)
    return gathered.takeError();
  llvm::fill(moments, Moments());
  for (size_t i = 0; i < gathered->size() / sizeof(Moments); ++i) {
    Moments part;
    std::memcpy(&part, gathered->data() + i * sizeof part, sizeof part);
    moments[i % moments.size()].merge(part);
  }
  return llvm::Error::success();
}
