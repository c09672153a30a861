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
#include <unordered_map>
#include <vector>

namespace mlir::norm::sim {

/// What lasts from one launch to the next.
struct Machine {
  Machine(uint64_t seed, size_t memoryBytes)
      : memory(memoryBytes), random(seed) {}

  Memory memory;
  StackPool stacks;
  std::mt19937_64 random;
  Clock clock;
  Ledger globalLedger{clock}, sharedLedger{clock};
};

class Grid;
struct Block;

/// Where a thread gave way to the others.
struct Stop {
  enum class Kind : uint32_t {
    /// It can go on.
    Ready,
    /// It can go on, but will read the same until another thread writes.
    Poll,
    Exit,
    Barrier,
    Shuffle,
    ClusterArrive,
    RelaxedClusterArrive,
    ClusterWait
  };
  Kind kind = Kind::Ready;
  uint32_t site = 0;

  bool operator==(const Stop &) const = default;
};

/// An asynchronous copy that its thread has not waited for.
struct PendingCopy {
  uint64_t to, from, bytes;
  /// The groups that the thread had committed before it.
  uint64_t group;
};

struct Thread : Registers {
  Grid *grid = nullptr;
  Block *home = nullptr;
  Stop stop;
  Fiber fiber;
  ThreadOrder order;
  /// The address of its last atomic load.
  uint64_t polled = 0;
  /// Oldest first.
  std::vector<PendingCopy> copies;
  uint64_t committedGroups = 0;
};

struct Warp {
  std::span<Thread> lanes;
  /// Shuffles alternate between two buffers, because a lane makes its next
  /// offer before later lanes have collected its last.
  std::array<std::array<uint32_t, kWarpSize>, 2> offers{};
  size_t shuffles = 0;
};

/// A place for a block to run, and the block that is there.
struct Block : BlockOrder {
  std::vector<Thread> threads;
  std::vector<Warp> warps;
  /// By slot; null for the variables that are not shared memory.
  std::vector<std::unique_ptr<Region>> variables;
  std::span<Block> cluster;
  bool hasExited = false;

  /// How often it has arrived at its cluster's barrier, and passed it.
  size_t arrivals = 0, passes = 0;
  /// When it last arrived there and released its accesses.
  uint64_t releaseTime = 0;
  /// When each block of its cluster last touched its shared memory, or 0.
  std::array<uint64_t, kMaxClusterBlocks> visits{};
};

/// Runs a *wave* of blocks at a time: as few as CUDA promises to run together.
/// Of those it runs one block until that must wait for others, one warp up to
/// its next barrier, and one lane up to its next shuffle.
///
/// Grid.cpp schedules the threads, Synchronize.cpp orders them across blocks,
/// and Library.cpp is what they call.
class Grid {
public:
  static int64_t getWaveBlocks(const NormGrid &shape) {
    return shape.isCooperative ? shape.blocks : shape.clusterBlocks;
  }

  /// The kernel's parameters and constants are already bound in the machine's
  /// memory, and it has a stack for each thread of a wave.
  Grid(Machine &machine, const Kernel &kernel, const NormGrid &shape,
       void **parameters);

  /// Returns false if memory runs out.
  bool allocateSharedMemory();
  NormStatus run();
  const Counts &getCounts() const { return counts; }

  template <AccessKind Kind>
  void *access(Thread &self, uint64_t address, uint64_t instance,
               uint64_t bytes, uint64_t alignment);
  void *accessAtomically(Thread &self, uint64_t address, uint64_t bytes,
                         AtomicKind kind, Ordering ordering);
  void fence(Thread &self, Ordering ordering);
  void startCopy(Thread &self, uint64_t to, uint64_t from, uint64_t instance,
                 uint64_t bytes);
  /// Finishes the copies of all but the last `pendingGroups` committed groups.
  void awaitCopies(Thread &self, uint32_t pendingGroups);
  void prefetch(Thread &self, uint64_t address);

  /// Returns once the warp, the block or the cluster has met at `stop`.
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
  bool runWave(uint32_t firstBlock);
  /// Runs a block until it exits or must wait for another.
  bool advance(Block &block);
  bool runWarp(Warp &warp);
  /// Checks that all of `group` stopped where `waiting` did.
  bool checkArrival(const Thread &waiting, std::span<const Thread> group);
  bool arriveInCluster(Block &block, bool releases);
  bool exit(Block &block);
  bool failStuck();
  bool fail(const Thread &thread, const std::string &cause);

  static void runThread(void *thread);
  Fiber &takeNextFiber();
  void begin(Block &block, uint32_t index);
  /// Gives all the block's threads a new time, and returns it.
  uint64_t tick(Block &block);
  void passBarrier(Block &block);
  /// Returns false if some block has yet to arrive.
  bool tryPassClusterBarrier(Block &block);
  /// What `self` has done and knows so far.
  Knowledge release(Thread &self);

  /// Finds the memory that `address` was derived from, or null. The address in
  /// another block's shared memory becomes the one that that block uses.
  Region *find(Thread &self, uint64_t &address);
  void visit(Thread &self, Block &target);
  /// Checks and records an access.
  template <AccessKind Kind>
  Region &check(Thread &self, uint64_t &address, uint64_t bytes,
                uint64_t alignment);
  [[noreturn]] void abortForMemory(Thread &self);
  std::string describeObstacle(const Thread &self, History obstacle,
                               uint64_t address, uint64_t bytes) const;

  Machine &machine;
  const Kernel &kernel;
  NormGrid shape;
  void **parameters;

  std::vector<Block> wave;
  Fiber scheduler;
  /// The lanes of the running warp that have yet to take their turn.
  std::array<Thread *, kWarpSize> queue;
  size_t queued = 0;
  /// Counts the events that a waiting block may be waiting for.
  uint64_t progress = 0;

  /// What was released at each use of the cluster's barrier.
  std::vector<Knowledge> clusterReleases;
  /// What was released at each address by atomic writes.
  std::unordered_map<uint64_t, Knowledge> atomicReleases;

  WarpLog log;
  Counts counts;
  bool hasFailed = false;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_GRID_H
