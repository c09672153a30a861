//===- Grid.h - One launch of a kernel --------------------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_GRID_H
#define NORM_LIB_RUNTIME_SIM_GRID_H

#include "Fiber.h"
#include "History.h"
#include "Image.h"
#include "Memory.h"
#include "Traffic.h"

#include <array>
#include <random>
#include <span>
#include <string>
#include <vector>

namespace mlir::norm::sim {

/// What lasts from one launch to the next.
struct Machine {
  Machine(uint64_t seed, size_t memoryBytes)
      : memory(memoryBytes), random(seed) {}

  Memory memory;
  StackPool stacks;
  std::mt19937_64 random;
  uint64_t clock = History::kHostTime;
};

class Grid;

/// Where a thread gave way to the others.
struct Stop {
  enum class Kind : uint32_t { Exit, Barrier, Shuffle };
  Kind kind;
  uint32_t site;

  bool operator==(const Stop &) const = default;
};

struct Thread : Registers {
  Grid *grid;
  Stop stop;
  Fiber fiber;
};

/// Runs one block at a time, one warp at a time up to its next barrier, and one
/// lane at a time up to its next shuffle. Grid.cpp schedules the threads, and
/// Library.cpp is what they call.
class Grid {
public:
  /// The kernel's parameters and variables are already bound in the machine's
  /// memory, and it has a stack for each thread.
  Grid(Machine &machine, const Kernel &kernel, uint32_t blocks,
       uint32_t threadsPerBlock, void **parameters);

  NormStatus run();
  const Counts &getCounts() const { return counts; }

  template <bool IsWrite>
  void *access(Thread &self, uint64_t address, uint64_t instance,
               uint64_t bytes, uint64_t alignment);
  /// Returns once the block or the warp has met at `stop`.
  void wait(Thread &self, Stop stop);
  /// Offers `value` to the warp, and returns the one that `source` offered.
  uint32_t exchange(Thread &self, uint32_t site, uint32_t value,
                    uint32_t source);

  /// Fails the launch. The caller's stack is never unwound, so `describe` makes
  /// the cause, and what it needs for that is freed in time.
  template <typename Describe>
  [[noreturn, gnu::cold, gnu::noinline]] void abort(Thread &self,
                                                    Describe describe) {
    fail(self, describe());
    self.fiber.switchTo(scheduler);
    __builtin_unreachable();
  }

private:
  // These return false if the launch has failed.
  bool runBlock(uint32_t block);
  bool runWarp(std::span<Thread> warp);
  /// Checks that all of `group` stopped where `waiting` did.
  bool checkArrival(const Thread &waiting, std::span<const Thread> group);
  bool fail(const Thread &thread, const std::string &cause);

  static void runThread(void *thread);
  void beginPhase();
  Fiber &takeNextFiber();

  const Epochs &getEpochs(const Region &region) const {
    return region.role == Role::Shared ? sharedEpochs : globalEpochs;
  }
  std::string describeConflict(const Thread &self, const Region &region,
                               History history) const;

  Machine &machine;
  const Kernel &kernel;
  uint32_t blocks;
  void **parameters;

  std::vector<Thread> threads;
  std::vector<std::span<Thread>> warps;
  Fiber scheduler;
  /// The lanes of the running warp that have yet to take their turn.
  std::array<Thread *, kWarpSize> queue;
  size_t queued = 0;
  /// Shuffles alternate between two buffers, because a lane makes its next
  /// offer before later lanes have collected its last.
  std::array<std::array<uint32_t, kWarpSize>, 2> offers;
  size_t round = 0;

  Epochs globalEpochs{};
  Epochs sharedEpochs{};
  struct BlockStart {
    uint64_t time;
    uint32_t block;
  };
  std::vector<BlockStart> blockStarts;

  WarpLog log;
  Counts counts;
  bool hasFailed = false;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_GRID_H
