//===- Verdict.h - Whether the ranks were in one layer ----------*- C++ -*-===//
//
// On a GPU's stream, the host learns too late that the ranks disagree to stop
// the kernel behind a collective. So that kernel reads a verdict: two doubles,
// which the kernel in front sets to zero, and of which the collective changes
// one unless the ranks agree.
//
// With the unit attribute `verdict`, they are the first outputs of a
// `norm_kernel.exchange`, and precede the message of a `norm_kernel.send`.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_DIALECT_KERNEL_IR_VERDICT_H
#define NORM_DIALECT_KERNEL_IR_VERDICT_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/Operation.h"

namespace mlir::norm::kernel {

inline constexpr StringLiteral kVerdictAttrName = "verdict";

/// The doubles of the op's verdict, which are none if it has none.
inline unsigned getVerdictSize(Operation *op) {
  return op->hasAttr(kVerdictAttrName) ? 2 : 0;
}

inline void addVerdict(Operation *op) {
  op->setAttr(kVerdictAttrName, UnitAttr::get(op->getContext()));
}

} // namespace mlir::norm::kernel

#endif // NORM_DIALECT_KERNEL_IR_VERDICT_H
