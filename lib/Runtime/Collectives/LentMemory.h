//===- LentMemory.h - Memory that a channel lends to calls ------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_LENTMEMORY_H
#define NORM_LIB_RUNTIME_COLLECTIVES_LENTMEMORY_H

#include "Runtime/Device.h"

#include <memory>
#include <vector>

namespace mlir::norm::runtime {

/// Never moves or frees what it has lent, because a captured graph may still
/// use that.
class LentMemory {
public:
  /// Pinned memory is the host's, for a device's copies that only enqueue.
  explicit LentMemory(bool isPinned = false) : isPinned(isPinned) {}
  LentMemory(const LentMemory &) = delete;
  LentMemory &operator=(const LentMemory &) = delete;
  ~LentMemory();

  /// Gives what it has given before, if that is enough. A null device is the
  /// host.
  NormStatus get(NormDevice *device, size_t count, double *&memory);
  /// Gives memory that it has not given before.
  NormStatus add(NormDevice *device, size_t count, double *&memory);
  /// Leaves what it has lent allocated for good.
  void leak() { blocks.clear(); }

private:
  struct Block {
    NormDevice *device;
    std::weak_ptr<void> deviceLifetime;
    size_t count;
    double *memory;
  };
  std::vector<Block> blocks;
  bool isPinned;
};

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_LENTMEMORY_H
