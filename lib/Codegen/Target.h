//===- Target.h - What a module is compiled for -----------------*- C++ -*-===//

#ifndef NORM_CODEGEN_TARGET_H
#define NORM_CODEGEN_TARGET_H

#include "Dialect/Kernel/IR/Kernel.h"
#include "Support/Chips.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::norm::codegen {

/// The module's `norm_kernel.target`, or null.
Attribute getTarget(ModuleOp module);
/// The module's GPU, or else the default one.
Chip getGPU(ModuleOp module);
/// The module's CPU, or else the host.
kernel::CPUTargetAttr getCPU(ModuleOp module);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_TARGET_H
