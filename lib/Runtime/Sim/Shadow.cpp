//===- Shadow.cpp - The history of every byte -----------------------------===//

#include "Shadow.h"

#include <bit>
#include <utility>

using namespace mlir::norm::sim;

History Shadow::Page::getHistory(uint64_t offset) const {
  if (histories)
    return histories[offset >> granuleBits];
  return isWritten ? History::getWrittenByHost() : History::getUnwritten();
}

Shadow::Shadow(uint64_t size, Budget &budget)
    : size(size), budget(budget), pages((size + kPageBytes - 1) / kPageBytes) {}

bool Shadow::refine(Page &page, uint64_t edges) {
  int granuleBits = std::min(std::countr_zero(edges), page.granuleBits);
  uint64_t count = kPageBytes >> granuleBits;
  Budget::Array<History> histories = budget.allocate<History>(count);
  if (!histories)
    return false;
  for (uint64_t i = 0; i < count; ++i)
    histories[i] = page.getHistory(i << granuleBits);
  page.histories = std::move(histories);
  page.granuleBits = granuleBits;
  return true;
}

bool Shadow::markWritten(uint64_t begin, uint64_t end) {
  auto write = [](History &history) {
    history = History::getWrittenByHost();
    return true;
  };
  while (begin < end) {
    uint64_t pageEnd = std::min((begin | (kPageBytes - 1)) + 1, size);
    if (begin % kPageBytes == 0 && end >= pageEnd)
      pages[begin / kPageBytes] = {{}, kMaxGranuleBits, /*isWritten=*/true};
    else if (visit(begin, std::min(end, pageEnd), write) != Outcome::Accepted)
      return false;
    begin = pageEnd;
  }
  return true;
}

void Shadow::poisonUnwritten(uint64_t begin, uint64_t end, std::byte *copy,
                             std::byte poison) const {
  for (uint64_t offset = begin; offset < end;) {
    const Page &page = pages[offset / kPageBytes];
    int bits = page.histories ? page.granuleBits : kPageBits;
    uint64_t next = std::min(((offset >> bits) + 1) << bits, end);
    if (!page.getHistory(offset % kPageBytes).isWritten())
      std::fill_n(copy + (offset - begin), next - offset, poison);
    offset = next;
  }
}
