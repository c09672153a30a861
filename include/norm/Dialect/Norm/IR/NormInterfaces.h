//===- NormInterfaces.h - The norm dialect's interfaces ---------*- C++ -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORMINTERFACES_H
#define NORM_DIALECT_NORM_IR_NORMINTERFACES_H

#include "mlir/IR/Builders.h"
#include "mlir/IR/OpDefinition.h"

#include <optional>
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
  /// Whether the size must be `groups` itself.
  bool onePerGroup = false;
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

/// The axes of a normalization's input that its other tensors run along, each
/// list in increasing order.
struct AxisRoles {
  SmallVector<int64_t> statistics;
  /// Those of the scale and the bias.
  SmallVector<int64_t> parameters;
  /// If set, the parameters' one axis is split into this many groups, which are
  /// the statistics' last axis.
  std::optional<int64_t> groups = std::nullopt;
};

enum class EpsilonMode : uint32_t;

/// The operands and attributes of a normalization. What it lacks is null.
struct Normalization {
  Value input, outputGrad;
  /// The statistics, if they are operands. A variance without a mean is taken
  /// about 0.
  Value mean, variance, count;
  Value scale, bias;
  /// Runs along the axes that the statistics do not.
  Value mask;
  Value communicator;
  double epsilon;
  EpsilonMode epsilonMode;
  AxisRoles axes;

  /// The axes of the input that are not among `axes.statistics`.
  SmallVector<int64_t> getReducedAxes() const;
};

namespace detail {
LogicalResult verifySizeRequirements(Operation *op);
} // namespace detail

} // namespace mlir::norm

#include "norm/Dialect/Norm/IR/NormInterfaces.h.inc"

#endif // NORM_DIALECT_NORM_IR_NORMINTERFACES_H
