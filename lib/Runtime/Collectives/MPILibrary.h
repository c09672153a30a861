//===- MPILibrary.h - A loaded MPI of any known ABI -------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_MPILIBRARY_H
#define NORM_LIB_RUNTIME_COLLECTIVES_MPILIBRARY_H

#include "MPIABI.h"
#include "norm-c/Runtime.h"

#include <string>

namespace mlir::norm::runtime {

struct MPILibrary : MPIFunctions {
  /// Loads the library `name`, and sets `error` if norm cannot use it.
  explicit MPILibrary(const std::string &name);

  /// Unless `code` is success, fails with "cannot <action>: <error>".
  NormStatus check(int code, const char *action) const;
  bool isInitialized() const;
  bool isFinalized() const;

  std::string name;
  std::string error;

  const MPIABI *abi = nullptr;
  MPIHandle world = 0;
  MPIHandle nullComm = 0;
  MPIHandle byteType = 0;
  MPIHandle doubleType = 0;
  MPIHandle errorsReturn = 0;
  MPIHandle sum = 0;
};

/// Gives the path of the MPI that the program has loaded and initialized.
NormStatus findInitializedMPI(std::string &path);

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_MPILIBRARY_H
