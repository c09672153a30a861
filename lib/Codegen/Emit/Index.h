//===- Index.h - Index arithmetic that folds as it is built -----*- C++ -*-===//
//
// One formula serves three cases: with static sizes it gives a number, with
// dynamic ones it emits IR, and while a schedule is only being chosen it gives
// "unknown".
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_EMIT_INDEX_H
#define NORM_CODEGEN_EMIT_INDEX_H

#include "mlir/IR/Builders.h"

#include <optional>

namespace mlir::norm::codegen {

class KernelBuilder : public ImplicitLocOpBuilder {
public:
  explicit KernelBuilder(Operation *before)
      : ImplicitLocOpBuilder(before->getLoc(), before) {}

  /// Set where every dividend and divisor is known to fit in 32 bits. A GPU
  /// takes several times as long over a 64-bit division.
  bool narrowDivisions = false;
};

/// A constant, an SSA value with the builder that extends it, or unknown.
template <typename T>
class Folded {
public:
  Folded() = default;
  // NOLINTNEXTLINE(google-explicit-constructor)
  Folded(T constant) : constant(constant) {}
  Folded(KernelBuilder &b, Value value);

  std::optional<T> getConstant() const { return constant; }
  bool is(T other) const { return constant == other; }
  bool isUnknown() const { return !constant && !value; }
  KernelBuilder *getBuilder() const { return builder; }
  Value get(KernelBuilder &b) const;

private:
  std::optional<T> constant;
  KernelBuilder *builder = nullptr;
  Value value;
};

using Index = Folded<int64_t>;
using Predicate = Folded<bool>;

Index operator+(const Index &lhs, const Index &rhs);
Index operator-(const Index &lhs, const Index &rhs);
Index operator*(const Index &lhs, const Index &rhs);
/// Divisions take operands that are not negative, and treat a divisor of 0 as
/// 1, so that empty tensors need no code of their own.
Index operator/(const Index &lhs, const Index &rhs);
Index operator%(const Index &lhs, const Index &rhs);
Index ceilDiv(const Index &lhs, const Index &rhs);
Index roundUp(const Index &value, const Index &multiple);
Index min(const Index &lhs, const Index &rhs);
Index max(const Index &lhs, const Index &rhs);
Index product(ArrayRef<Index> factors);

Predicate operator<(const Index &lhs, const Index &rhs);
Predicate operator<=(const Index &lhs, const Index &rhs);
Predicate equal(const Index &lhs, const Index &rhs);
Predicate operator&(const Predicate &lhs, const Predicate &rhs);
Index select(const Predicate &condition, const Index &lhs, const Index &rhs);

/// The row-major coordinates of `linear` in a space of the given sizes.
SmallVector<Index> delinearize(Index linear, ArrayRef<Index> sizes);

/// The sizes of a memref.
SmallVector<Index> getSizes(KernelBuilder &b, Value memref);

Index getAddress(KernelBuilder &b, Value memref);

/// Fails the call unless `holds`. `{0}`, `{1}` and so on stand for `values`.
void require(KernelBuilder &b, const Predicate &holds, const Twine &message,
             ArrayRef<Index> values = {});

using Values = SmallVector<Value>;

/// An `scf.for`, unless it is known to run at most once.
Values buildFor(KernelBuilder &b, const Index &begin, const Index &end,
                const Index &step, ValueRange initial,
                function_ref<Values(Index, ValueRange)> body);
void buildFor(KernelBuilder &b, const Index &begin, const Index &end,
              const Index &step, function_ref<void(Index)> body);

/// An `scf.if`, unless the condition is known.
void buildIf(KernelBuilder &b, const Predicate &condition,
             function_ref<void()> then, function_ref<void()> otherwise = {});
/// What `then` computes if `condition` holds, and else `otherwise`.
Values buildIf(KernelBuilder &b, const Predicate &condition,
               ValueRange otherwise, function_ref<Values()> then);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_INDEX_H
