//===- Interleave.h - Running long chains side by side ----------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_INTERLEAVE_H
#define NORM_CODEGEN_LEGALIZE_INTERLEAVE_H

#include "mlir/IR/Block.h"

namespace mlir::norm::codegen {

/// Orders each run of pure ops by the length of the chain that leads to them.
/// A tile's polynomials then advance together. One after another, each would
/// fill a CPU's window with ops that wait.
void interleaveChains(Block &block);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_INTERLEAVE_H
