//===- Moments.cpp - The arithmetic of merging moments over ranks ---------===//

#include "Moments.h"

#include <cmath>
#include <limits>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

/// Which NaN a sum keeps depends on the order of its operands, which may differ
/// between ranks.
static float narrow(double value) {
  return std::isnan(value) ? std::numeric_limits<float>::quiet_NaN()
                           : static_cast<float>(value);
}

void runtime::pack(const Moments<float> &moments,
                   std::vector<double> &message) {
  size_t statistics = moments.mean.size();
  message.assign(getMessageLength(statistics, 32), 0.0);
  // The moments of no values may hold anything, and zero times NaN is NaN.
  if (moments.count == 0)
    return;
  double count = message[0] = moments.count;
  for (size_t i = 0; i < statistics; ++i) {
    double mean = moments.mean[i];
    message[1 + 3 * i] = count * mean;
    // The square of a float is exact, so this rounds only once.
    message[2 + 3 * i] = count * (mean * mean);
    message[3 + 3 * i] = moments.m2[i];
  }
}

void runtime::merge(std::span<const double> sum, int ranks,
                    Moments<float> &merged) {
  size_t statistics = (sum.size() - 1) / 3;
  double count = sum[0];
  merged.count = static_cast<int64_t>(count);
  merged.mean.assign(statistics, 0.0f);
  merged.m2.assign(statistics, 0.0f);
  if (count == 0)
    return;

  double noise = 2.0 * ranks * std::numeric_limits<double>::epsilon();
  for (size_t i = 0; i < statistics; ++i) {
    double total = sum[1 + 3 * i];
    double squares = sum[2 + 3 * i];
    double mean = total / count;
    // What is within the sums' rounding error counts as nothing, so that equal
    // values have no variance and none is ever negative.
    double between = squares - total * mean;
    if (between <= noise * squares)
      between = 0;
    merged.mean[i] = narrow(mean);
    merged.m2[i] = narrow(sum[3 + 3 * i] + between);
  }
}

void runtime::pack(const Moments<double> &moments,
                   std::vector<double> &message) {
  size_t statistics = moments.mean.size();
  message.assign(getMessageLength(statistics, 64), 0.0);
  if (moments.count == 0)
    return;
  message[0] = moments.count;
  for (size_t i = 0; i < statistics; ++i) {
    message[1 + 2 * i] = moments.mean[i];
    message[2 + 2 * i] = moments.m2[i];
  }
}

namespace {
struct Partial {
  double count;
  double mean;
  /// What rounding took from the mean. Ties round to even, so without it a mean
  /// that is one unit off could stay so, and add to m2, at every level.
  double meanError;
  double m2;
};
} // namespace

/// Chan's formula. It steps from the mean of the larger side: a long step back
/// from a lone outlier would lose the digits that the result needs.
static Partial combine(const Partial &large, const Partial &small) {
  if (small.count == 0)
    return large;
  double count = large.count + small.count;
  double delta =
      (small.mean - large.mean) + (small.meanError - large.meanError);
  double step = delta * (small.count / count);
  // Knuth's two-sum: mean + error is exactly large.mean + shift.
  double shift = step + large.meanError;
  double mean = large.mean + shift;
  double taken = mean - large.mean;
  double error = (large.mean - (mean - taken)) + (shift - taken);
  return {count, mean, error, large.m2 + small.m2 + delta * step * large.count};
}

/// Merges neighbours as a balanced tree, because the rounding errors of a chain
/// outgrow the accuracy contract as ranks are added.
static Partial mergeRanks(std::span<const double> joined, size_t length,
                          size_t statistic) {
  if (joined.size() == length)
    return {joined[0], joined[1 + 2 * statistic], 0, joined[2 + 2 * statistic]};
  size_t half = joined.size() / length / 2 * length;
  Partial low = mergeRanks(joined.first(half), length, statistic);
  Partial high = mergeRanks(joined.subspan(half), length, statistic);
  return low.count >= high.count ? combine(low, high) : combine(high, low);
}

void runtime::merge(std::span<const double> joined, int ranks,
                    Moments<double> &merged) {
  size_t length = joined.size() / ranks;
  size_t statistics = (length - 1) / 2;
  merged.count = 0;
  for (int rank = 0; rank < ranks; ++rank)
    merged.count += static_cast<int64_t>(joined[rank * length]);
  merged.mean.resize(statistics);
  merged.m2.resize(statistics);
  for (size_t i = 0; i < statistics; ++i) {
    Partial all = mergeRanks(joined, length, i);
    merged.mean[i] = all.mean;
    merged.m2[i] = all.m2;
  }
}
