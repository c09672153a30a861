//===- Moments.h - Merging moments held in vectors --------------*- C++ -*-===//

#ifndef NORM_CODEGEN_COMMON_MOMENTS_H
#define NORM_CODEGEN_COMMON_MOMENTS_H

#include "Common/Access.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

/// A count, a mean and a sum of squared deviations per lane, all floats. The
/// count is a scalar where every lane has the same. Empty moments are all zero.
struct Moments {
  Value count, mean, m2;
  /// What rounding took from the mean, or null for nothing. Without it, a mean
  /// whose increments are below half a unit in the last place never moves.
  Value meanError = {};

  static Moments get(ValueRange values) {
    return {values[0], values[1], values[2]};
  }
  /// The count, the rounded mean and m2.
  Values getValues() const { return {count, mean, m2}; }
  VectorType getType() const { return cast<VectorType>(mean.getType()); }
  /// Applies `transform` to each value.
  Moments map(function_ref<Value(Value)> transform) const {
    return {transform(count), transform(mean), transform(m2),
            meanError ? transform(meanError) : Value()};
  }
};

/// Chan's formula. Merging with an empty side gives the other side. Otherwise
/// the left side should not be much the smaller, since the mean starts there.
Moments merge(KernelBuilder &b, const Moments &lhs, const Moments &rhs);

Moments allReduce(KernelBuilder &b, const Moments &moments, ScopeKind kind,
                  int64_t rows = 1, int64_t columns = 1, int64_t span = 1);

/// Merges all lanes into one.
Moments mergeLanes(KernelBuilder &b, const Moments &moments);

/// The state of a chain of merges, as values that a loop can carry.
///
/// In a long chain the increments finally vanish beside the sums. So a chain
/// that may be long also carries the rounding errors of the count and of m2, as
/// in Kahan's method, and then loses nothing at any length.
class MomentsChain {
public:
  /// A chain of at most `longest` merges. `countType` is `type` or its element.
  MomentsChain(KernelBuilder &b, VectorType type, Type countType,
               const Index &longest);

  Values getEmpty() const;
  Values add(ValueRange state, const Moments &next) const;
  static Moments finish(ValueRange state);

  /// Merges `get(i)` for i from 0 up to `length`.
  Moments run(const Index &length, function_ref<Moments(Index)> get) const;

private:
  KernelBuilder &b;
  VectorType type;
  Type countType;
  bool compensated;
};

/// Moments in three one-dimensional memrefs.
struct MomentsBuffer {
  Value count, mean, m2;

  static MomentsBuffer create(function_ref<Value()> allocate) {
    return {allocate(), allocate(), allocate()};
  }
  Moments load(KernelBuilder &b, const Access &access) const;
  void store(KernelBuilder &b, const Moments &moments,
             const Access &access) const;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_COMMON_MOMENTS_H
