//===- Dump.h - Writing each stage to a folder ------------------*- C++ -*-===//

#ifndef NORM_COMPILER_DUMP_H
#define NORM_COMPILER_DUMP_H

#include "llvm/Support/Error.h"

#include <string>

namespace mlir::norm {

/// The value of NORM_DUMP_DIR; empty if no dumps are wanted.
std::string getDumpRoot();

/// Numbered files in a new folder under that root, for one compilation. They
/// are written at once, so those before a failure are there to read.
class Dump {
public:
  Dump(llvm::StringRef root, llvm::StringRef function);

  void add(llvm::StringRef stage, llvm::StringRef text);
  /// Tells whether all was written.
  llvm::Error finish() const;

private:
  std::string folder;
  unsigned files = 0;
  std::error_code error;
};

} // namespace mlir::norm

#endif // NORM_COMPILER_DUMP_H
