//===- Shapes.h - Inferring and checking shapes -----------------*- C++ -*-===//
//
// Types are inferred while parsing, before anything is verified. So inference
// accepts any axes and leaves the complaint to the verifier, which then speaks
// once and in the same words for the custom and the generic form.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_DIALECT_NORM_IR_SHAPES_H
#define NORM_LIB_DIALECT_NORM_IR_SHAPES_H

#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::detail {

/// 0 for what is no ranked tensor, which only unverified ops have.
int64_t getRank(Value tensor);

/// The type of statistics that keep the `axes` of `input`.
RankedTensorType inferStatistics(Value input, ArrayRef<int64_t> axes);

Type getCountType(MLIRContext *context);

SmallVector<OpFoldResult> reifyAxes(OpBuilder &b, Location loc, Value tensor,
                                    ArrayRef<int64_t> axes);

/// Checks that the attribute `name` lists axes of `input` in increasing order.
LogicalResult verifyAxes(Operation *op, StringRef name, ArrayRef<int64_t> axes,
                         Value input);

/// An operand, null if it is absent, and what messages call it.
struct NamedOperand {
  StringRef name;
  Value tensor;
};

/// Operands that must have the shape of some `axes` of a `source`.
struct ShapeRule {
  NamedOperand source;
  SmallVector<int64_t> axes;
  SmallVector<NamedOperand> operands;

  /// Operands that must have the whole shape of `source`.
  static ShapeRule getSame(NamedOperand source,
                           ArrayRef<NamedOperand> operands);

  LogicalResult verifyRanks(Operation *op) const;
  SmallVector<SizeRequirement> getSizeRequirements() const;
};

} // namespace mlir::norm::detail

#endif // NORM_LIB_DIALECT_NORM_IR_SHAPES_H
