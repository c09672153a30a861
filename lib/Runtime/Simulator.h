//===- Simulator.h - The device behind cuda-sim -----------------*- C++ -*-===//
//
// Runs GPU kernels on the host, checks what they do and counts their memory
// traffic. The kernels come from norm/Compiler/SimulatorLowering.h.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_RUNTIME_SIMULATOR_H
#define NORM_RUNTIME_SIMULATOR_H

#include "Runtime/Device.h"
#include "Support/Chips.h"

#include <cstdint>
#include <memory>
#include <span>
#include <string>

namespace mlir::norm::sim {

/// Global traffic is in bytes: a whole sector for each one that a warp's access
/// touches.
struct Counts {
  /// To the allocations that a `d` or `w` parameter points into.
  int64_t bytesRead = 0;
  int64_t bytesWritten = 0;
  /// To all other allocations, and to the module's constants.
  int64_t parameterBytesRead = 0;
  int64_t parameterBytesWritten = 0;
  /// The extra passes that shared-memory accesses took.
  int64_t bankConflicts = 0;
  /// Those of them in dynamic shared memory, where kernels hold their data.
  int64_t panelBankConflicts = 0;
  /// Atomic accesses, which are not part of the traffic.
  int64_t barrierPolls = 0;

  bool operator==(const Counts &) const = default;
};

/// A launch that succeeded.
struct LaunchRecord {
  std::string kernel;
  int64_t blocks;
  int64_t threads;
  Counts counts;
};

/// The default limit on a simulator's allocations together with its records of
/// the accesses to them.
inline constexpr size_t kDefaultMemoryBytes = size_t{8} << 30;

/// A launch runs to its end on the calling thread, so streams are ignored.
/// Calls from several threads take turns, on all simulators together.
class Simulator : public NormDevice {
public:
  /// `seed` picks the order in which blocks, warps and lanes run.
  static std::unique_ptr<Simulator>
  create(const Chip &chip, uint64_t seed,
         size_t memoryBytes = kDefaultMemoryBytes);

  /// From now on, keeps a record of each launch.
  virtual void recordLaunches() = 0;
  /// Oldest first. The next launch invalidates them.
  virtual std::span<const LaunchRecord> getLaunches() const = 0;
  /// The sum over all launches.
  virtual Counts getTotalCounts() const = 0;
};

struct LibrarySymbol {
  const char *name;
  void *address;
};

/// What a JIT must define in order to link a module lowered for the simulator.
/// Such a module may also call the C library.
std::span<const LibrarySymbol> getLibrarySymbols();

} // namespace mlir::norm::sim

#endif // NORM_RUNTIME_SIMULATOR_H
