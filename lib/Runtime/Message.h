//===- Message.h - Error messages from parts --------------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_MESSAGE_H
#define NORM_LIB_RUNTIME_MESSAGE_H

#include "Runtime/Error.h"

#include <sstream>

namespace mlir::norm::runtime {

/// Prints `parts` one after another, and fails with the result.
template <typename... Parts>
NormStatus failWith(const Parts &...parts) {
  std::ostringstream message;
  (message << ... << parts);
  return fail(message.str());
}

inline bool failed(NormStatus status) { return status != NORM_SUCCESS; }

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_MESSAGE_H
