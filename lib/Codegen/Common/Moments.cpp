//===- Moments.cpp - Merging moments held in vectors ----------------------===//

#include "Common/Moments.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

/// The longest chain of plain sums that stays well inside the accuracy
/// contract.
static constexpr int64_t kMaxPlainChain = 16;

/// Adds to `sum`, which rounding has left short by `error`, and updates both.
static void accumulate(KernelBuilder &b, Value &sum, Value &error,
                       Value increment) {
  Value owed = error ? arith::AddFOp::create(b, increment, error) : increment;
  Value rounded = arith::AddFOp::create(b, sum, owed);
  error =
      arith::SubFOp::create(b, owed, arith::SubFOp::create(b, rounded, sum));
  sum = rounded;
}

/// Merges the means into `left`, and returns what the merge adds to its m2.
/// `total` is the sum of the counts.
static Value mergeMeans(KernelBuilder &b, Moments &left, const Moments &right,
                        Value total) {
  Type type = left.getType();
  Value one = arith::ConstantOp::create(b, b.getOneAttr(total.getType()));
  Value weight = arith::DivFOp::create(b, right.count,
                                       arith::MaxNumFOp::create(b, total, one));
  Value delta = arith::SubFOp::create(b, right.mean, left.mean);
  if (right.meanError)
    delta = arith::AddFOp::create(b, delta, right.meanError);
  if (left.meanError)
    delta = arith::SubFOp::create(b, delta, left.meanError);
  accumulate(b, left.mean, left.meanError,
             arith::MulFOp::create(b, delta, broadcast(b, weight, type)));
  // Scale before squaring: next to an empty side, delta may be huge.
  Value spread = arith::MulFOp::create(b, left.count, weight);
  Value scaled = arith::MulFOp::create(b, delta, broadcast(b, spread, type));
  return math::FmaOp::create(b, scaled, delta, right.m2);
}

Moments merge(KernelBuilder &b, const Moments &lhs, const Moments &rhs) {
  Moments merged = lhs;
  Value total = arith::AddFOp::create(b, lhs.count, rhs.count);
  merged.m2 =
      arith::AddFOp::create(b, lhs.m2, mergeMeans(b, merged, rhs, total));
  merged.count = total;
  return merged;
}

Moments allReduce(KernelBuilder &b, const Moments &moments, ScopeKind kind,
                  int64_t rows, int64_t columns, int64_t span) {
  auto scope = ScopeAttr::get(b.getContext(), kind, rows, columns, span);
  return Moments::get(AllReduceOp::create(b, b.getLoc(), ReductionKind::Moments,
                                          moments.getValues(), scope)
                          .getResults());
}

Moments mergeLanes(KernelBuilder &b, const Moments &moments) {
  auto keepFirst = [&](Value value) {
    return isa<VectorType>(value.getType())
               ? b.createOrFold<vector::ExtractOp>(value, 0)
               : value;
  };
  VectorType type = moments.getType();
  Moments merged = type.getNumElements() == 1
                       ? moments
                       : allReduce(b, moments, ScopeKind::Lane);
  merged = merged.map(keepFirst);
  auto oneLane = VectorType::get(1, type.getElementType());
  return {merged.count, broadcast(b, merged.mean, oneLane),
          broadcast(b, merged.m2, oneLane)};
}

//===----------------------------------------------------------------------===//
// MomentsChain
//===----------------------------------------------------------------------===//

MomentsChain::MomentsChain(KernelBuilder &b, VectorType type, Type countType,
                           const Index &longest)
    : b(b), type(type), countType(countType),
      compensated(longest.getConstant().value_or(kMaxPlainChain + 1) >
                  kMaxPlainChain) {}

// The state is the four values of Moments, and then the two errors.
Values MomentsChain::getEmpty() const {
  Value zero = buildZero(b, type), none = buildZero(b, countType);
  Values state = {none, zero, zero, zero};
  if (compensated)
    state.append({none, zero});
  return state;
}

Moments MomentsChain::finish(ValueRange state) {
  return {state[0], state[1], state[2], state[3]};
}

Values MomentsChain::add(ValueRange state, const Moments &next) const {
  Moments sum = finish(state), right = next;
  right.count = broadcast(b, next.count, countType);
  if (!compensated) {
    sum = merge(b, sum, right);
    return {sum.count, sum.mean, sum.m2, sum.meanError};
  }
  Value total = sum.count, countError = state[4], m2Error = state[5];
  accumulate(b, total, countError, right.count);
  accumulate(b, sum.m2, m2Error, mergeMeans(b, sum, right, total));
  return {total, sum.mean, sum.m2, sum.meanError, countError, m2Error};
}

Moments MomentsChain::run(const Index &length,
                          function_ref<Moments(Index)> get) const {
  if (length.is(1))
    return get(0);
  return finish(
      buildFor(b, 0, length, 1, getEmpty(), [&](Index index, ValueRange state) {
        return add(state, get(index));
      }));
}

//===----------------------------------------------------------------------===//
// MomentsBuffer
//===----------------------------------------------------------------------===//

Moments MomentsBuffer::load(KernelBuilder &b, const Access &access) const {
  return Moments{count, mean, m2}.map(
      [&](Value memref) { return codegen::load(b, memref, access); });
}

void MomentsBuffer::store(KernelBuilder &b, const Moments &moments,
                          const Access &access) const {
  codegen::store(b, moments.count, count, access);
  codegen::store(b, moments.mean, mean, access);
  codegen::store(b, moments.m2, m2, access);
}

} // namespace mlir::norm::codegen
