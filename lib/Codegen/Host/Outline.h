//===- Outline.h - What a kernel takes from its launch ----------*- C++ -*-===//
//
// A kernel is emitted as a function that refers freely to the host's values.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_HOST_OUTLINE_H
#define NORM_CODEGEN_HOST_OUTLINE_H

#include "Codegen/Emit/Index.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::norm::codegen {

struct Captures {
  Values operands;
  /// As in NormKernel.
  std::string roles;

  /// Records on a launch what the runtime reports about it.
  void annotate(Operation *launch, Attribute schedule) const;
};

/// Turns what `kernel` uses from outside into further arguments, and builds the
/// operands for them at `b`. `data` are the data-sized buffers.
Captures isolate(KernelBuilder &b, FunctionOpInterface kernel,
                 ArrayRef<Value> data);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_HOST_OUTLINE_H
