//===- Passes.h - The code generators' passes -------------------*- C++ -*-===//
//
// The steps of the pipelines in lib/Pipelines. Each expects what the one
// before it leaves, and may change in any release.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_PASSES_H
#define NORM_CODEGEN_PASSES_H

#include "mlir/Pass/Pass.h"

namespace mlir {
class ModuleOp;
namespace func {
class FuncOp;
} // namespace func
namespace gpu {
class GPUModuleOp;
} // namespace gpu
} // namespace mlir

namespace mlir::norm::codegen {

#define GEN_PASS_DECL
#define GEN_PASS_REGISTRATION
#include "Codegen/Passes.h.inc"

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_PASSES_H
