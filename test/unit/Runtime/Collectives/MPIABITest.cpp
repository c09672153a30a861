//===- MPIABITest.cpp - Compares MPIABI.h with an MPI's own header --------===//
//
// Needs no other part of norm, so that it can be built against any mpi.h.
//
//===----------------------------------------------------------------------===//

#include "Runtime/Collectives/MPIABI.h"

#define MPICH_SKIP_MPICXX
#define OMPI_SKIP_MPICXX
#include <dlfcn.h>
#include <mpi.h>

#include <cstdio>
#include <type_traits>

using namespace mlir::norm::runtime;

#if defined(MPI_ABI_VERSION) && MPI_ABI_VERSION > 0
static constexpr const MPIABI &kABI = kStandardMPIABI;
static constexpr const char *kName = "standard";
#elif defined(OPEN_MPI)
static constexpr const MPIABI &kABI = kOpenMPIABI;
static constexpr const char *kName = "Open MPI";
#else
static constexpr const MPIABI &kABI = kMPICHABI;
static constexpr const char *kName = "MPICH";
#endif

static_assert(kMPISuccess == MPI_SUCCESS);
static_assert(kMPIMaxErrorString >= MPI_MAX_ERROR_STRING);
static_assert(kMPIMaxVersionString >= MPI_MAX_LIBRARY_VERSION_STRING);
static_assert(kABI.threadSerialized == MPI_THREAD_SERIALIZED);

template <typename T, typename... Others>
static constexpr bool kIsAny = (std::is_same_v<T, Others> || ...);

template <typename T>
static constexpr bool kIsHandle =
    kIsAny<T, MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Op, MPI_Request>;

template <typename... Handles>
static constexpr bool kHaveHandleSize =
    ((sizeof(Handles) == kABI.handleBytes) && ...);
static_assert(kHaveHandleSize<MPI_Comm, MPI_Datatype, MPI_Errhandler, MPI_Op,
                              MPI_Request>);

/// Whether norm may pass an `Ours` for a parameter of the type `Theirs`.
template <typename Ours, typename Theirs>
static constexpr bool standsFor() {
  using Pointee = std::remove_pointer_t<Theirs>;
  if constexpr (std::is_same_v<Ours, MPIHandle>)
    return kIsHandle<Theirs> || std::is_same_v<Theirs, MPI_Status *>;
  else if constexpr (std::is_same_v<Ours, MPIHandle *>)
    return std::is_pointer_v<Theirs> && kIsHandle<Pointee>;
  else
    return std::is_same_v<Ours, Theirs>;
}

template <typename... Ours, typename... Theirs>
static constexpr bool matches(int (*MPIFunctions::*)(Ours...),
                              int (*)(Theirs...)) {
  return (standsFor<Ours, Theirs>() && ...);
}

static_assert(matches(&MPIFunctions::abort, MPI_Abort));
static_assert(matches(&MPIFunctions::commFree, MPI_Comm_free));
static_assert(matches(&MPIFunctions::commIdup, MPI_Comm_idup));
static_assert(matches(&MPIFunctions::commRank, MPI_Comm_rank));
static_assert(matches(&MPIFunctions::commSetErrhandler,
                      MPI_Comm_set_errhandler));
static_assert(matches(&MPIFunctions::commSize, MPI_Comm_size));
static_assert(matches(&MPIFunctions::commTestInter, MPI_Comm_test_inter));
static_assert(matches(&MPIFunctions::errorString, MPI_Error_string));
static_assert(matches(&MPIFunctions::finalize, MPI_Finalize));
static_assert(matches(&MPIFunctions::finalized, MPI_Finalized));
static_assert(matches(&MPIFunctions::iallgather, MPI_Iallgather));
static_assert(matches(&MPIFunctions::iallreduce, MPI_Iallreduce));
static_assert(matches(&MPIFunctions::initThread, MPI_Init_thread));
static_assert(matches(&MPIFunctions::initialized, MPI_Initialized));
static_assert(matches(&MPIFunctions::test, MPI_Test));

template <typename Theirs>
static bool isEqual(const char *name, MPIConstant ours, Theirs theirs) {
  MPIHandle value = ours.value;
  if (ours.symbol)
    value = reinterpret_cast<MPIHandle>(dlsym(RTLD_DEFAULT, ours.symbol));
  if (value == (MPIHandle)theirs)
    return true;
  std::printf("%s differs\n", name);
  return false;
}

#define IS_EQUAL(field, constant) isEqual(#constant, kABI.field, constant)

int main() {
  std::puts(kName);
  bool areEqual =
      IS_EQUAL(world, MPI_COMM_WORLD) && IS_EQUAL(nullComm, MPI_COMM_NULL) &&
      IS_EQUAL(byteType, MPI_BYTE) && IS_EQUAL(doubleType, MPI_DOUBLE) &&
      IS_EQUAL(errorsReturn, MPI_ERRORS_RETURN) && IS_EQUAL(sum, MPI_SUM) &&
      IS_EQUAL(statusIgnore, MPI_STATUS_IGNORE);
  return areEqual ? 0 : 1;
}
