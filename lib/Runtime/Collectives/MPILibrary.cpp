//===- MPILibrary.cpp - A loaded MPI of any known ABI ---------------------===//

#include "MPILibrary.h"

#include "../Message.h"
#include "../SharedLibrary.h"

#include <link.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

static constexpr const char *kKnownABIs =
    "Open MPI's, MPICH's or the standard ABI";

/// The ABI of the loaded library `name`, or null if it is none that norm knows.
/// Makes only calls that take no handle and are valid before MPI_Init.
static const MPIABI *identifyABI(const std::string &name) {
  SharedLibrary library(name.c_str(), RTLD_NOLOAD);

  // An MPI that has an ABI of its own answers -1.
  int (*getABIVersion)(int *major, int *minor) = nullptr;
  library.bind("MPI_Abi_get_version", getABIVersion);
  int major = -1, minor = -1;
  if (getABIVersion)
    getABIVersion(&major, &minor);
  if (major == 1)
    return &kStandardMPIABI;
  // A later standard, or a draft of it, would pass for the MPI behind it.
  if (major > 1 || name.substr(name.rfind('/') + 1).starts_with("libmpi_abi"))
    return nullptr;

  void *world = nullptr;
  library.bind(kOpenMPIABI.world.symbol, world);
  if (world)
    return &kOpenMPIABI;

  // MPICH's family shares neither a symbol nor a file name. Only the first line
  // counts, because a layer with another ABI may go on to quote the MPI it
  // wraps.
  int (*getVersion)(char *text, int *length) = nullptr;
  library.bind("MPI_Get_library_version", getVersion);
  std::array<char, kMPIMaxVersionString> text{};
  int length = 0;
  if (getVersion)
    getVersion(text.data(), &length);
  std::string_view version = text.data();
  for (const char *vendor : {"MPICH", "MVAPICH", "Intel(R) MPI"})
    if (version.find(vendor) < version.find('\n'))
      return &kMPICHABI;
  return nullptr;
}

MPILibrary::MPILibrary(const std::string &name) : MPIFunctions(), name(name) {
  // Open MPI's plugins expect its symbols in the global scope.
  SharedLibrary library(name.c_str(), RTLD_GLOBAL);
  library.bind("MPI_Abort", abort);
  library.bind("MPI_Comm_free", commFree);
  library.bind("MPI_Comm_idup", commIdup);
  library.bind("MPI_Comm_rank", commRank);
  library.bind("MPI_Comm_set_errhandler", commSetErrhandler);
  library.bind("MPI_Comm_size", commSize);
  library.bind("MPI_Comm_test_inter", commTestInter);
  library.bind("MPI_Error_string", errorString);
  library.bind("MPI_Finalize", finalize);
  library.bind("MPI_Finalized", finalized);
  library.bind("MPI_Iallgather", iallgather);
  library.bind("MPI_Iallreduce", iallreduce);
  library.bind("MPI_Init_thread", initThread);
  library.bind("MPI_Initialized", initialized);
  library.bind("MPI_Test", test);
  error = library.getError();
  if (!error.empty())
    return;
  abi = identifyABI(name);
  if (!abi) {
    error = name + " lacks " + kKnownABIs;
    return;
  }

  // A program that links MPI may hold its own copies of the objects, which the
  // library then uses too, so they are looked up from the program down.
  SharedLibrary process(nullptr);
  auto resolve = [&](MPIConstant constant) {
    if (!constant.symbol)
      return constant.value;
    void *address = nullptr;
    process.bind(constant.symbol, address);
    return reinterpret_cast<MPIHandle>(address);
  };
  world = resolve(abi->world);
  nullComm = resolve(abi->nullComm);
  byteType = resolve(abi->byteType);
  doubleType = resolve(abi->doubleType);
  errorsReturn = resolve(abi->errorsReturn);
  sum = resolve(abi->sum);
  error = process.getError();
}

NormStatus MPILibrary::check(int code, const char *action) const {
  if (code == kMPISuccess)
    return NORM_SUCCESS;
  std::array<char, kMPIMaxErrorString> text{};
  int length = 0;
  errorString(code, text.data(), &length);
  // MPICH gives a stack of calls, one to a line.
  std::ranges::replace(text, '\n', ' ');
  return failWith("cannot ", action, ": ", text.data());
}

static bool ask(int (*question)(int *flag)) {
  int flag = 0;
  question(&flag);
  return flag != 0;
}

bool MPILibrary::isInitialized() const { return ask(initialized); }

bool MPILibrary::isFinalized() const { return ask(finalized); }

/// The paths of the loaded libraries that may be an MPI. One that a Python
/// package brings along has a name of its own, and is not in the global scope.
static std::vector<std::string> listLoadedCandidates() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *paths) {
        std::string_view path = object->dlpi_name;
        if (path.substr(path.rfind('/') + 1).starts_with("libmpi"))
          static_cast<std::vector<std::string> *>(paths)->emplace_back(path);
        return 0;
      },
      &paths);
  return paths;
}

static bool wasInitialized(const std::string &path) {
  SharedLibrary library(path.c_str(), RTLD_NOLOAD);
  // Once it is finalized, MPICH 3.4 denies that it was initialized.
  for (const char *name : {"MPI_Initialized", "MPI_Finalized"}) {
    int (*question)(int *flag) = nullptr;
    library.bind(name, question);
    if (question && ask(question))
      return true;
  }
  return false;
}

// A handle does not tell whose it is, and an MPI would crash on another's, so
// every MPI that is initialized must have one and the same known ABI.
NormStatus runtime::findInitializedMPI(std::string &path) {
  const MPIABI *found = nullptr;
  for (const std::string &candidate : listLoadedCandidates()) {
    if (!wasInitialized(candidate))
      continue;
    const MPIABI *abi = identifyABI(candidate);
    if (!abi)
      return failWith("cannot use a communicator of '", candidate,
                      "': norm needs ", kKnownABIs,
                      "; build the program, or mpi4py, against such an MPI");
    if (found && found != abi)
      return failWith("cannot tell whether the communicator is of '", path,
                      "' or of '", candidate, "'; initialize only one MPI");
    if (!found)
      path = candidate;
    found = abi;
  }
  if (!found)
    return fail("cannot use an MPI communicator before MPI is initialized; "
                "call MPI_Init first, in MPI's shared library");
  return NORM_SUCCESS;
}
