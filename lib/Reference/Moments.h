//===- Moments.h - Counts, means and squared deviations ---------*- C++ -*-===//

#ifndef NORM_LIB_REFERENCE_MOMENTS_H
#define NORM_LIB_REFERENCE_MOMENTS_H

#include "Tensor.h"
#include "norm/Reference/Reference.h"

#include <vector>

namespace mlir::norm::reference {

/// Maps a row-major index into a tensor to one into some of its axes.
class Projection {
public:
  /// `axes` are in increasing order.
  Projection(ArrayRef<int64_t> from, ArrayRef<int64_t> axes);

  /// The sizes of the axes that are kept.
  const Shape &getShape() const { return shape; }

  int64_t operator()(int64_t index) const {
    int64_t result = 0;
    for (auto [stride, size] : runs)
      result = result * size + index / stride % size;
    return result;
  }

private:
  Shape shape;
  /// The stride and the size of each run of adjacent axes.
  SmallVector<std::pair<int64_t, int64_t>, 2> runs;
};

/// The exact moments of some estimates. The allowances of the mean and the
/// variance cover only what the estimates' own allowances can do to them.
struct Moments {
  static Moments get(int64_t count, const Estimate &mean, const Estimate &m2);

  Estimate getMean() const;
  Estimate getVariance() const;
  void merge(const Moments &other);

  int64_t count = 0;
  long double mean = 0;
  long double m2 = 0;
  /// The sums of the allowances and of their squares.
  long double drift = 0;
  long double squaredDrift = 0;
};

/// `isCounted`, if given, says which indices take part.
std::vector<Moments> computeMoments(const Tensor &x,
                                    const Projection &toStatistic,
                                    function_ref<bool(int64_t)> isCounted = {});

/// Replaces `moments` with those of all ranks.
llvm::Error mergeOverRanks(MutableArrayRef<Moments> moments,
                           AllGather allGather);

} // namespace mlir::norm::reference

#endif // NORM_LIB_REFERENCE_MOMENTS_H
