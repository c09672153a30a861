//===- Transfer.h - Copies between the host and a call's memory -*- C++ -*-===//
//
// A call's buffers are on its context's device, or on the host if it has none.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_TRANSFER_H
#define NORM_LIB_RUNTIME_COLLECTIVES_TRANSFER_H

#include "Runtime/Device.h"

#include <cstring>

namespace mlir::norm::runtime {

inline NormStatus download(const NormContext &context, void *host,
                           const void *buffer, size_t bytes) {
  if (bytes == 0)
    return NORM_SUCCESS;
  if (context.device)
    return context.device->copyToHost(host, buffer, bytes, context.stream);
  std::memcpy(host, buffer, bytes);
  return NORM_SUCCESS;
}

inline NormStatus upload(const NormContext &context, void *buffer,
                         const void *host, size_t bytes) {
  if (bytes == 0)
    return NORM_SUCCESS;
  if (context.device)
    return context.device->copyToDevice(buffer, host, bytes, context.stream);
  std::memcpy(buffer, host, bytes);
  return NORM_SUCCESS;
}

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_TRANSFER_H
