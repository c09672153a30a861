//===- HostDevice.h - A device for tests, in host memory --------*- C++ -*-===//

#ifndef NORM_TEST_UNIT_RUNTIME_HOSTDEVICE_H
#define NORM_TEST_UNIT_RUNTIME_HOSTDEVICE_H

#include "Runtime/Device.h"
#include "Runtime/Error.h"

#include <bit>
#include <cstring>

namespace mlir::norm::test {

/// Counts launches, and sees host memory at addresses that the host cannot use,
/// so that touching a buffer without a copy crashes.
class HostDevice : public NormDevice {
public:
  /// Turns a host address into the device's, and back.
  static void *translate(const void *address) {
    constexpr uintptr_t kUnmapped = uintptr_t{1} << 55;
    return std::bit_cast<void *>(std::bit_cast<uintptr_t>(address) ^ kUnmapped);
  }

  std::string_view getChip() const override { return "sm_90"; }
  NormStatus allocate(size_t bytes, void **memory) override {
    ++allocations;
    *memory = translate(::operator new(bytes));
    return NORM_SUCCESS;
  }
  void deallocate(void *memory) override {
    ::operator delete(translate(memory));
  }
  NormStatus copyToDevice(void *to, const void *from, size_t bytes,
                          void *stream) override {
    std::memcpy(translate(to), from, bytes);
    return synchronize(stream);
  }
  NormStatus copyToHost(void *to, const void *from, size_t bytes,
                        void *stream) override {
    std::memcpy(to, translate(from), bytes);
    return synchronize(stream);
  }
  NormStatus synchronize(void *stream) override {
    ++waits;
    return use(stream);
  }
  NormStatus zero(void *memory, size_t bytes, void *stream) override {
    std::memset(translate(memory), 0, bytes);
    return use(stream);
  }
  NormStatus launch(NormKernel &, const NormGrid &, void **,
                    void *stream) override {
    ++launches;
    return use(stream);
  }
  NormStatus countResidentBlocks(NormKernel &, const NormGrid &, void *,
                                 int64_t &blocks) override {
    blocks = 0;
    return NORM_SUCCESS;
  }
  void unload(NormModule &) override {}

  int allocations = 0;
  int launches = 0;
  int waits = 0;
  void *lastStream = nullptr;
  bool faulty = false;

private:
  NormStatus use(void *stream) {
    lastStream = stream;
    return faulty ? runtime::fail("the device is faulty") : NORM_SUCCESS;
  }
};

} // namespace mlir::norm::test

#endif // NORM_TEST_UNIT_RUNTIME_HOSTDEVICE_H
