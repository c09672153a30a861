//===- Partial.cpp - Merging what workers have reduced --------------------===//

#include "Common/Partial.h"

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
static Value mergeMeans(KernelBuilder &b, Partial &left, const Partial &right,
                        Value total) {
  Type type = left.getType();
  Value one = arith::ConstantOp::create(b, b.getOneAttr(total.getType()));
  Value delta = arith::SubFOp::create(b, right.getMean(), left.getMean());
  if (right.meanError)
    delta = arith::AddFOp::create(b, delta, right.meanError);
  if (left.meanError)
    delta = arith::SubFOp::create(b, delta, left.meanError);

  Value &mean = left.values[1];
  Value heavy = left.getCount(), light = right.getCount();
  if (isa<VectorType>(total.getType())) {
    // A mask can leave either side with next to nothing.
    Value swap =
        arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, heavy, light);
    auto choose = [&](Value usual, Value swapped) -> Value {
      Value zero = buildZero(b, type);
      return b.createOrFold<arith::SelectOp>(swap, swapped ? swapped : zero,
                                             usual ? usual : zero);
    };
    mean = choose(mean, right.getMean());
    left.meanError = choose(left.meanError, right.meanError);
    delta = choose(delta, arith::NegFOp::create(b, delta));
    heavy = choose(left.getCount(), right.getCount());
    light = choose(right.getCount(), left.getCount());
  }
  Value weight =
      arith::DivFOp::create(b, light, arith::MaxNumFOp::create(b, total, one));
  accumulate(b, mean, left.meanError,
             arith::MulFOp::create(b, delta, broadcast(b, weight, type)));
  // Scale before squaring: next to an empty side, delta may be huge.
  Value spread = arith::MulFOp::create(b, heavy, weight);
  Value scaled = arith::MulFOp::create(b, delta, broadcast(b, spread, type));
  return math::FmaOp::create(b, scaled, delta, right.getM2());
}

Partial merge(KernelBuilder &b, const Partial &lhs, const Partial &rhs) {
  Partial merged = lhs;
  if (!lhs.isMoments()) {
    for (auto [sum, term] : llvm::zip(merged.values, rhs.values))
      sum = arith::AddFOp::create(b, sum, term);
    return merged;
  }
  Value total = arith::AddFOp::create(b, lhs.getCount(), rhs.getCount());
  merged.values[2] =
      arith::AddFOp::create(b, lhs.getM2(), mergeMeans(b, merged, rhs, total));
  merged.values[0] = total;
  return merged;
}

Partial allReduce(KernelBuilder &b, const Partial &partial, ScopeKind kind,
                  int64_t rows, int64_t columns, int64_t span) {
  auto scope = ScopeAttr::get(b.getContext(), kind, rows, columns, span);
  return {
      partial.kind,
      AllReduceOp::create(b, partial.kind, partial.values, scope).getResults()};
}

Partial mergeLanes(KernelBuilder &b, const Partial &partial) {
  VectorType type = partial.getType();
  if (type.getNumElements() == 1)
    return {partial.kind, partial.values};
  return allReduce(b, partial, ScopeKind::Lane).map([&](Value value) {
    return isa<VectorType>(value.getType())
               ? broadcast(b, extract(b, value, 0),
                           VectorType::get(1, type.getElementType()))
               : value;
  });
}

//===----------------------------------------------------------------------===//
// Chain
//===----------------------------------------------------------------------===//

// The state is the values of a Partial, its mean's error if it has a mean, and
// then the errors of a compensated chain.

Chain::Chain(KernelBuilder &b, const Reduction &reduction, int64_t lanes,
             const Index &longest, Counts counts)
    : b(b), reduction(reduction), type(VectorType::get(lanes, reduction.type)),
      countType(counts == Counts::PerLane ? Type(type) : Type(reduction.type)),
      compensated(!(longest <= kMaxPlainChain).is(true)) {}

Values Chain::getEmpty() const {
  Value zero = buildZero(b, type);
  if (reduction.kind == ReductionKind::Sum)
    return Values(reduction.size * (compensated ? 2 : 1), zero);
  Value none = buildZero(b, countType);
  Values state = {none, zero, zero, zero};
  if (compensated)
    state.append({none, zero});
  return state;
}

Partial Chain::finish(ValueRange state) const {
  Partial partial{reduction.kind, state.take_front(reduction.size)};
  if (partial.isMoments())
    partial.meanError = state[reduction.size];
  return partial;
}

Values Chain::add(ValueRange state, const Partial &next) const {
  Partial sum = finish(state), right = next;
  Values errors = state.drop_front(reduction.size + (sum.meanError ? 1 : 0));
  if (sum.isMoments())
    right.values[0] = broadcast(b, next.getCount(), countType);
  if (!compensated) {
    sum = merge(b, sum, right);
  } else if (sum.isMoments()) {
    Value total = sum.getCount();
    accumulate(b, total, errors[0], right.getCount());
    accumulate(b, sum.values[2], errors[1], mergeMeans(b, sum, right, total));
    sum.values[0] = total;
  } else {
    for (auto [value, error, term] : llvm::zip(sum.values, errors, next.values))
      accumulate(b, value, error, term);
  }
  if (sum.meanError)
    sum.values.push_back(sum.meanError);
  sum.values.append(errors);
  return sum.values;
}

Partial Chain::run(const Index &length,
                   function_ref<Partial(Index)> get) const {
  if (length.is(1))
    return get(0);
  return finish(
      buildFor(b, 0, length, 1, getEmpty(), [&](Index index, ValueRange state) {
        return add(state, get(index));
      }));
}

//===----------------------------------------------------------------------===//
// PartialBuffer
//===----------------------------------------------------------------------===//

PartialBuffer PartialBuffer::create(const Reduction &reduction,
                                    function_ref<Value()> allocate) {
  return {reduction.kind,
          llvm::map_to_vector(llvm::seq(reduction.size),
                              [&](int64_t) { return allocate(); })};
}

Partial PartialBuffer::load(KernelBuilder &b, const Access &access) const {
  return Partial{kind, arrays}.map(
      [&](Value array) { return codegen::load(b, array, access); });
}

void PartialBuffer::store(KernelBuilder &b, const Partial &partial,
                          const Access &access) const {
  for (auto [value, array] : llvm::zip(partial.values, arrays))
    codegen::store(b, value, array, access);
}

} // namespace mlir::norm::codegen
