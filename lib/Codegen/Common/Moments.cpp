//===- Moments.cpp - Merging moments held in vectors ----------------------===//

#include "Common/Moments.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

/// The longest chain of plain merges that stays well inside the accuracy
/// contract.
static constexpr int64_t kMaxPlainChain = 16;

namespace {
/// What a merge adds to the mean and to m2 of its left side.
struct Increments {
  Value mean, m2;
};
} // namespace

static Value buildConstant(KernelBuilder &b, Type type, double value) {
  return broadcast(b,
                   arith::ConstantOp::create(
                       b, b.getFloatAttr(getElementTypeOrSelf(type), value)),
                   type);
}

/// The right side's share of `total`.
static Value getWeight(KernelBuilder &b, const Moments &right, Value total) {
  return arith::DivFOp::create(
      b, right.count,
      arith::MaxNumFOp::create(b, total, buildConstant(b, total.getType(), 1)));
}

/// `delta` is the difference of the means.
static Increments getIncrements(KernelBuilder &b, Value delta, Value leftCount,
                                const Moments &right, Value weight) {
  Type type = delta.getType();
  Value spread = arith::MulFOp::create(b, leftCount, weight);
  // Scale before squaring: next to an empty side, delta may be huge.
  Value scaled = arith::MulFOp::create(b, delta, broadcast(b, spread, type));
  return {arith::MulFOp::create(b, delta, broadcast(b, weight, type)),
          math::FmaOp::create(b, scaled, delta, right.m2)};
}

static Moments merge(KernelBuilder &b, const Moments &lhs, const Moments &rhs,
                     Value total, Value weight) {
  Value delta = arith::SubFOp::create(b, rhs.mean, lhs.mean);
  Increments add = getIncrements(b, delta, lhs.count, rhs, weight);
  return {total, arith::AddFOp::create(b, lhs.mean, add.mean),
          arith::AddFOp::create(b, lhs.m2, add.m2)};
}

Moments merge(KernelBuilder &b, const Moments &lhs, const Moments &rhs) {
  Value total = arith::AddFOp::create(b, lhs.count, rhs.count);
  return merge(b, lhs, rhs, total, getWeight(b, rhs, total));
}

Moments mergeEqual(KernelBuilder &b, const Moments &lhs, const Moments &rhs) {
  Value total = arith::AddFOp::create(b, lhs.count, rhs.count);
  return merge(b, lhs, rhs, total, buildConstant(b, total.getType(), 0.5));
}

Moments allReduce(KernelBuilder &b, const Moments &moments, ScopeKind kind,
                  int64_t rows, int64_t columns, int64_t span) {
  auto scope = ScopeAttr::get(b.getContext(), kind, rows, columns, span);
  return Moments::get(
      AllReduceOp::create(b, b.getLoc(), moments.getValues(), scope)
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

Values MomentsChain::getEmpty() const {
  Value zero = buildZero(b, type);
  Values state = {buildZero(b, countType), zero, zero};
  if (compensated)
    state.append(Values(state));
  return state;
}

Values MomentsChain::add(ValueRange state, const Moments &next) const {
  Moments right = {broadcast(b, next.count, countType), next.mean, next.m2};
  Moments sum = Moments::get(state);
  if (!compensated)
    return merge(b, sum, right).getValues();

  Moments error = Moments::get(state.drop_front(3));
  auto accumulate = [&](Value &sum, Value &error, Value increment) {
    Value owed = arith::AddFOp::create(b, increment, error);
    Value rounded = arith::AddFOp::create(b, sum, owed);
    error =
        arith::SubFOp::create(b, owed, arith::SubFOp::create(b, rounded, sum));
    sum = rounded;
  };
  Value delta = arith::SubFOp::create(
      b, arith::SubFOp::create(b, right.mean, sum.mean), error.mean);
  Value leftCount = sum.count;
  accumulate(sum.count, error.count, right.count);
  Increments increments =
      getIncrements(b, delta, leftCount, right, getWeight(b, right, sum.count));
  accumulate(sum.mean, error.mean, increments.mean);
  accumulate(sum.m2, error.m2, increments.m2);
  Values result = sum.getValues();
  result.append(error.getValues());
  return result;
}

// The errors are below half a unit in the last place, so the sums stand alone.
Moments MomentsChain::finish(ValueRange state) const {
  return Moments::get(state);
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
