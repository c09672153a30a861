//===- Transport.h - Ranks that the caller connects -------------*- C++ -*-===//

#ifndef NORM_RUNTIME_COLLECTIVES_TRANSPORT_H
#define NORM_RUNTIME_COLLECTIVES_TRANSPORT_H

#include "Runtime/Collectives/Communicator.h"
#include "norm-c/Context.h"

namespace mlir::norm::runtime {

/// Returns null and sets the last error if `transport` is not valid.
std::unique_ptr<NormCommunicator> openTransport(const NormTransport &transport);

} // namespace mlir::norm::runtime

#endif // NORM_RUNTIME_COLLECTIVES_TRANSPORT_H
