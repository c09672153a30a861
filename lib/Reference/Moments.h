//===- Moments.h - Counts, sums, means and squared deviations ---*- C++ -*-===//

#ifndef NORM_LIB_REFERENCE_MOMENTS_H
#define NORM_LIB_REFERENCE_MOMENTS_H

#include "Reference/Reference.h"
#include "Tensor.h"

#include <cstring>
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

/// The elements of a tensor that take part in its statistics.
struct Mask {
  /// `mask`, which may be null, runs along the `axes` of a tensor of `shape`.
  static llvm::Expected<Mask> get(Operation *op, Value mask,
                                  const Environment &values,
                                  ArrayRef<int64_t> shape,
                                  ArrayRef<int64_t> axes);

  /// How many there are along those axes.
  int64_t count;
  /// Takes a row-major index into the tensor.
  std::function<bool(int64_t)> contains;
};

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

/// A sum of estimates.
struct Total {
  void add(const Estimate &term);
  void merge(const Total &other);

  /// The sum as computed in `format`, with an `error` that is relative to the
  /// sum of the magnitudes.
  Estimate get(double error, FloatFormat format) const;

  Sum sum;
  long double allowance = 0;
  long double magnitude = 0;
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

/// `isCounted` says which indices take part.
std::vector<Moments> computeMoments(const Tensor &x,
                                    const Projection &toStatistic,
                                    function_ref<bool(int64_t)> isCounted);

/// Replaces each of `parts` with its merge over all ranks.
template <typename Part>
llvm::Error mergeOverRanks(MutableArrayRef<Part> parts, AllGather allGather) {
  llvm::Expected<std::string> gathered =
      allGather({reinterpret_cast<const char *>(parts.data()),
                 parts.size() * sizeof(Part)});
  if (!gathered)
    return gathered.takeError();
  llvm::fill(parts, Part());
  for (size_t i = 0; i < gathered->size() / sizeof(Part); ++i) {
    Part part;
    std::memcpy(&part, gathered->data() + i * sizeof part, sizeof part);
    parts[i % parts.size()].merge(part);
  }
  return llvm::Error::success();
}

/// Apart from the moments, because there is a count even without a statistic.
llvm::Expected<int64_t> sumOverRanks(int64_t count, AllGather allGather);

} // namespace mlir::norm::reference

#endif // NORM_LIB_REFERENCE_MOMENTS_H
