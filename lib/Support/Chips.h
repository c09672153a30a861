//===- Chips.h - The GPUs that norm knows -----------------------*- C++ -*-===//
//
// Shared by the compiler, which chooses schedules from these figures, and the
// simulator, which enforces them. Depends on no LLVM.
//
// A chip is *described* by its name, and then by each figure in which it
// differs from the typical product: "sm_90:multiprocessors=114".
//
//===----------------------------------------------------------------------===//

#ifndef NORM_SUPPORT_CHIPS_H
#define NORM_SUPPORT_CHIPS_H

#include "norm/Support/DefaultChip.h"

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace mlir::norm {

inline constexpr int64_t kWarpSize = 32;
inline constexpr int64_t kSectorBytes = 32;
inline constexpr int64_t kMaxThreadsPerBlock = 1024;
inline constexpr int64_t kMaxBlocksPerGrid = (int64_t{1} << 31) - 1;
/// The largest cluster that every GPU with clusters can run.
inline constexpr int64_t kMaxClusterBlocks = 8;
/// More than this must be dynamic shared memory.
inline constexpr int64_t kMaxStaticSharedBytes = int64_t{48} << 10;
inline constexpr int64_t kRegistersPerMultiprocessor = int64_t{64} << 10;

struct Chip {
  std::string_view name;
  /// The oldest PTX ISA that has the chip and all that norm emits, times ten.
  int ptxVersion;
  int64_t multiprocessors;
  /// The threads that one multiprocessor can hold.
  int64_t residentThreads;
  /// The most shared memory that a block can opt in to, in units of 1024 bytes.
  int64_t sharedKilobytes;
  int64_t l2Kilobytes;
  /// The most blocks in a cluster; 1 if there are no clusters.
  int64_t clusterBlocks;

  constexpr int64_t getSharedBytes() const { return sharedKilobytes << 10; }
  constexpr bool hasAsynchronousCopies() const { return name != "sm_75"; }
  /// Every chip can, but LLVM's back end asks for sm_90 and its PTX 8.0.
  constexpr bool canPrefetch() const { return ptxVersion >= 80; }

  /// CUDA keeps a kilobyte for each block.
  constexpr int64_t countBlocksInShared(int64_t sharedBytes) const {
    return (getSharedBytes() + 1024) / (sharedBytes + 1024);
  }

  /// How many blocks one multiprocessor holds at once. `registers` is per
  /// thread.
  constexpr int64_t getResidentBlocks(int64_t threads, int64_t registers,
                                      int64_t sharedBytes) const {
    constexpr int64_t kMostBlocks = 16;
    int64_t whole = (threads + kWarpSize - 1) / kWarpSize * kWarpSize;
    return std::min({kMostBlocks, residentThreads / whole,
                     kRegistersPerMultiprocessor / (whole * registers),
                     countBlocksInShared(sharedBytes)});
  }
};

/// The typical products are the T4, A100, RTX A6000, AGX Orin, RTX 4090, H100
/// SXM, B200, B300, AGX Thor and RTX 5090.
inline constexpr Chip kChips[] = {{"sm_75", 70, 40, 1024, 64, 4 << 10, 1},
                                  {"sm_80", 70, 108, 2048, 163, 40 << 10, 1},
                                  {"sm_86", 71, 84, 1536, 99, 6 << 10, 1},
                                  {"sm_87", 74, 16, 1536, 163, 4 << 10, 1},
                                  {"sm_89", 78, 128, 1536, 99, 72 << 10, 1},
                                  {"sm_90", 80, 132, 2048, 227, 50 << 10, 8},
                                  {"sm_100", 86, 148, 2048, 227, 126 << 10, 8},
                                  {"sm_103", 88, 148, 2048, 227, 126 << 10, 8},
                                  {"sm_110", 90, 20, 1536, 227, 32 << 10, 8},
                                  {"sm_120", 87, 170, 1536, 99, 96 << 10, 8}};

/// The name that a description starts with.
constexpr std::string_view getChipName(std::string_view description) {
  return description.substr(0, description.find(':'));
}

namespace detail {
/// A figure that a description can set.
struct ChipFigure {
  std::string_view name;
  int64_t Chip::*member;
  /// Zero stands for the typical product's, which is the architecture's limit.
  int64_t most;
};

inline constexpr ChipFigure kChipFigures[] = {
    {"multiprocessors", &Chip::multiprocessors, 1024},
    {"shared_kilobytes", &Chip::sharedKilobytes, 0},
    {"l2_kilobytes", &Chip::l2Kilobytes, int64_t{1} << 24},
    {"cluster_blocks", &Chip::clusterBlocks, 0}};

constexpr const Chip *findTypicalChip(std::string_view name) {
  for (const Chip &chip : kChips)
    if (chip.name == name)
      return &chip;
  return nullptr;
}

template <typename Named, size_t Size>
std::string listNames(const Named (&items)[Size]) {
  std::string list;
  for (const Named &item : items)
    list.append(list.empty() ? "" : ", ").append(item.name);
  return list;
}

/// Returns what is wrong with `description`, or nothing.
inline std::string parseChip(std::string_view description, Chip &chip) {
  std::string_view name = getChipName(description);
  const Chip *typical = findTypicalChip(name);
  if (!typical)
    return "unknown chip '" + std::string(name) + "'; use one of " +
           listNames(kChips);
  chip = *typical;
  for (std::string_view rest = description.substr(name.size());
       !rest.empty();) {
    std::string_view setting = getChipName(rest.substr(1));
    rest.remove_prefix(1 + setting.size());
    std::string_view key = setting.substr(0, setting.find('='));
    const auto *figure =
        std::ranges::find(kChipFigures, key, &ChipFigure::name);
    if (figure == std::end(kChipFigures))
      return "a chip has no figure '" + std::string(key) + "'; use one of " +
             listNames(kChipFigures);
    int64_t most = figure->most ? figure->most : typical->*figure->member;
    int64_t value = 0;
    const char *end = setting.data() + setting.size();
    if (key == setting ||
        std::from_chars(&setting[key.size()] + 1, end, value).ptr != end ||
        value < 1 || value > most)
      return "cannot give " + std::string(name) + " '" + std::string(setting) +
             "'; use a whole number from 1 to " + std::to_string(most);
    chip.*figure->member = value;
  }
  return "";
}
} // namespace detail

/// Reads a description.
inline std::optional<Chip> findChip(std::string_view description) {
  Chip chip{};
  if (!detail::parseChip(description, chip).empty())
    return std::nullopt;
  return chip;
}

/// The message for a description that findChip refuses.
inline std::string describeUnknownChip(std::string_view description) {
  Chip chip{};
  return detail::parseChip(description, chip);
}

/// The shortest description of a chip that has the name of one of kChips.
inline std::string describeChip(const Chip &chip) {
  const Chip &typical = *detail::findTypicalChip(chip.name);
  std::string description(chip.name);
  for (const detail::ChipFigure &figure : detail::kChipFigures)
    if (chip.*figure.member != typical.*figure.member)
      description += ":" + std::string(figure.name) + "=" +
                     std::to_string(chip.*figure.member);
  return description;
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_CHIPS_H
