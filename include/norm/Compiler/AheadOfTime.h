//===- AheadOfTime.h - Code that needs only the runtime ---------*- C++ -*-===//

#ifndef NORM_COMPILER_AHEADOFTIME_H
#define NORM_COMPILER_AHEADOFTIME_H

#include "norm/Compiler/Compiler.h"

#include <string>

namespace mlir::norm {

struct ObjectFile {
  /// Position-independent ELF, with the PTX in it for `cuda`.
  std::string code;
  /// Declares, for C and C++, every symbol that the code exports.
  std::string header;
};

/// Compiles every public function, for `cpu` or `cuda`. `@f` is exported as
/// `<prefix>_f`, and `prefix` must be a C identifier. An argument whose
/// location is a NameLoc has that name in the header.
llvm::Expected<ObjectFile> compileToObject(ModuleOp module,
                                           const CompileOptions &options,
                                           llvm::StringRef prefix);

} // namespace mlir::norm

#endif // NORM_COMPILER_AHEADOFTIME_H
