//===- Diagnostics.h - From MLIR's diagnostics to one error -----*- C++ -*-===//

#ifndef NORM_LIB_COMPILER_DIAGNOSTICS_H
#define NORM_LIB_COMPILER_DIAGNOSTICS_H

#include "mlir/Support/LLVM.h"
#include "llvm/Support/Error.h"

namespace mlir {
class MLIRContext;
} // namespace mlir

namespace mlir::norm {

/// Runs `action` and keeps its diagnostics off the terminal. If it fails, the
/// error is the first of them: one line, with its position and without IR.
llvm::Error captureDiagnostics(MLIRContext *context,
                               function_ref<LogicalResult()> action);

} // namespace mlir::norm

#endif // NORM_LIB_COMPILER_DIAGNOSTICS_H
