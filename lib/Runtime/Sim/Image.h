//===- Image.h - What lowered kernels are and call --------------*- C++ -*-===//
//
// The contract between the simulator and lib/Compiler/Simulator, which emits
// these structures and calls.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_SIM_IMAGE_H
#define NORM_LIB_RUNTIME_SIM_IMAGE_H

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
};

struct Kernel {
  const char *name;
  void (*entry)(Registers *self, void **parameters);
  int64_t parameterCount;
  /// From `maxntid` and `reqntid`. Zero if absent.
  int64_t maxThreads;
  int64_t requiredThreads;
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

// The library, which a JIT finds through getLibrarySymbols().

/// Checks an access, and returns the host address at which to make it. Lanes
/// that pass the same `instance` make one access of their warp.
using AccessFunction = void *(Registers *self, uint64_t address,
                              uint64_t instance, uint64_t bytes,
                              uint64_t alignment);
inline constexpr const char *kLoadSymbol = "normSimLoad";
inline constexpr const char *kStoreSymbol = "normSimStore";

/// `site` tells the kernel's barriers and shuffles apart.
using BarrierFunction = void(Registers *self, uint32_t site);
inline constexpr const char *kBarrierSymbol = "normSimBarrier";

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
