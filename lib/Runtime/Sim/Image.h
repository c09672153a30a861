//===- Image.h - What lowered kernels are and call --------------*- C++ -*-===//
//
// The contract between the simulator and lib/Compiler/Simulator, which emits
// these structures and calls.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_SIM_IMAGE_H
#define NORM_LIB_RUNTIME_SIM_IMAGE_H

#include "Support/Chips.h"

#include <cstdint>
#include <string_view>

namespace mlir::norm::sim {

// Device addresses are not host addresses. Each allocation and variable sits in
// the middle of a slot of its own, so the top bits of an address tell what it
// was derived from, however far out of bounds it is.
inline constexpr uint64_t kFirstSlotAddress = uint64_t{1} << 56;
inline constexpr int kSlotBits = 40;
/// The first slots belong to the running kernel's variables.
inline constexpr uint64_t kVariableSlots = 256;
/// Then come those of each block of its cluster, as the others see them.
inline constexpr uint64_t kFirstAllocationSlot =
    kVariableSlots * (1 + kMaxClusterBlocks);

constexpr uint64_t getSlot(uint64_t address) {
  return (address - kFirstSlotAddress) >> kSlotBits;
}

/// From a variable to the same one in block number `rank` of the cluster.
constexpr uint64_t getPeerOffset(uint64_t rank) {
  return (1 + rank) * kVariableSlots << kSlotBits;
}

/// The address is no better aligned than promised, so that a kernel which
/// assumes more fails.
constexpr uint64_t getSlotAddress(uint64_t slot, uint64_t alignment) {
  return kFirstSlotAddress + (slot << kSlotBits) +
         (uint64_t{1} << (kSlotBits - 1)) + alignment;
}

enum class VariableKind : int64_t { StaticShared, DynamicShared, Constant };

struct Variable {
  const char *name;
  VariableKind kind;
  int64_t bytes;
  int64_t alignment;
  /// Null unless it is a constant.
  void *contents;
};

/// The special registers. The library's functions know a thread by the address
/// of these.
struct Registers {
  uint32_t thread;
  uint32_t threads;
  uint32_t block;
  uint32_t blocks;
  uint32_t clusterRank;
  uint32_t clusterBlocks;
};

struct Kernel {
  const char *name;
  void (*entry)(Registers *self, void **parameters);
  int64_t parameterCount;
  /// From `maxntid`, `reqntid`, `cluster_dim` and `minctasm`. Zero if absent.
  int64_t maxThreads;
  int64_t requiredThreads;
  int64_t requiredClusterBlocks;
  int64_t minResidentBlocks;
  int64_t hasAtomics;
  /// In the order of their slots.
  const Variable *variables;
  int64_t variableCount;
};

inline constexpr std::string_view kImageMagic = "norm-sim";

struct Image {
  /// Tells an image from PTX or a cubin.
  char magic[kImageMagic.size()];
  const Kernel *kernels;
  int64_t kernelCount;
};

enum class ShuffleMode : uint32_t { Up, Down, Butterfly, Index };
enum class AtomicKind : uint32_t { Load, Store, Update };
enum class Ordering : uint32_t { Relaxed, Acquire, Release, Both };

// The library, which a JIT finds through getLibrarySymbols().

/// Checks an access, and returns the host address at which to make it. Lanes
/// that pass the same `instance` make one access of their warp.
using AccessFunction = void *(Registers *self, uint64_t address,
                              uint64_t instance, uint64_t bytes,
                              uint64_t alignment);
inline constexpr const char *kLoadSymbol = "normSimLoad";
inline constexpr const char *kStoreSymbol = "normSimStore";

/// The same for an atomic access whose scope is the whole GPU. The caller makes
/// it before it calls the library again.
using AtomicFunction = void *(Registers *self, uint64_t address, uint64_t bytes,
                              AtomicKind kind, Ordering ordering);
inline constexpr const char *kAtomicSymbol = "normSimAtomic";

/// `cp.async`, from global to shared memory. It makes two accesses of its warp,
/// at `instance` and the next.
using CopyFunction = void(Registers *self, uint64_t to, uint64_t from,
                          uint64_t instance, uint64_t bytes);
inline constexpr const char *kCopySymbol = "normSimCopy";

/// `cp.async.commit_group`, and `cp.async.wait_group`.
using CommitFunction = void(Registers *self);
inline constexpr const char *kCommitSymbol = "normSimCommit";
using AwaitFunction = void(Registers *self, uint32_t pendingGroups);
inline constexpr const char *kAwaitSymbol = "normSimAwait";

/// Checks the address of a `prefetch`, which has no other effect.
using PrefetchFunction = void(Registers *self, uint64_t address);
inline constexpr const char *kPrefetchSymbol = "normSimPrefetch";

using FenceFunction = void(Registers *self, Ordering ordering);
inline constexpr const char *kFenceSymbol = "normSimFence";

/// `mapa`: the same shared memory in block number `rank` of the cluster.
using MapFunction = uint64_t(Registers *self, uint64_t address, uint32_t rank);
inline constexpr const char *kMapSymbol = "normSimMap";

/// `site` tells the kernel's barriers and shuffles apart.
using BarrierFunction = void(Registers *self, uint32_t site);
inline constexpr const char *kBarrierSymbol = "normSimBarrier";
inline constexpr const char *kClusterArriveSymbol = "normSimClusterArrive";
inline constexpr const char *kRelaxedClusterArriveSymbol =
    "normSimRelaxedClusterArrive";
inline constexpr const char *kClusterWaitSymbol = "normSimClusterWait";

/// Takes the operands of `shfl.sync`. Returns its value, with its predicate in
/// bit 32.
using ShuffleFunction = uint64_t(Registers *self, uint32_t site,
                                 ShuffleMode mode, uint32_t members,
                                 uint32_t value, uint32_t operand,
                                 uint32_t clamp);
inline constexpr const char *kShuffleSymbol = "normSimShuffle";

/// Fails the launch, and does not return.
using TrapFunction = void(Registers *self, const char *cause);
inline constexpr const char *kTrapSymbol = "normSimTrap";

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_IMAGE_H
