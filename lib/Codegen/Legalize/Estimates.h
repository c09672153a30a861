//===- Estimates.h - Ops that ask for speed with `afn` ----------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_ESTIMATES_H
#define NORM_CODEGEN_LEGALIZE_ESTIMATES_H

#include "Codegen/Legalize/Number.h"

#include <optional>

namespace mlir::norm::codegen {

/// Whether `op` has the flag `afn`, and at most `contract` beside it. Other
/// compilers put `fast` on all their ops, so that asks for nothing.
bool asksForEstimate(Operation *op);

/// The result of `op` from a GPU's special function unit, if that has one.
std::optional<Number> estimateOnGPU(Operation *op, ArrayRef<Number> operands);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_ESTIMATES_H
