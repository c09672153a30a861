//===- Device.h - A GPU, real or simulated ----------------------*- C++ -*-===//

#ifndef NORM_RUNTIME_DEVICE_H
#define NORM_RUNTIME_DEVICE_H

#include "Runtime/ABI.h"

#include <cstddef>
#include <functional>
#include <memory>
#include <string_view>

/// Every method that fails also sets the last error.
struct NormDevice {
  NormDevice() = default;
  NormDevice(const NormDevice &) = delete;
  NormDevice &operator=(const NormDevice &) = delete;
  virtual ~NormDevice() = default;

  /// The description of the chip to compile for. A null follows it.
  virtual std::string_view getChip() const = 0;

  /// The memory is aligned to 256 bytes. Zero bytes may give null.
  virtual NormStatus allocate(size_t bytes, void **memory) = 0;
  virtual void deallocate(void *memory) = 0;

  /// Copies follow the work already on `stream`, and are done on return.
  virtual NormStatus copyToDevice(void *to, const void *from, size_t bytes,
                                  void *stream) = 0;
  virtual NormStatus copyToHost(void *to, const void *from, size_t bytes,
                                void *stream) = 0;
  virtual NormStatus synchronize(void *stream) = 0;

  /// Only enqueues.
  virtual NormStatus zero(void *memory, size_t bytes, void *stream) = 0;

  /// These two load the kernel's module on first use.
  virtual NormStatus launch(NormKernel &kernel, const NormGrid &grid,
                            void **parameters, void *stream) = 0;
  /// As normRtCountResidentBlocks.
  virtual NormStatus countResidentBlocks(NormKernel &kernel,
                                         const NormGrid &grid, void *stream,
                                         int64_t &blocks) = 0;
  /// As normDeviceAllowTeams.
  virtual void allowTeams(bool /*allowed*/) {}
  /// Frees what launches loaded. The module's kernels are not launched again.
  virtual void unload(NormModule &module) = 0;

  /// Whether work is only enqueued. The defaults below suit a device that has
  /// done it when a call returns.
  virtual bool hasStreams() const { return false; }
  /// Whether work on `stream` goes into a graph.
  virtual bool isCapturing(void * /*stream*/) { return false; }
  /// An event is done once the stream has reached the point where it was last
  /// recorded.
  virtual NormStatus createEvent(void ** /*event*/) { return NORM_SUCCESS; }
  virtual void destroyEvent(void * /*event*/) {}
  virtual NormStatus recordEvent(void * /*event*/, void * /*stream*/) {
    return NORM_SUCCESS;
  }
  virtual NormStatus queryEvent(void * /*event*/, bool &done) {
    done = true;
    return NORM_SUCCESS;
  }
  /// Makes later work on `stream` follow the event, without waiting here.
  virtual NormStatus followEvent(void * /*event*/, void * /*stream*/) {
    return NORM_SUCCESS;
  }
  /// A number that the streams of one capture share, and no others.
  virtual uint64_t identifyCapture(void * /*stream*/) { return 0; }

  /// The host's memory, for `enqueueCopy`.
  virtual NormStatus allocatePinned(size_t bytes, void **memory);
  virtual void deallocatePinned(void *memory);
  enum class Copy { ToDevice, ToHost, WithinDevice };
  /// Does not wait, so the host's side must be pinned.
  virtual NormStatus enqueueCopy(Copy kind, void *to, const void *from,
                                 size_t bytes, void *stream);

  /// Calls `body` with this GPU current, for libraries that look for that one.
  virtual NormStatus whileCurrent(const std::function<NormStatus()> &body) {
    return body();
  }

  /// Expires with the device, for those who hold its memory and may outlive it.
  std::weak_ptr<void> getLifetime() const { return lifetime; }

private:
  std::shared_ptr<void> lifetime = std::make_shared<char>();
};

#endif // NORM_RUNTIME_DEVICE_H
