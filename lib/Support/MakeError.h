//===- MakeError.h - Errors that are one message ----------------*- C++ -*-===//

#ifndef NORM_SUPPORT_MAKEERROR_H
#define NORM_SUPPORT_MAKEERROR_H

#include "llvm/Support/Error.h"
#include "llvm/Support/FormatVariadic.h"

#include <utility>

namespace mlir::norm {

/// `format` is as for llvm::formatv.
template <typename... Ts>
llvm::Error makeError(const char *format, Ts &&...values) {
  return llvm::createStringError(
      llvm::formatv(format, std::forward<Ts>(values)...).str());
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_MAKEERROR_H
