//===- NormToRuntime.h - Calls to the runtime -------------------*- C++ -*-===//

#ifndef NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_H
#define NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class ModuleOp;
} // namespace mlir

namespace mlir::norm {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Conversion/NormToRuntime/NormToRuntime.h.inc"

} // namespace mlir::norm

#endif // NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_H
