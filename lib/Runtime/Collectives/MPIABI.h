//===- MPIABI.h - The binary interfaces of MPI ------------------*- C++ -*-===//
//
// One build serves several MPIs, so it can include the mpi.h of none. This is
// what it would take from them. MPIABITest.cpp compares it with each header.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_MPIABI_H
#define NORM_LIB_RUNTIME_COLLECTIVES_MPIABI_H

#include <bit>
#include <cstddef>
#include <cstdint>

namespace mlir::norm::runtime {

/// A communicator, datatype, op, request or error handler. An MPI whose handles
/// are ints reads and writes the low half: x86-64 and AArch64 give each integer
/// argument a word of its own, and the callee ignores the rest of that.
using MPIHandle = intptr_t;
static_assert(std::endian::native == std::endian::little);

/// A predefined handle: a number, or the address of one of the library's
/// objects.
struct MPIConstant {
  constexpr MPIConstant(MPIHandle value) : value(value) {}
  constexpr MPIConstant(const char *symbol) : symbol(symbol) {}

  MPIHandle value = 0;
  const char *symbol = nullptr;
};

struct MPIABI {
  size_t handleBytes;
  MPIConstant world;
  MPIConstant nullComm;
  MPIConstant byteType;
  MPIConstant doubleType;
  MPIConstant errorsReturn;
  MPIConstant sum;
  /// With this, the layout of MPI_Status does not matter.
  intptr_t statusIgnore;
  int threadSerialized;
};

inline constexpr MPIABI kOpenMPIABI = {
    .handleBytes = sizeof(void *),
    .world = "ompi_mpi_comm_world",
    .nullComm = "ompi_mpi_comm_null",
    .byteType = "ompi_mpi_byte",
    .doubleType = "ompi_mpi_double",
    .errorsReturn = "ompi_mpi_errors_return",
    .sum = "ompi_mpi_op_sum",
    .statusIgnore = 0,
    .threadSerialized = 2,
};

/// Also that of Intel MPI, MVAPICH and Cray MPICH.
inline constexpr MPIABI kMPICHABI = {
    .handleBytes = sizeof(int),
    .world = 0x44000000,
    .nullComm = 0x04000000,
    .byteType = 0x4c00010d,
    .doubleType = 0x4c00080b,
    .errorsReturn = 0x54000001,
    .sum = 0x58000003,
    .statusIgnore = 1,
    .threadSerialized = 2,
};

/// Version 1 of the ABI that MPI 5 defines.
inline constexpr MPIABI kStandardMPIABI = {
    .handleBytes = sizeof(void *),
    .world = 0x101,
    .nullComm = 0x100,
    .byteType = 0x247,
    .doubleType = 0x214,
    .errorsReturn = 0x143,
    .sum = 0x21,
    .statusIgnore = 0,
    .threadSerialized = 2048,
};

inline constexpr int kMPISuccess = 0;
/// The largest among the ABIs.
inline constexpr size_t kMPIMaxErrorString = 512;
inline constexpr size_t kMPIMaxVersionString = 8192;

struct MPIFunctions {
  int (*abort)(MPIHandle comm, int exitCode);
  int (*commFree)(MPIHandle *comm);
  int (*commIdup)(MPIHandle comm, MPIHandle *copy, MPIHandle *request);
  int (*commRank)(MPIHandle comm, int *rank);
  int (*commSetErrhandler)(MPIHandle comm, MPIHandle handler);
  int (*commSize)(MPIHandle comm, int *size);
  int (*commTestInter)(MPIHandle comm, int *flag);
  int (*errorString)(int code, char *text, int *length);
  int (*finalize)();
  int (*finalized)(int *flag);
  int (*iallgather)(const void *sent, int sentCount, MPIHandle sentType,
                    void *received, int receivedCount, MPIHandle receivedType,
                    MPIHandle comm, MPIHandle *request);
  int (*iallreduce)(const void *sent, void *received, int count, MPIHandle type,
                    MPIHandle op, MPIHandle comm, MPIHandle *request);
  int (*initThread)(int *argc, char ***argv, int required, int *provided);
  int (*initialized)(int *flag);
  int (*test)(MPIHandle *request, int *flag, intptr_t status);
};

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_MPIABI_H
