//===- Device.cpp - The defaults of a device without streams --------------===//

#include "Runtime/Device.h"

#include "Message.h"

#include <new>
#include <vector>

using namespace mlir::norm::runtime;

NormStatus NormDevice::allocatePinned(size_t bytes, void **memory) {
  *memory = ::operator new(bytes, std::nothrow);
  return *memory ? NORM_SUCCESS
                 : failWith("out of memory allocating ", bytes, " bytes");
}

void NormDevice::deallocatePinned(void *memory) { ::operator delete(memory); }

NormStatus NormDevice::enqueueCopy(Copy kind, void *to, const void *from,
                                   size_t bytes, void *stream) {
  if (kind == Copy::ToDevice)
    return copyToDevice(to, from, bytes, stream);
  if (kind == Copy::ToHost)
    return copyToHost(to, from, bytes, stream);
  std::vector<char> passing(bytes);
  if (failed(copyToHost(passing.data(), from, bytes, stream)))
    return NORM_FAILURE;
  return copyToDevice(to, passing.data(), bytes, stream);
}
