//===- MPI.h - Ranks that an MPI launcher started ---------------*- C++ -*-===//
//
// norm links no MPI. It loads the library, or finds it loaded, on first use.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_RUNTIME_COLLECTIVES_MPI_H
#define NORM_RUNTIME_COLLECTIVES_MPI_H

#include "Runtime/Collectives/Communicator.h"

#include <memory>

namespace mlir::norm::runtime {

/// Whether `mpirun` or a like launcher started this process.
bool isLaunchedByMPI();

/// Initializes the launcher's MPI, unless the program already has, and returns
/// a communicator of all its ranks. Every rank must call it. Returns null and
/// sets the last error on failure.
std::unique_ptr<NormCommunicator> openMPIWorld();

/// Returns a communicator with the ranks of `comm`, an MPI_Comm of the library
/// that the program has loaded and initialized. Each of them must call it.
/// Returns null and sets the last error on failure.
std::unique_ptr<NormCommunicator> openMPICommunicator(void *comm,
                                                      Seconds timeout);

/// Ends a successful run by waiting for the other ranks to end theirs. Does
/// nothing unless openMPIWorld initialized MPI.
NormStatus finalizeMPI();

/// Ends a failed run: every rank exits, this one with `exitCode`, so that none
/// waits for it. Flush any message first. Returns if the world is finalized,
/// and may if openMPIWorld has opened none: the caller must then exit.
void abortMPI(int exitCode);

} // namespace mlir::norm::runtime

#endif // NORM_RUNTIME_COLLECTIVES_MPI_H
