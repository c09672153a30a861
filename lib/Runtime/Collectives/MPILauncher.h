//===- MPILauncher.h - What started this rank -------------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_MPILAUNCHER_H
#define NORM_LIB_RUNTIME_COLLECTIVES_MPILAUNCHER_H

#include <optional>
#include <string>
#include <vector>

namespace mlir::norm::runtime {

/// The variable with which a user chooses the library.
inline constexpr const char *kMPILibraryVariable = "NORM_MPI_LIBRARY";

struct MPILauncher {
  /// The libraries that may be this launcher's, likeliest first. Never empty.
  std::vector<std::string> libraries;
  /// It started at least this many ranks. Most launchers tell exactly.
  int ranks;
};

/// Nothing if no launcher started this process.
std::optional<MPILauncher> findMPILauncher();

/// Has the launcher end all ranks, for one that could not join them. May end
/// this one by a signal.
void abortLaunch(int exitCode);

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_MPILAUNCHER_H
