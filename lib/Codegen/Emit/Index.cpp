//===- Index.cpp - Index arithmetic that folds as it is built -------------===//

#include "Codegen/Emit/Index.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

namespace mlir::norm::codegen {

template <typename T>
Folded<T>::Folded(KernelBuilder &b, Value value) {
  if (std::optional<int64_t> known = getConstantIntValue(value)) {
    constant = static_cast<T>(*known);
    return;
  }
  this->builder = &b;
  this->value = value;
}

template <typename T>
Value Folded<T>::get(KernelBuilder &b) const {
  assert(!isUnknown() && "an unknown has no value");
  if (!constant)
    return value;
  if constexpr (std::is_same_v<T, bool>)
    return arith::ConstantIntOp::create(b, *constant, /*width=*/1);
  else
    return arith::ConstantIndexOp::create(b, *constant);
}

template class Folded<int64_t>;
template class Folded<bool>;

/// Folds two constants, or else emits the operation.
template <typename Result, typename T, typename Fold, typename Emit>
static Result apply(const Folded<T> &lhs, const Folded<T> &rhs, Fold fold,
                    Emit emit) {
  if (lhs.isUnknown() || rhs.isUnknown())
    return {};
  std::optional<T> left = lhs.getConstant(), right = rhs.getConstant();
  if (left && right)
    return fold(*left, *right);
  KernelBuilder &b = *(left ? rhs : lhs).getBuilder();
  Value first = lhs.get(b);
  return {b, emit(b, first, rhs.get(b))};
}

template <typename Op>
static Value emit(KernelBuilder &b, Value lhs, Value rhs) {
  return b.createOrFold<Op>(lhs, rhs);
}

template <typename Op>
static Value emitDivision(KernelBuilder &b, Value lhs, Value rhs) {
  if (!b.narrowDivisions)
    return emit<Op>(b, lhs, rhs);
  auto convert = [&](Type type, Value value) {
    return b.createOrFold<arith::IndexCastUIOp>(type, value);
  };
  Value dividend = convert(b.getI32Type(), lhs);
  return convert(b.getIndexType(),
                 emit<Op>(b, dividend, convert(b.getI32Type(), rhs)));
}

template <arith::CmpIPredicate Comparison>
static Value emitComparison(KernelBuilder &b, Value lhs, Value rhs) {
  return b.createOrFold<arith::CmpIOp>(Comparison, lhs, rhs);
}

Index operator+(const Index &lhs, const Index &rhs) {
  return apply<Index>(lhs, rhs, std::plus(), emit<arith::AddIOp>);
}

Index operator-(const Index &lhs, const Index &rhs) {
  return apply<Index>(lhs, rhs, std::minus(), emit<arith::SubIOp>);
}

Index operator*(const Index &lhs, const Index &rhs) {
  if (lhs.is(0) || rhs.is(0))
    return 0;
  return apply<Index>(lhs, rhs, std::multiplies(), emit<arith::MulIOp>);
}

Index operator/(const Index &lhs, const Index &rhs) {
  Index divisor = max(rhs, 1);
  if (lhs.is(0) || divisor.is(1))
    return lhs;
  return apply<Index>(lhs, divisor, std::divides(),
                      emitDivision<arith::DivUIOp>);
}

Index operator%(const Index &lhs, const Index &rhs) {
  Index divisor = max(rhs, 1);
  if (lhs.is(0) || divisor.is(1))
    return 0;
  return apply<Index>(lhs, divisor, std::modulus(),
                      emitDivision<arith::RemUIOp>);
}

Index ceilDiv(const Index &lhs, const Index &rhs) {
  return (lhs + (max(rhs, 1) - 1)) / rhs;
}

Index roundUp(const Index &value, const Index &multiple) {
  return ceilDiv(value, multiple) * multiple;
}

Index min(const Index &lhs, const Index &rhs) {
  return apply<Index>(lhs, rhs, std::ranges::min, emit<arith::MinSIOp>);
}

Index max(const Index &lhs, const Index &rhs) {
  return apply<Index>(lhs, rhs, std::ranges::max, emit<arith::MaxSIOp>);
}

Index product(ArrayRef<Index> factors) {
  Index result = 1;
  for (const Index &factor : factors)
    result = result * factor;
  return result;
}

Predicate operator<(const Index &lhs, const Index &rhs) {
  return apply<Predicate>(lhs, rhs, std::less(),
                          emitComparison<arith::CmpIPredicate::slt>);
}

Predicate operator<=(const Index &lhs, const Index &rhs) {
  return apply<Predicate>(lhs, rhs, std::less_equal(),
                          emitComparison<arith::CmpIPredicate::sle>);
}

Predicate equal(const Index &lhs, const Index &rhs) {
  return apply<Predicate>(lhs, rhs, std::equal_to(),
                          emitComparison<arith::CmpIPredicate::eq>);
}

Predicate operator&(const Predicate &lhs, const Predicate &rhs) {
  if (lhs.is(false) || rhs.is(false))
    return false;
  return apply<Predicate>(lhs, rhs, std::logical_and(), emit<arith::AndIOp>);
}

Index select(const Predicate &condition, const Index &lhs, const Index &rhs) {
  if (std::optional<bool> known = condition.getConstant())
    return *known ? lhs : rhs;
  if (condition.isUnknown())
    return {};
  KernelBuilder &b = *condition.getBuilder();
  Value first = lhs.get(b);
  return {b,
          b.createOrFold<arith::SelectOp>(condition.get(b), first, rhs.get(b))};
}

SmallVector<Index> delinearize(Index linear, ArrayRef<Index> sizes) {
  SmallVector<Index> coordinates(sizes.size());
  for (size_t axis = sizes.size(); axis-- > 1;) {
    coordinates[axis] = linear % sizes[axis];
    linear = linear / sizes[axis];
  }
  if (!sizes.empty())
    coordinates.front() = linear;
  return coordinates;
}

SmallVector<Index> getSizes(KernelBuilder &b, Value memref) {
  return llvm::map_to_vector(
      llvm::seq(cast<MemRefType>(memref.getType()).getRank()),
      [&](int64_t axis) {
        return Index(b, b.createOrFold<memref::DimOp>(memref, axis));
      });
}

Index getAddress(KernelBuilder &b, Value memref) {
  return {b, memref::ExtractAlignedPointerAsIndexOp::create(b, memref)};
}

void require(KernelBuilder &b, const Predicate &holds, const Twine &message,
             ArrayRef<Index> values) {
  if (!holds.is(true))
    kernel::CheckOp::create(
        b, holds.get(b), message.str(),
        llvm::map_to_vector(values, [&](const Index &i) { return i.get(b); }));
}

Values buildFor(KernelBuilder &b, const Index &begin, const Index &end,
                const Index &step, ValueRange initial,
                function_ref<Values(Index, ValueRange)> body) {
  if (begin.getConstant() && end.getConstant()) {
    if ((end <= begin).is(true))
      return initial;
    if (step.getConstant() && (end <= begin + step).is(true))
      return body(begin, initial);
  }
  Value lower = begin.get(b), upper = end.get(b);
  auto loop = scf::ForOp::create(b, lower, upper, step.get(b), initial);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(loop.getBody());
  Values next = body({b, loop.getInductionVar()}, loop.getRegionIterArgs());
  // A loop that carries nothing is born with its terminator.
  if (!initial.empty())
    scf::YieldOp::create(b, next);
  return loop.getResults();
}

void buildFor(KernelBuilder &b, const Index &begin, const Index &end,
              const Index &step, function_ref<void(Index)> body) {
  buildFor(b, begin, end, step, {}, [&](Index index, ValueRange) {
    body(index);
    return Values();
  });
}

void buildIf(KernelBuilder &b, const Predicate &condition,
             function_ref<void()> then, function_ref<void()> otherwise) {
  if (std::optional<bool> known = condition.getConstant()) {
    if (function_ref<void()> taken = *known ? then : otherwise)
      taken();
    return;
  }
  auto branch =
      scf::IfOp::create(b, condition.get(b), static_cast<bool>(otherwise));
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  then();
  if (otherwise) {
    b.setInsertionPointToStart(branch.elseBlock());
    otherwise();
  }
}

Values buildIf(KernelBuilder &b, const Predicate &condition,
               ValueRange otherwise, function_ref<Values()> then) {
  if (std::optional<bool> known = condition.getConstant())
    return *known ? then() : Values(otherwise);
  auto op = scf::IfOp::create(b, otherwise.getTypes(), condition.get(b),
                              /*addThenBlock=*/true, /*addElseBlock=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(op.thenBlock());
  scf::YieldOp::create(b, then());
  b.setInsertionPointToStart(op.elseBlock());
  scf::YieldOp::create(b, otherwise);
  return op.getResults();
}

} // namespace mlir::norm::codegen
