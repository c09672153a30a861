//===- Chips.h - The GPUs that norm knows -----------------------*- C++ -*-===//
//
// Shared by the compiler, which chooses schedules from these figures, and the
// simulator, which enforces them. Depends on no LLVM.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_SUPPORT_CHIPS_H
#define NORM_SUPPORT_CHIPS_H

#include <cstdint>
#include <string>
#include <string_view>

namespace mlir::norm {

inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kSectorBytes = 32;
inline constexpr int64_t kMaxThreadsPerBlock = 1024;
inline constexpr int64_t kMaxBlocksPerGrid = (int64_t{1} << 31) - 1;
/// More than this must be dynamic shared memory.
inline constexpr int64_t kMaxStaticSharedBytes = int64_t{48} << 10;

struct Chip {
  std::string_view name;
  /// The oldest PTX ISA that has the chip and all that norm emits, times ten.
  int ptxVersion;
  /// The multiprocessors of a typical product.
  int64_t multiprocessors;
  /// The most shared memory that a block can opt in to, in units of 1024 bytes.
  int64_t sharedKilobytes;

  constexpr int64_t getSharedBytes() const { return sharedKilobytes << 10; }
};

inline constexpr Chip kChips[] = {
    {"sm_75", 70, 40, 64},    {"sm_80", 70, 108, 163},  {"sm_86", 71, 84, 99},
    {"sm_87", 74, 16, 163},   {"sm_89", 78, 128, 99},   {"sm_90", 78, 132, 227},
    {"sm_100", 86, 148, 227}, {"sm_103", 88, 148, 227}, {"sm_110", 90, 20, 227},
    {"sm_120", 87, 170, 99}};

inline constexpr std::string_view kDefaultChip = "sm_90";

/// Returns null if there is no chip of that name.
constexpr const Chip *findChip(std::string_view name) {
  for (const Chip &chip : kChips)
    if (chip.name == name)
      return &chip;
  return nullptr;
}

/// The message for a name that findChip does not know.
inline std::string describeUnknownChip(std::string_view name) {
  std::string message = "unknown chip '" + std::string(name) + "'; use one of";
  for (const Chip &chip : kChips)
    message.append(&chip == kChips ? " " : ", ").append(chip.name);
  return message;
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_CHIPS_H
