//===- NCCL.h - Collectives between GPUs ------------------------*- C++ -*-===//
//
// norm links no NCCL. It loads the library, or finds it loaded, on first use.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_RUNTIME_COLLECTIVES_NCCL_H
#define NORM_RUNTIME_COLLECTIVES_NCCL_H

#include "Runtime/Collectives/Communicator.h"

namespace mlir::norm::runtime {

/// Borrows `comm`, an ncclComm_t. Returns null and sets the last error on
/// failure.
std::unique_ptr<NormCommunicator> openNCCLCommunicator(void *comm);

/// Connects the GPUs of `ranks`, which all call this and can already reach each
/// other's hosts. If any lacks NCCL or a `gpu` of its own, nothing changes on
/// any of them and `obstacle` says why. Fails only if the hosts lose touch.
NormStatus addNCCL(NormCommunicator &ranks, NormDevice *gpu,
                   std::string &obstacle);

} // namespace mlir::norm::runtime

#endif // NORM_RUNTIME_COLLECTIVES_NCCL_H
