//===- Error.h - The runtime's last error -----------------------*- C++ -*-===//

#ifndef NORM_RUNTIME_ERROR_H
#define NORM_RUNTIME_ERROR_H

#include "norm-c/Runtime.h"

#include <string>

namespace mlir::norm::runtime {

/// Makes `message` this thread's last error, and returns NORM_FAILURE.
NormStatus fail(std::string message);

} // namespace mlir::norm::runtime

#endif // NORM_RUNTIME_ERROR_H
