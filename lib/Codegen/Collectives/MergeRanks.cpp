//===- MergeRanks.cpp - Merging gathered moments in rank order ------------===//

#include "Collectives/MergeRanks.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "norm/Dialect/Norm/Utils/LinalgBuilders.h"

namespace mlir::norm::codegen {

namespace {
/// Builds arithmetic on doubles. Nothing may be contracted or reassociated.
struct Double {
  Double operator+(Double other) const { return apply<arith::AddFOp>(other); }
  Double operator-(Double other) const { return apply<arith::SubFOp>(other); }
  Double operator*(Double other) const { return apply<arith::MulFOp>(other); }
  Double operator/(Double other) const { return apply<arith::DivFOp>(other); }
  Value is(arith::CmpFPredicate predicate, Double other) const {
    return arith::CmpFOp::create(*b, predicate, value, other.value);
  }
  /// This where `condition` holds, and otherwise `other`.
  Double where(Value condition, Double other) const {
    return {b, arith::SelectOp::create(*b, condition, value, other.value)};
  }
  template <typename Op>
  Double apply(Double other) const {
    return {b, Op::create(*b, value, other.value)};
  }

  KernelBuilder *b;
  Value value;
};

/// A sum, and what rounding took from it.
struct Compensated {
  Double value, error;
};

/// The ranks form a chain, whose rounding errors would outgrow the accuracy
/// contract if they were not carried along.
struct Merged {
  Double count;
  Compensated mean, m2;
};
} // namespace

/// Knuth's two-sum.
static Compensated addExactly(Double lhs, Double rhs) {
  Double sum = lhs + rhs;
  Double taken = sum - lhs;
  return {sum, (lhs - (sum - taken)) + (rhs - taken)};
}

/// Chan's formula. It steps from the mean of the larger side: a long step back
/// from a lone outlier would lose the digits that the result needs.
static Merged addRank(const Merged &all, Double count, Double mean, Double m2,
                      Double zero) {
  Value isLarger = count.is(arith::CmpFPredicate::OGT, all.count);
  Double large = count.where(isLarger, all.count);
  Double small = all.count.where(isLarger, count);
  Double total = large + small;
  Double toRank = (mean - all.mean.value) - all.mean.error;
  Double delta = (zero - toRank).where(isLarger, toRank);
  Double step = delta * (small / total);

  Value hasBoth = small.is(arith::CmpFPredicate::OGT, zero);
  Compensated merged = addExactly(mean.where(isLarger, all.mean.value),
                                  step.where(hasBoth, zero) +
                                      zero.where(isLarger, all.mean.error));
  Compensated squares = addExactly(
      all.m2.value, m2 + (delta * step * large).where(hasBoth, zero));
  return {total, merged, {squares.value, squares.error + all.m2.error}};
}

/// The merged value of the message's element `at`.
static Value mergeElement(KernelBuilder &b, Value joined, const Index &ranks,
                          ArrayRef<Index> bounds, const Index &at) {
  // The places of the count, the mean and the m2 that `at` is one of.
  Index countAt = 0, m2sAt = 0, statistics = 0;
  for (; bounds.size() > 1; bounds = bounds.drop_front(3)) {
    Predicate reached = bounds[0] <= at;
    countAt = select(reached, bounds[0], countAt);
    m2sAt = select(reached, bounds[2], m2sAt);
    statistics = select(reached, bounds[3] - bounds[2], statistics);
  }
  Predicate isCount = equal(at, countAt), isM2 = m2sAt <= at;
  Index meanAt = select(isM2, at - statistics, at);
  Index m2At = meanAt + statistics;

  auto wrap = [&](Value value) { return Double{&b, value}; };
  auto toMerged = [&](ValueRange state) {
    return Merged{wrap(state[0]),
                  {wrap(state[1]), wrap(state[2])},
                  {wrap(state[3]), wrap(state[4])}};
  };
  Double zero = wrap(buildConstant(b, b.getF64Type(), 0));
  auto step = [&](Index rank, ValueRange state) -> Values {
    auto load = [&](const Index &place) {
      return wrap(memref::LoadOp::create(
          b, joined, ValueRange{rank.get(b), place.get(b)}));
    };
    Double count = load(countAt), mean = load(meanAt), m2 = load(m2At);
    Merged next = addRank(toMerged(state), count, mean, m2, zero);
    return {next.count.value, next.mean.value.value, next.mean.error.value,
            next.m2.value.value, next.m2.error.value};
  };
  Merged all = toMerged(buildFor(b, 0, ranks, 1, Values(5, zero.value), step));

  // The error of a sum that overflowed is NaN.
  Double m2 = all.m2.value +
              all.m2.error.where(
                  all.m2.error.is(arith::CmpFPredicate::ORD, zero), zero);
  return all.count.where(isCount.get(b), m2.where(isM2.get(b), all.mean.value))
      .value;
}

void mergeRanks(KernelBuilder &b, Value joined, const Index &ranks,
                const Message &message) {
  linalg::GenericOp::create(
      b, /*inputs=*/ValueRange(), message.buffer, b.getMultiDimIdentityMap(1),
      utils::IteratorType::parallel,
      [&](OpBuilder &nested, Location, ValueRange) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPointToEnd(nested.getBlock());
        Index at(b, linalg::IndexOp::create(b, 0));
        linalg::YieldOp::create(
            b, mergeElement(b, joined, ranks, message.bounds, at));
      });
}

} // namespace mlir::norm::codegen
