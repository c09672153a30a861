//===- Moments.cpp - Counts, sums, means and squared deviations -----------===//

#include "Moments.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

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

std::vector<Moments>
reference::computeMoments(const Tensor &x, const Projection &toStatistic,
                          function_ref<bool(int64_t)> isCounted) {
  std::vector<Moments> all(llvm::product_of(toStatistic.getShape()));
  std::vector<Sum> sums(all.size());
  auto forEachValue = [&](auto visit) {
    for (int64_t i = 0, end = x.getNumElements(); i < end; ++i) {
      if (!isCounted(i))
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

Expected<int64_t> reference::sumOverRanks(int64_t count, AllGather allGather) {
  Moments total{count};
  if (llvm::Error error = mergeOverRanks<Moments>(total, allGather))
    return error;
  return total.count;
}

void Total::add(const Estimate &term) {
  sum.add(term.value);
  allowance += term.allowance;
  magnitude += term.getMagnitude();
}

void Total::merge(const Total &other) {
  sum.add(other.sum.value);
  allowance += other.allowance;
  magnitude += other.magnitude;
}

Estimate Total::get(double error, FloatFormat format) const {
  if (std::isinf(allowance))
    return Estimate::getUnbounded();
  if (!std::isfinite(sum.value))
    return {NAN};
  // In some order, the partial sums would overflow.
  if (magnitude >= std::ldexp(1.0L, format.maxExponent))
    return Estimate::getUnbounded();
  return {sum.value, static_cast<double>(allowance + error * magnitude)};
}

Expected<Mask> Mask::get(Operation *op, Value mask, const Environment &values,
                         ArrayRef<int64_t> shape, ArrayRef<int64_t> axes) {
  Projection toMask(shape, axes);
  int64_t size = llvm::product_of(toMask.getShape());
  if (!mask)
    return Mask{size, [](int64_t) { return true; }};
  const Tensor &flags = values.at(mask);
  int64_t count = 0;
  for (int64_t i : llvm::seq(size)) {
    if (!flags.at(i).isExact())
      return refuse(op, "its mask depends on how values are rounded");
    count += flags.at(i).value != 0;
  }
  return Mask{count, [=](int64_t i) { return flags.at(toMask(i)).value != 0; }};
}
