//===- Partial.h - Merging what workers have reduced ------------*- C++ -*-===//

#ifndef NORM_CODEGEN_EMIT_PARTIAL_H
#define NORM_CODEGEN_EMIT_PARTIAL_H

#include "Codegen/Emit/Access.h"

namespace mlir::norm::codegen {

/// For each value, the scalar that a merge leaves unchanged.
SmallVector<TypedAttr> getIdentity(const Reduction &reduction);

/// What a worker has reduced so far: a vector for each value of a Reduction.
/// The count of moments is a scalar where every lane has the same.
struct Partial {
  ReductionKind kind;
  Values values;
  /// What rounding took from the mean, or null for nothing. Without it, a mean
  /// whose increments are below half a unit in the last place never moves.
  Value meanError = {};

  static Partial getMoments(Value count, Value mean, Value m2) {
    return {ReductionKind::Moments, {count, mean, m2}};
  }
  bool isMoments() const { return kind == ReductionKind::Moments; }
  bool sharesCount() const {
    return isMoments() && !isa<VectorType>(getCount().getType());
  }
  Value getCount() const { return values[0]; }
  Value getMean() const { return values[1]; }
  Value getM2() const { return values[2]; }
  VectorType getType() const {
    return cast<VectorType>(values.back().getType());
  }
  Reduction getReduction() const;
  /// What is left of no terms.
  static Partial getEmpty(KernelBuilder &b, const Reduction &reduction,
                          int64_t lanes);
  /// Empties the lanes that do not count or are repeated.
  Partial keep(KernelBuilder &b, const Lanes &lanes) const;
  /// Applies `transform` to each value.
  Partial map(function_ref<Value(Value)> transform) const {
    return {kind, llvm::map_to_vector(values, transform),
            meanError ? transform(meanError) : Value()};
  }
};

/// Merging with an empty side gives the other side. Moments follow Chan's
/// formula; where their count is a scalar, the left side should not be much the
/// smaller, since the mean starts there.
Partial merge(KernelBuilder &b, const Partial &lhs, const Partial &rhs);

/// Adds to `sum`, which rounding has left short by `error`, and updates both.
void accumulate(KernelBuilder &b, Value &sum, Value &error, Value increment);

/// An estimate of 1 / max(count, 1).
Value invertCount(KernelBuilder &b, Value count);

/// Merges moments whose lanes share a count by two sums, as if their means were
/// a tile: of the deviations from `center`, and of the squares about the mean
/// that those give. `center` is the mean of a piece that is not much smaller
/// than any other. `total` sums a value over the workers, who all have
/// `pieces`.
Partial mergeInTwoPasses(KernelBuilder &b, ArrayRef<Partial> pieces,
                         Value center, Value count,
                         function_ref<Value(Value)> total);

/// Merges a few partials in short chains of dependent ops. Where moments share
/// a count, the first should not be much the smaller.
Partial mergeAll(KernelBuilder &b, ArrayRef<Partial> partials);

Partial allReduce(KernelBuilder &b, const Partial &partial, ScopeKind kind,
                  int64_t rows = 1, int64_t columns = 1, int64_t span = 1,
                  Value blocks = {});

/// Merges all lanes into one.
Partial mergeLanes(KernelBuilder &b, const Partial &partial);

/// The state of a chain of merges, as values that a loop can carry.
///
/// In a long chain the increments finally vanish beside the sums. So a chain
/// of sums or moments that may be long also carries their rounding errors, as
/// in Kahan's method, and then loses nothing at any length.
class Chain {
public:
  /// Whether the lanes of moments may have different counts.
  enum class Counts : uint8_t { Shared, PerLane };

  /// A chain of at most `longest` merges.
  Chain(KernelBuilder &b, const Reduction &reduction, int64_t lanes,
        const Index &longest, Counts counts = Counts::PerLane);

  /// Whether so many plain sums in a row could lose too much.
  static bool isLong(const Index &longest);

  Values getEmpty() const;
  Values add(ValueRange state, const Partial &next) const;
  Partial finish(ValueRange state) const;

  /// Merges `get(i)` for i from 0 up to `length`.
  Partial run(const Index &length, function_ref<Partial(Index)> get) const;

private:
  KernelBuilder &b;
  Reduction reduction;
  int64_t lanes;
  Counts counts;
  bool compensated;
};

/// Partial results in a one-dimensional memref for each value.
struct PartialBuffer {
  ReductionKind kind;
  Values arrays;

  static PartialBuffer create(const Reduction &reduction,
                              function_ref<Value(Type)> allocate);
  /// Lanes that do not count are empty.
  Partial load(KernelBuilder &b, const Access &access) const;
  void store(KernelBuilder &b, const Partial &partial,
             const Access &access) const;
  /// Merges `next` into what is there.
  void add(KernelBuilder &b, const Partial &next, const Access &access) const {
    store(b, merge(b, load(b, access), next), access);
  }
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_PARTIAL_H
