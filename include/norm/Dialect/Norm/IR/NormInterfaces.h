//===- NormInterfaces.h - The norm dialect's interfaces ---------*- C++ -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORMINTERFACES_H
#define NORM_DIALECT_NORM_IR_NORMINTERFACES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

#include <string>

namespace mlir::norm {

/// One axis of an operand, with the name that messages give the operand.
struct OperandAxis {
  StringRef name;
  Value tensor;
  int64_t axis;
};

/// Axes that must have one size, which must be a multiple of `groups`. Messages
/// treat the first axis as right and the others as wrong.
struct SizeRequirement {
  SmallVector<OperandAxis> axes;
  int64_t groups = 1;
};

/// A requirement as a program tests it when it runs.
struct SizeCheck {
  /// An i1 that is true if all is well.
  Value holds;
  /// What to say otherwise. `{0}`, `{1}`, ... stand for the `values`, and may
  /// each appear more than once.
  std::string message;
  /// Of index type.
  SmallVector<Value> values;
};

namespace detail {
LogicalResult verifySizeRequirements(Operation *op);
} // namespace detail

} // namespace mlir::norm

#include "norm/Dialect/Norm/IR/NormInterfaces.h.inc"

#endif // NORM_DIALECT_NORM_IR_NORMINTERFACES_H
