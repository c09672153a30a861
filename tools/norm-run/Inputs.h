//===- Inputs.h - The arguments of a run ------------------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_INPUTS_H
#define NORM_TOOLS_NORM_RUN_INPUTS_H

#include "Options.h"
#include "norm/Compiler/Executable.h"

namespace mlir::norm {

/// A tensor for each argument but the communicators. A scalar has rank 0.
using Arguments = std::vector<std::optional<HostTensor>>;

/// Reads the `--input` files and makes up the rest, after checking that
/// `compiled`, which is what `function` became, accepts their shapes. Adds to
/// `notes` what the user should know of them.
llvm::Expected<Arguments> getArguments(func::FuncOp function,
                                       const Executable::Function &compiled,
                                       const RunOptions &options, int rank,
                                       std::vector<std::string> &notes);

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_INPUTS_H
