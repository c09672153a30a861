//===- Partial.cpp - Merging what workers have reduced --------------------===//

#include "Codegen/Emit/Partial.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::norm::codegen {

/// The longest chain of plain sums that stays well inside the accuracy
/// contract.
static constexpr int64_t kMaxPlainChain = 16;

/// The op that merges a kind whose values are independent.
static arith::AtomicRMWKind getBinaryOp(ReductionKind kind) {
  return arith::symbolizeAtomicRMWKind(stringifyEnum(kind))
      .value_or(arith::AtomicRMWKind::addf);
}

SmallVector<TypedAttr> getIdentity(const Reduction &reduction) {
  using arith::AtomicRMWKind;
  SmallVector<TypedAttr> identity;
  for (Type type : reduction.types) {
    AtomicRMWKind op = getBinaryOp(reduction.kind);
    if (reduction.kind == ReductionKind::ArgMax)
      op = !identity.empty()  ? AtomicRMWKind::mins
           : type.isInteger() ? AtomicRMWKind::maxs
                              : AtomicRMWKind::maximumf;
    OpBuilder b(type.getContext());
    identity.push_back(
        arith::getIdentityValueAttr(op, type, b, b.getUnknownLoc()));
  }
  return identity;
}

/// `values` are vectors, scalars or memrefs.
static Reduction describe(ReductionKind kind, ArrayRef<Value> values) {
  return {kind, llvm::map_to_vector(values, [](Value value) {
            return getElementTypeOrSelf(value);
          })};
}

Reduction Partial::getReduction() const { return describe(kind, values); }

Partial Partial::getEmpty(KernelBuilder &b, const Reduction &reduction,
                          int64_t lanes) {
  Partial empty{reduction.kind, {}};
  for (TypedAttr each : getIdentity(reduction))
    empty.values.push_back(
        buildSplat(b, VectorType::get(lanes, each.getType()), each));
  return empty;
}

Partial Partial::keep(KernelBuilder &b, const Lanes &lanes) const {
  Partial kept = *this;
  for (auto [value, padding] :
       llvm::zip(kept.values, getIdentity(getReduction())))
    value = keepLanes(b, value, lanes, padding);
  if (meanError)
    kept.meanError = keepLanes(b, meanError, lanes);
  return kept;
}

void accumulate(KernelBuilder &b, Value &sum, Value &error, Value increment) {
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
  auto flags = arith::FastMathFlags::none;
  if (isa<VectorType>(total.getType())) {
    // A mask can leave either side with next to nothing. The lighter side's
    // weight is never 1, which is the only one that has to be exact.
    flags = arith::FastMathFlags::afn;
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
  Value weight = arith::DivFOp::create(
      b, light, arith::MaxNumFOp::create(b, total, one), flags);
  accumulate(b, mean, left.meanError,
             arith::MulFOp::create(b, delta, broadcast(b, weight, type)));
  // Scale before squaring: next to an empty side, delta may be huge.
  Value spread = arith::MulFOp::create(b, heavy, weight);
  Value scaled = arith::MulFOp::create(b, delta, broadcast(b, spread, type));
  return math::FmaOp::create(b, scaled, delta, right.getM2());
}

/// Whether `key` is the larger, or is alone in being NaN.
static Value beats(KernelBuilder &b, Value key, Value other) {
  if (getElementTypeOrSelf(key).isInteger())
    return arith::CmpIOp::create(b, arith::CmpIPredicate::sgt, key, other);
  Value larger =
      arith::CmpFOp::create(b, arith::CmpFPredicate::UGT, key, other);
  return arith::AndIOp::create(
      b, larger,
      arith::CmpFOp::create(b, arith::CmpFPredicate::ORD, other, other));
}

static Value prefersRight(KernelBuilder &b, ValueRange left, ValueRange right) {
  Value wins = beats(b, right[0], left[0]), loses = beats(b, left[0], right[0]);
  Value isEarlier =
      arith::CmpIOp::create(b, arith::CmpIPredicate::slt, right[1], left[1]);
  return arith::SelectOp::create(b, arith::OrIOp::create(b, wins, loses), wins,
                                 isEarlier);
}

Partial merge(KernelBuilder &b, const Partial &lhs, const Partial &rhs) {
  Partial merged = lhs;
  if (lhs.kind == ReductionKind::ArgMax) {
    Value isRight = prefersRight(b, lhs.values, rhs.values);
    for (auto [left, right] : llvm::zip(merged.values, rhs.values))
      left = arith::SelectOp::create(b, isRight, right, left);
    return merged;
  }
  if (!lhs.isMoments()) {
    for (auto [left, right] : llvm::zip(merged.values, rhs.values))
      left = arith::getReductionOp(getBinaryOp(lhs.kind), b, b.getLoc(), left,
                                   right);
    return merged;
  }
  Value total = arith::AddFOp::create(b, lhs.getCount(), rhs.getCount());
  merged.values[2] =
      arith::AddFOp::create(b, lhs.getM2(), mergeMeans(b, merged, rhs, total));
  merged.values[0] = total;
  return merged;
}

Value invertCount(KernelBuilder &b, Value count) {
  Value one = arith::ConstantOp::create(b, b.getOneAttr(count.getType()));
  return b.createOrFold<arith::DivFOp>(
      one, b.createOrFold<arith::MaxNumFOp>(count, one),
      arith::FastMathFlags::afn);
}

static Value sumAsTree(KernelBuilder &b, ArrayRef<Value> terms) {
  if (terms.size() == 1)
    return terms.front();
  Value left = sumAsTree(b, terms.drop_back(terms.size() / 2));
  return b.createOrFold<arith::AddFOp>(
      left, sumAsTree(b, terms.take_back(terms.size() / 2)));
}

Partial mergeInTwoPasses(KernelBuilder &b, ArrayRef<Partial> pieces,
                         Value center, Value count,
                         function_ref<Value(Value)> total) {
  auto scale = [&](Value vector, Value scalar) -> Value {
    return arith::MulFOp::create(b, vector,
                                 broadcast(b, scalar, vector.getType()));
  };
  auto sum = [&](function_ref<Value(const Partial &)> getTerm) {
    return total(sumAsTree(b, llvm::map_to_vector(pieces, getTerm)));
  };
  Value deviations = sum([&](const Partial &piece) {
    return scale(arith::SubFOp::create(b, piece.getMean(), center),
                 piece.getCount());
  });
  Value mean = math::FmaOp::create(
      b, deviations, broadcast(b, invertCount(b, count), center.getType()),
      center);
  // Scale before squaring: the deviation of an empty piece may be huge.
  Value m2 = sum([&](const Partial &piece) -> Value {
    Value d = arith::SubFOp::create(b, piece.getMean(), mean);
    return math::FmaOp::create(b, scale(d, piece.getCount()), d, piece.getM2());
  });
  return Partial::getMoments(count, mean, m2);
}

Partial mergeAll(KernelBuilder &b, ArrayRef<Partial> partials) {
  const Partial &first = partials.front();
  if (partials.size() == 1)
    return first;
  if (first.sharesCount())
    return mergeInTwoPasses(
        b, partials, first.getMean(),
        sumAsTree(
            b, llvm::map_to_vector(partials, std::mem_fn(&Partial::getCount))),
        [](Value own) { return own; });
  size_t half = (partials.size() + 1) / 2;
  Partial left = mergeAll(b, partials.take_front(half));
  return merge(b, left, mergeAll(b, partials.drop_front(half)));
}

Partial allReduce(KernelBuilder &b, const Partial &partial, ScopeKind kind,
                  int64_t rows, int64_t columns, int64_t span, Value blocks) {
  auto scope = ScopeAttr::get(b.getContext(), kind, rows, columns, span);
  return {partial.kind,
          AllReduceOp::create(b, partial.values, blocks, partial.kind, scope)
              .getResults()};
}

Partial mergeLanes(KernelBuilder &b, const Partial &partial) {
  if (partial.getType().getNumElements() == 1)
    return {partial.kind, partial.values};
  return allReduce(b, partial, ScopeKind::Lane).map([&](Value value) {
    return isa<VectorType>(value.getType())
               ? broadcast(b, extract(b, value, 0),
                           VectorType::get(1, getElementTypeOrSelf(value)))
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
    : b(b), reduction(reduction), lanes(lanes), counts(counts),
      compensated(
          (reduction.isMoments() || reduction.kind == ReductionKind::Sum) &&
          isLong(longest)) {}

bool Chain::isLong(const Index &longest) {
  return !(longest <= kMaxPlainChain).is(true);
}

Values Chain::getEmpty() const {
  Values state = Partial::getEmpty(b, reduction, lanes).values;
  Value zero = state.back();
  if (reduction.isMoments()) {
    if (counts == Counts::Shared)
      state.front() = buildZero(b, reduction.types.front());
    state.push_back(zero);
    if (compensated)
      state.append({state.front(), zero});
  } else if (compensated) {
    state.append(state.size(), zero);
  }
  return state;
}

Partial Chain::finish(ValueRange state) const {
  Partial partial{reduction.kind, state.take_front(reduction.types.size())};
  if (partial.isMoments())
    partial.meanError = state[reduction.types.size()];
  return partial;
}

/// The error of an infinite sum is NaN, which must not reach the next sum.
static Value keepFinite(KernelBuilder &b, Value error) {
  Value infinity =
      buildSplat(b, error.getType(),
                 b.getFloatAttr(getElementTypeOrSelf(error), INFINITY));
  Value isFinite = arith::CmpFOp::create(
      b, arith::CmpFPredicate::OLT, math::AbsFOp::create(b, error), infinity);
  return arith::SelectOp::create(b, isFinite, error,
                                 buildZero(b, error.getType()));
}

Values Chain::add(ValueRange state, const Partial &next) const {
  Partial sum = finish(state), right = next;
  Values errors = state.drop_front(sum.values.size() + (sum.meanError ? 1 : 0));
  if (sum.isMoments())
    right.values[0] = broadcast(b, next.getCount(), sum.getCount().getType());
  if (!compensated) {
    sum = merge(b, sum, right);
  } else if (sum.isMoments()) {
    Value total = sum.getCount();
    accumulate(b, total, errors[0], right.getCount());
    accumulate(b, sum.values[2], errors[1], mergeMeans(b, sum, right, total));
    sum.values[0] = total;
  } else {
    for (auto [value, error, term] :
         llvm::zip(sum.values, errors, next.values)) {
      accumulate(b, value, error, term);
      error = keepFinite(b, error);
    }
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
                                    function_ref<Value(Type)> allocate) {
  return {reduction.kind, llvm::map_to_vector(reduction.types, allocate)};
}

Partial PartialBuffer::load(KernelBuilder &b, const Access &access) const {
  Partial loaded{kind, {}};
  for (auto [array, padding] :
       llvm::zip(arrays, getIdentity(describe(kind, arrays))))
    loaded.values.push_back(codegen::load(b, array, access, padding));
  return loaded;
}

void PartialBuffer::store(KernelBuilder &b, const Partial &partial,
                          const Access &access) const {
  for (auto [value, array] : llvm::zip(partial.values, arrays))
    codegen::store(b, value, array, access);
}

} // namespace mlir::norm::codegen
