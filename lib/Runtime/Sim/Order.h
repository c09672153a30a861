//===- Order.h - What happens before what -----------------------*- C++ -*-===//
//
// The order of PTX's memory model. One clock ticks whenever a block or a thread
// synchronizes, and each time belongs to one block. An access happens before
// what its own thread does later, before what its block does after a barrier,
// and before what any thread does that has come to *know* of it: by acquiring
// what another has released.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_SIM_ORDER_H
#define NORM_LIB_RUNTIME_SIM_ORDER_H

#include <algorithm>
#include <cstdint>
#include <map>
#include <vector>

namespace mlir::norm::sim {

/// Launches come after this time.
inline constexpr uint64_t kHostTime = 1;

/// A vector clock: for blocks, and for single threads, the time before which
/// their accesses are known.
class Knowledge {
public:
  static constexpr uint32_t kAllThreads = UINT32_MAX;

  void add(uint32_t block, uint32_t thread, uint64_t end) {
    raise({block, thread}, end);
  }
  void add(const Knowledge &other) {
    for (const auto &[source, end] : other.ends)
      raise(source, end);
  }
  void clear() {
    if (!ends.empty())
      ends.clear();
  }

  bool covers(uint32_t block, uint32_t thread, uint64_t time) const {
    return time < getEnd({block, kAllThreads}) ||
           time < getEnd({block, thread});
  }

private:
  using Source = std::pair<uint32_t, uint32_t>;

  void raise(Source source, uint64_t end) {
    uint64_t &known = ends[source];
    known = std::max(known, end);
  }
  uint64_t getEnd(Source source) const {
    auto found = ends.find(source);
    return found == ends.end() ? 0 : found->second;
  }

  std::map<Source, uint64_t> ends;
};

/// Where a block stands in the order.
struct BlockOrder {
  uint32_t index = 0;
  /// When it began or last passed a barrier.
  uint64_t phase = 0;
  /// What all its threads know.
  Knowledge known;
};

/// Where a thread stands.
struct ThreadOrder {
  const BlockOrder *block = nullptr;
  uint32_t thread = 0;
  uint64_t now = 0;
  /// What it knows and the rest of its block may not.
  Knowledge acquired;
  /// What its relaxed reads have seen, and its next fence will acquire.
  Knowledge observed;
  /// What it knew at its last fence, and its relaxed writes will release.
  Knowledge fenced;

  bool knows(uint32_t owner, uint32_t rival, uint64_t time) const {
    return block->known.covers(owner, rival, time) ||
           acquired.covers(owner, rival, time);
  }
};

class Clock {
public:
  void beginLaunch() {
    launch += owners.size();
    owners.clear();
  }
  uint64_t getLaunchTime() const { return launch; }
  uint64_t getNextTime() const { return launch + owners.size(); }

  /// Gives the next time to `block`.
  uint64_t tick(uint32_t block) {
    owners.push_back(block);
    return getNextTime() - 1;
  }
  /// `time` is in this launch.
  uint32_t getOwner(uint64_t time) const { return owners[time - launch]; }

private:
  uint64_t launch = kHostTime + 1;
  std::vector<uint32_t> owners;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_ORDER_H
