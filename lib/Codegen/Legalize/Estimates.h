//===- Estimates.h - Ops that ask for speed with `afn` ----------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_ESTIMATES_H
#define NORM_CODEGEN_LEGALIZE_ESTIMATES_H

#include "Codegen/Legalize/Number.h"

#include <optional>

namespace mlir::norm::codegen {

/// The result of `op`, if the target has a shorter way to it.
std::optional<Number> estimate(Operation *op, ArrayRef<Number> operands,
                               bool gpu);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_ESTIMATES_H
