//===- Estimates.h - Ops that ask for speed with `afn` ----------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_ESTIMATES_H
#define NORM_CODEGEN_LEGALIZE_ESTIMATES_H

#include "Codegen/Legalize/Number.h"

#include <optional>

namespace mlir::norm::codegen {

/// The result of `op` from a GPU's special function unit, if that has one.
std::optional<Number> estimateOnGPU(Operation *op, ArrayRef<Number> operands);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_ESTIMATES_H
