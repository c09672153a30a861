//===- Traffic.h - Counting sectors and bank conflicts ----------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_TRAFFIC_H
#define NORM_LIB_RUNTIME_SIM_TRAFFIC_H

#include "Budget.h"
#include "Runtime/Simulator.h"
#include "Support/Chips.h"

#include <array>
#include <unordered_map>

namespace mlir::norm::sim {

/// One execution of a load or store by the lanes of a warp.
struct WarpAccess {
  uint64_t instance;
  uint64_t bytes;
  uint64_t alignment;
  bool isWrite;
  /// Whether it reaches dynamic shared memory.
  bool isPanel;
  /// Masks of the lanes that take part, by the memory that they reach.
  uint32_t dataLanes;
  uint32_t parameterLanes;
  uint32_t sharedLanes;
  std::array<uint64_t, kWarpSize> addresses;
};

/// Lanes run one after another. This puts their accesses back together, from
/// one point at which the warp converges to the next.
class WarpLog {
public:
  explicit WarpLog(Budget &budget) : budget(budget) {}

  void beginLane() {
    cursor = 0;
    isFirstLane = size == 0;
  }

  /// Finds or adds the access. Returns null if memory runs out.
  WarpAccess *get(uint64_t instance, uint64_t bytes, uint64_t alignment,
                  bool isWrite) {
    // Lanes mostly do just what the one before did.
    if (cursor < size && accesses[cursor].instance == instance) [[likely]]
      return &accesses[cursor++];
    return findOrAdd(instance, bytes, alignment, isWrite);
  }

  /// Adds the accesses to `counts` and forgets them.
  void flush(Counts &counts);

private:
  WarpAccess *findOrAdd(uint64_t instance, uint64_t bytes, uint64_t alignment,
                        bool isWrite);

  Budget &budget;
  Budget::Array<WarpAccess> accesses;
  size_t size = 0;
  size_t capacity = 0;
  size_t cursor = 0;
  bool isFirstLane = true;
  /// The positions of the first accesses by instance, added on demand.
  std::unordered_map<uint64_t, size_t> positions;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_TRAFFIC_H
