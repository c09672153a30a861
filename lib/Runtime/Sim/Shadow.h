//===- Shadow.h - The history of every byte ---------------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_SHADOW_H
#define NORM_LIB_RUNTIME_SIM_SHADOW_H

#include "Budget.h"
#include "History.h"

#include <algorithm>
#include <cstddef>
#include <vector>

namespace mlir::norm::sim {

/// The histories of a range of bytes. A page has none until a kernel touches
/// it. It then has one per granule, and its granules are as large as the
/// accesses to it so far allow, so the result is exact to the byte.
class Shadow {
public:
  Shadow(uint64_t size, Budget &budget);

  enum class Outcome { Accepted, Rejected, OutOfMemory };

  /// Offers `accept` the histories of the bytes from `begin` up to `end`, until
  /// it returns false.
  template <typename Accept>
  [[gnu::always_inline]] Outcome visit(uint64_t begin, uint64_t end,
                                       Accept accept) {
    while (begin < end) {
      Page &page = pages[begin / kPageBytes];
      uint64_t first = begin % kPageBytes;
      uint64_t last = std::min(first + (end - begin), kPageBytes);
      uint64_t edges = first | last;
      if (!page.histories || (edges & ((1U << page.granuleBits) - 1)))
          [[unlikely]] {
        if (!refine(page, edges))
          return Outcome::OutOfMemory;
      }
      History *stop = page.histories.get() + (last >> page.granuleBits);
      for (History *history =
               page.histories.get() + (first >> page.granuleBits);
           history != stop; ++history)
        if (!accept(*history))
          return Outcome::Rejected;
      begin += last - first;
    }
    return Outcome::Accepted;
  }

  /// Records a write by the host. Returns false if memory runs out.
  bool markWritten(uint64_t begin, uint64_t end);

  /// Fills with `poison` those bytes of `copy`, a copy of the range, that
  /// nothing wrote.
  void poisonUnwritten(uint64_t begin, uint64_t end, std::byte *copy,
                       std::byte poison) const;

private:
  static constexpr int kPageBits = 12;
  static constexpr uint64_t kPageBytes = uint64_t{1} << kPageBits;
  /// As large as a GPU's widest access.
  static constexpr int kMaxGranuleBits = 4;

  struct Page {
    Budget::Array<History> histories;
    int granuleBits = kMaxGranuleBits;
    /// Stands for all of the page while it has no histories.
    bool isWritten = false;

    History getHistory(uint64_t offset) const;
  };

  /// Gives `page` granules whose size divides `edges`.
  bool refine(Page &page, uint64_t edges);

  uint64_t size;
  Budget &budget;
  std::vector<Page> pages;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_SHADOW_H
