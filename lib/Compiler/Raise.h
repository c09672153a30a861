//===- Raise.h - The raiser, for front ends that write text -----*- C++ -*-===//

#ifndef NORM_COMPILER_RAISE_H
#define NORM_COMPILER_RAISE_H

#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mlir::norm {

struct Raised {
  /// With locations, and with no aliases or module round them.
  std::string functions;
  /// The location and the message of each.
  std::vector<std::pair<std::string, std::string>> remarks;
};

/// Runs `--norm-raise` on text or bytecode.
llvm::Expected<Raised> raiseNorms(llvm::StringRef source);

} // namespace mlir::norm

#endif // NORM_COMPILER_RAISE_H
