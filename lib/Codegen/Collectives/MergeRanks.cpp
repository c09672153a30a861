//===- MergeRanks.cpp - Merging gathered moments in rank order ------------===//

#include "Codegen/Collectives/MergeRanks.h"
#include "Codegen/Emit/Partial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::norm::codegen {

/// Adds `term` to `sum`, and what rounding takes to `error`, by Knuth's
/// two-sum. Unlike a compensated Chain, it leaves an infinite sum infinite.
static void addExactly(KernelBuilder &b, Value &sum, Value &error, Value term) {
  Value rounded = arith::AddFOp::create(b, sum, term);
  Value taken = arith::SubFOp::create(b, rounded, sum);
  Value ofSum =
      arith::SubFOp::create(b, sum, arith::SubFOp::create(b, rounded, taken));
  Value lost =
      arith::AddFOp::create(b, ofSum, arith::SubFOp::create(b, term, taken));
  Value isFinite =
      arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, lost, lost);
  error = arith::SelectOp::create(b, isFinite,
                                  arith::AddFOp::create(b, error, lost), error);
  sum = rounded;
}

/// The ranks form a chain, whose rounding errors would outgrow the accuracy
/// contract if they were not carried along.
static Partial mergeInOrder(KernelBuilder &b, const Index &ranks,
                            function_ref<Partial(Index)> getRank) {
  Value zero = buildZero(b, VectorType::get(1, b.getF64Type()));
  auto step = [&](Index rank, ValueRange state) -> Values {
    Partial all = Partial::getMoments(state[0], state[1], zero);
    all.meanError = state[2];
    Partial next = merge(b, all, getRank(rank));
    Value m2 = state[3], m2Error = state[4];
    addExactly(b, m2, m2Error, next.getM2());
    return {next.getCount(), next.getMean(), next.meanError, m2, m2Error};
  };
  Values state = buildFor(b, 0, ranks, 1, Values(5, zero), step);
  return Partial::getMoments(state[0], state[1],
                             arith::AddFOp::create(b, state[3], state[4]));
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

  Partial all = mergeInOrder(b, ranks, [&](Index rank) {
    Partial own{ReductionKind::Moments, {}};
    for (const Index &place : {countAt, meanAt, m2At}) {
      Value element = memref::LoadOp::create(
          b, joined, ValueRange{rank.get(b), place.get(b)});
      own.values.push_back(
          broadcast(b, element, VectorType::get(1, element.getType())));
    }
    return own;
  });
  all = all.map([&](Value lane) { return extract(b, lane, 0); });
  Value moment =
      arith::SelectOp::create(b, isM2.get(b), all.getM2(), all.getMean());
  return arith::SelectOp::create(b, isCount.get(b), all.getCount(), moment);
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
