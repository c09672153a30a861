//===- Program.h - A user's module ------------------------------*- C++ -*-===//

#ifndef NORM_COMPILER_PROGRAM_H
#define NORM_COMPILER_PROGRAM_H

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/OwningOpRef.h"
#include "llvm/Support/Error.h"
#include "llvm/Support/SourceMgr.h"

#include <memory>

namespace mlir::norm {

/// A verified module, in a context of its own.
class Program {
public:
  /// Takes text or bytecode. Messages call it `name`.
  static llvm::Expected<std::unique_ptr<Program>> parse(StringRef contents,
                                                        StringRef name);
  /// "-" is standard input.
  static llvm::Expected<std::unique_ptr<Program>> load(StringRef path);

  ModuleOp getModule() const { return *module; }

  /// Returns the function of that name, and erases the functions that it does
  /// not need. An empty name means @main, or else the only public function.
  llvm::Expected<func::FuncOp> keepOnly(StringRef function);

  /// Gives the functions' arguments the names that they have in the text, as
  /// locations.
  void nameArguments();

private:
  explicit Program(StringRef name);

  std::string name;
  llvm::SourceMgr sources;
  MLIRContext context;
  OwningOpRef<ModuleOp> module;
};

} // namespace mlir::norm

#endif // NORM_COMPILER_PROGRAM_H
