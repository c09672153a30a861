//===- Error.cpp - The runtime's last error -------------------------------===//

#include "norm/Runtime/Error.h"

#include <utility>

static thread_local std::string lastError;

NormStatus mlir::norm::runtime::fail(std::string message) {
  lastError = std::move(message);
  return NORM_FAILURE;
}

const char *normGetLastError() { return lastError.c_str(); }
