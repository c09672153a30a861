//===- Traffic.cpp - Counting sectors and bank conflicts ------------------===//

#include "Traffic.h"

#include <algorithm>
#include <bit>
#include <span>
#include <utility>

using namespace mlir::norm;
using namespace mlir::norm::sim;

static constexpr uint64_t kMaxPieceBytes = 16;
static constexpr uint64_t kBanks = 32;
static constexpr uint64_t kBankBytes = 4;

using LaneValues = std::array<uint64_t, kWarpSize>;

/// The distinct units of `UnitBytes` that `lanes` address, `offset` bytes into
/// the access. They are kept in `buffer`.
template <uint64_t UnitBytes>
static std::span<uint64_t> getUnits(const WarpAccess &access, uint32_t lanes,
                                    uint64_t offset, LaneValues &buffer) {
  uint64_t *begin = buffer.data();
  uint64_t *end = begin;
  uint64_t previous = 0;
  bool isSorted = true;
  for (; lanes; lanes &= lanes - 1) {
    uint64_t unit =
        (access.addresses[std::countr_zero(lanes)] + offset) / UnitBytes;
    isSorted &= unit >= previous;
    *end = unit;
    end += unit != previous;
    previous = unit;
  }
  if (isSorted)
    return {begin, end};
  std::sort(begin, end);
  return {begin, std::unique(begin, end)};
}

static int64_t countSectorBytes(const WarpAccess &access, uint32_t lanes,
                                uint64_t offset) {
  LaneValues buffer;
  return std::ssize(getUnits<kSectorBytes>(access, lanes, offset, buffer)) *
         kSectorBytes;
}

/// A pass serves one word of each bank, to as many lanes as want it. Pieces of
/// 8 and 16 bytes go by half and quarter warps. They are aligned, so their
/// first words conflict just when their others do.
static int64_t countBankConflicts(const WarpAccess &access, uint64_t offset,
                                  uint64_t pieceBytes) {
  uint64_t groupSize = kBanks * kBankBytes / std::max(pieceBytes, kBankBytes);
  uint64_t group = (uint64_t{1} << groupSize) - 1;
  int64_t conflicts = 0;
  for (; group & UINT32_MAX; group <<= groupSize) {
    LaneValues buffer;
    std::array<uint8_t, kBanks> words{};
    uint8_t passes = 1;
    for (uint64_t word : getUnits<kBankBytes>(
             access, access.sharedLanes & group, offset, buffer))
      passes = std::max(passes, ++words[word % kBanks]);
    conflicts += passes - 1;
  }
  return conflicts;
}

/// Splits the access as the NVPTX back end does.
static void count(const WarpAccess &access, Counts &counts) {
  int64_t &data = access.isWrite ? counts.bytesWritten : counts.bytesRead;
  int64_t &parameters =
      access.isWrite ? counts.parameterBytesWritten : counts.parameterBytesRead;
  for (uint64_t offset = 0; offset < access.bytes;) {
    uint64_t pieceBytes = std::min({kMaxPieceBytes, access.alignment,
                                    std::bit_floor(access.bytes - offset)});
    data += countSectorBytes(access, access.dataLanes, offset);
    parameters += countSectorBytes(access, access.parameterLanes, offset);
    if (access.sharedLanes) {
      int64_t conflicts = countBankConflicts(access, offset, pieceBytes);
      counts.bankConflicts += conflicts;
      counts.panelBankConflicts += access.isPanel ? conflicts : 0;
    }
    offset += pieceBytes;
  }
}

WarpAccess *WarpLog::findOrAdd(uint64_t instance, uint64_t bytes,
                               uint64_t alignment, bool isWrite) {
  // No lane repeats an instance, so the first has nothing to find.
  if (!isFirstLane) {
    for (size_t i = positions.size(); i < size; ++i)
      positions.emplace(accesses[i].instance, i);
    if (auto found = positions.find(instance); found != positions.end()) {
      cursor = found->second + 1;
      return &accesses[found->second];
    }
  }
  if (size == capacity) {
    size_t newCapacity = std::max<size_t>(2 * capacity, 16);
    Budget::Array<WarpAccess> grown = budget.allocate<WarpAccess>(newCapacity);
    if (!grown)
      return nullptr;
    std::copy_n(accesses.get(), size, grown.get());
    accesses = std::move(grown);
    capacity = newCapacity;
  }
  WarpAccess &access = accesses[size++];
  access = {instance, bytes, alignment, isWrite, false, 0, 0, 0, {}};
  return &access;
}

void WarpLog::flush(Counts &counts) {
  for (const WarpAccess &access : std::span(accesses.get(), size))
    count(access, counts);
  size = 0;
  if (!positions.empty())
    positions.clear();
}
