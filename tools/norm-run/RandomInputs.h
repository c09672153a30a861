//===- RandomInputs.h - Made-up arguments -----------------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_RANDOMINPUTS_H
#define NORM_TOOLS_NORM_RUN_RANDOMINPUTS_H

#include "Inputs.h"
#include "mlir/IR/Value.h"
#include "norm/Compiler/Executable.h"

namespace mlir::norm {

/// Replaces the dynamic sizes among the arguments' `shapes` with small ones
/// that the function accepts.
llvm::Error chooseDynamicSizes(func::FuncOp function,
                               const Executable::Function &compiled,
                               Arguments &scalars, std::vector<Shape> &shapes);

/// Gives `tensor` values that suit what the function does with `argument`. Data
/// differs from rank to rank, and parameters do not.
void fillRandomly(HostTensor &tensor, BlockArgument argument, uint64_t seed,
                  int rank);

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_RANDOMINPUTS_H
