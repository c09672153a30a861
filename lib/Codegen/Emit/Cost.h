//===- Cost.h - What scalar ops cost ----------------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_EMIT_COST_H
#define NORM_CODEGEN_EMIT_COST_H

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::norm::codegen {

/// Whether `op` is a function that takes tens of instructions.
inline bool isLongFunction(Operation *op) {
  return isa<math::ErfOp, math::ErfcOp, math::Exp2Op, math::ExpM1Op,
             math::ExpOp, math::Log1pOp, math::Log2Op, math::LogOp,
             math::PowFOp, math::TanhOp>(op);
}

/// Whether `op` has the flag `afn`, and at most `contract` beside it. Other
/// compilers put `fast` on all their ops, so that asks for nothing.
inline bool asksForEstimate(Operation *op) {
  using enum arith::FastMathFlags;
  auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
  return flagged && flagged.getFastMathFlagsAttr() &&
         (flagged.getFastMathFlagsAttr().getValue() | contract) ==
             (afn | contract);
}

/// Roughly, in instructions for each of a CPU's vectors.
inline int64_t getCost(Operation *op) {
  if (op->hasTrait<OpTrait::ConstantLike>())
    return 0;
  if (isLongFunction(op))
    return 16;
  return isa<arith::DivFOp, arith::TruncFOp, math::SqrtOp>(op) ? 4 : 1;
}

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_COST_H
