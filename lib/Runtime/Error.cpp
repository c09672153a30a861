//===- Error.cpp - The runtime's last error -------------------------------===//

#include "Runtime/Error.h"

#include "Runtime/ABI.h"

#include <charconv>
#include <cstring>
#include <utility>

static thread_local std::string lastError;

NormStatus mlir::norm::runtime::fail(std::string message) {
  lastError = std::move(message);
  return NORM_FAILURE;
}

const char *normGetLastError() { return lastError.c_str(); }

NormStatus normRtFail(const char *message, const int64_t *values,
                      int64_t count) {
  std::string text;
  const char *end = message + std::strlen(message);
  while (message != end) {
    if (*message == '{') {
      int64_t index = -1;
      const char *close = std::from_chars(message + 1, end, index).ptr;
      if (*close == '}' && index >= 0 && index < count) {
        text += std::to_string(values[index]);
        message = close + 1;
        continue;
      }
    }
    text += *message++;
  }
  return mlir::norm::runtime::fail(std::move(text));
}
