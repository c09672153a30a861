//===- MPILauncher.cpp - What started this rank ---------------------------===//

#include "MPILauncher.h"

#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <fstream>

using namespace mlir::norm;
using namespace mlir::norm::runtime;
namespace fs = std::filesystem;

namespace {
enum class Family { OpenMPI, MPICH };

/// How a kind of launcher shows in a rank's environment.
struct Protocol {
  /// Set if, and only if, such a launcher started the process.
  const char *marker;
  const char *rank;
  const char *size;
  /// The MPIs that most often speak it.
  Family family;
};
} // namespace

/// An outer launcher's variables are inherited, so those of the launchers that
/// can run inside another come first.
static constexpr Protocol kProtocols[] = {
    {"OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
     Family::OpenMPI},
    // Hydra, and Slurm's PMI.
    {"PMI_SIZE", "PMI_RANK", "PMI_SIZE", Family::MPICH},
    // Hydra's -pmi-port, which counts only this machine's ranks.
    {"PMI_PORT", "PMI_ID", "MPI_LOCALNRANKS", Family::MPICH},
    // PMIx has no variable for the size, but Slurm has.
    {"PMIX_RANK", "PMIX_RANK", "SLURM_STEP_NUM_TASKS", Family::OpenMPI},
};

/// Both families, since either can be built for PMI and for PMIx.
static std::vector<std::string> listLibraryNames(Family first) {
  // Most of the family, Debian's, Cray's two, and MVAPICH 4.
  std::vector<std::string> names = {"libmpi.so.12", "libmpich.so.12",
                                    "libmpi_cray.so.12", "libmpi_gnu.so.12",
                                    "libmpi.so.0"};
  names.insert(first == Family::OpenMPI ? names.begin() : names.end(),
               "libmpi.so.40");
  return names;
}

static int readNumber(const char *variable) {
  int value = 0;
  if (const char *text = std::getenv(variable))
    std::from_chars(text, text + std::strlen(text), value);
  return value;
}

static pid_t getParent(const fs::path &process) {
  std::ifstream status(process / "status");
  pid_t parent = 0;
  for (std::string line; std::getline(status, line);)
    if (line.starts_with("PPid:"))
      std::from_chars(&line[line.rfind('\t') + 1], &line[line.size()], parent);
  return parent;
}

/// The folder in which the launcher is installed. A shell or a profiler may
/// stand between that and this process. Empty if the launcher is no part of an
/// MPI, as Slurm is not.
static fs::path findLauncherPrefix() {
  for (pid_t id = getppid(); id > 0;) {
    fs::path process = "/proc/" + std::to_string(id);
    std::error_code unreadable;
    fs::path program = fs::read_symlink(process / "exe", unreadable);
    for (const char *stem : {"hydra_", "mpiexec", "mpirun", "orte", "prte"})
      if (program.filename().string().starts_with(stem))
        return program.parent_path().parent_path();
    id = getParent(process);
  }
  return {};
}

static std::vector<std::string> listLibraries(Family family) {
  if (const char *chosen = std::getenv(kMPILibraryVariable); chosen && *chosen)
    return {chosen};
  std::vector<std::string> names = listLibraryNames(family);
  fs::path prefix = findLauncherPrefix();
  if (prefix.empty())
    return names;
  // The last folder is that of Intel MPI's own installer.
  for (const std::string &name : names)
    for (const char *folder : {"lib64", "lib", "lib/release"}) {
      fs::path path = prefix / folder / name;
      if (std::error_code unreadable; fs::exists(path, unreadable))
        return {path};
    }
  return names;
}

std::optional<MPILauncher> runtime::findMPILauncher() {
  for (const Protocol &protocol : kProtocols)
    if (std::getenv(protocol.marker))
      return MPILauncher{
          listLibraries(protocol.family),
          std::max(readNumber(protocol.size), readNumber(protocol.rank) + 1)};
  return std::nullopt;
}

// Other launchers end the job when a rank exits with a failure. Hydra overlooks
// one that never spoke PMI, and leaves the rest waiting in MPI_Init.
void runtime::abortLaunch(int exitCode) {
  if (std::getenv("PMI_FD")) {
    std::string line = "cmd=abort exitcode=" + std::to_string(exitCode) + "\n";
    send(readNumber("PMI_FD"), line.data(), line.size(), MSG_NOSIGNAL);
  } else if (std::getenv("PMI_PORT")) {
    std::raise(SIGTERM);
  }
}
