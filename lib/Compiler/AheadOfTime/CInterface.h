//===- CInterface.h - The C functions of an object file ---------*- C++ -*-===//
//
// One description serves the header and the code, so that they cannot disagree.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_COMPILER_AHEADOFTIME_CINTERFACE_H
#define NORM_LIB_COMPILER_AHEADOFTIME_CINTERFACE_H

#include "norm/Compiler/Compiler.h"

namespace llvm {
class Module;
} // namespace llvm

namespace mlir::norm {

struct CParameter {
  enum class Kind {
    Context,
    /// A tensor's elements, a scalar or a communicator.
    Value,
    /// A dynamic size of an argument.
    Size,
    /// Receives a dynamic size of a result.
    ResultSize,
    /// Receives the workspace's size.
    WorkspaceBytes
  };

  Kind kind;
  std::string name;
  /// Counts the arguments and then the results.
  size_t position = 0;
  size_t axis = 0;
};

struct CFunction {
  enum class Kind { Run, WorkspaceSize, ResultSizes };

  bool isResult(size_t position) const {
    return position >= signature->arguments.size();
  }
  const ValueType &getType(size_t position) const {
    return isResult(position)
               ? signature->results[position - signature->arguments.size()]
               : signature->arguments[position];
  }

  Kind kind;
  std::string name;
  const Signature *signature;
  std::vector<CParameter> parameters;
};

/// The functions that `module`'s public ones become. Fails if two would have
/// one name.
llvm::Expected<std::vector<CFunction>>
describeCInterface(ModuleOp module, llvm::ArrayRef<Signature> signatures,
                   llvm::StringRef prefix);

/// Defines the functions in terms of the entries and queries in `host`, and
/// hides all else.
llvm::Error exportCInterface(llvm::Module &host,
                             llvm::ArrayRef<CFunction> functions);

/// `machine` says in words what the code runs on.
std::string writeCHeader(llvm::ArrayRef<CFunction> functions,
                         llvm::StringRef prefix, llvm::StringRef machine);

} // namespace mlir::norm

#endif // NORM_LIB_COMPILER_AHEADOFTIME_CINTERFACE_H
