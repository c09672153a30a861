//===- Limits.h - Holding a program to the limits on sizes ------*- C++ -*-===//

#ifndef NORM_CODEGEN_HOST_LIMITS_H
#define NORM_CODEGEN_HOST_LIMITS_H

#include "mlir/IR/Operation.h"

namespace mlir::norm::codegen {

/// Reports a tensor of `op` whose type is past the limits. Then guards the
/// dynamic sizes that enter the program at `op`, so that no later arithmetic on
/// sizes can overflow.
LogicalResult enforceLimits(Operation *op);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_HOST_LIMITS_H
