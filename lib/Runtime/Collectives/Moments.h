//===- Moments.h - The arithmetic of merging moments over ranks -*- C++ -*-===//
//
// Each rank packs its moments into a message of doubles that starts with its
// count. Messages of f32 moments are summed and those of f64 moments are
// gathered. Every rank then derives the merged moments from the same input.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_MOMENTS_H
#define NORM_LIB_RUNTIME_COLLECTIVES_MOMENTS_H

#include <cstdint>
#include <span>
#include <vector>

namespace mlir::norm::runtime {

template <typename Float>
struct Moments {
  int64_t count = 0;
  std::vector<Float> mean;
  /// The sum of squared deviations from the mean.
  std::vector<Float> m2;
};

/// The doubles in one rank's message.
constexpr int64_t getMessageLength(int64_t statistics, int64_t bits) {
  return 1 + (bits == 32 ? 3 : 2) * statistics;
}

/// Writes `n`, then `n * mean`, `n * mean^2` and `m2` for each statistic.
void pack(const Moments<float> &moments, std::vector<double> &message);

/// Writes `n`, then `mean` and `m2` for each statistic.
void pack(const Moments<double> &moments, std::vector<double> &message);

/// Merges from the sum of the ranks' messages.
void merge(std::span<const double> sum, int ranks, Moments<float> &merged);

/// Merges from the ranks' messages, joined in rank order.
void merge(std::span<const double> joined, int ranks, Moments<double> &merged);

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_MOMENTS_H
