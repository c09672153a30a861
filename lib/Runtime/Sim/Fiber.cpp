//===- Fiber.cpp - A stack for each GPU thread ----------------------------===//

#include "Fiber.h"

#include <sys/mman.h>

#include <algorithm>

using namespace mlir::norm::sim;

/// Kernels make no calls and have no local memory, so this holds only spills.
static constexpr size_t kStackBytes = size_t{512} << 10;
/// A whole number of pages on any host.
static constexpr size_t kGuardBytes = size_t{64} << 10;

void Fiber::start(void *stackTop, void (*body)(void *), void *argument) {
  using namespace boost::context::detail;
  struct Task {
    void (*body)(void *);
    void *argument;
  } task{body, argument};
  // The fiber takes its task and comes straight back, as switchTo can only
  // resume.
  auto enter = [](Transfer from) {
    Task own = *static_cast<Task *>(from.data);
    jump_fcontext(from.fctx, nullptr);
    own.body(own.argument);
  };
  context =
      jump_fcontext(make_fcontext(stackTop, kStackBytes, enter), &task).fctx;
}

/// A host allows a process only so many mappings, and a cooperative launch has
/// tens of thousands of threads. So stacks come in slabs, and only the first
/// slab's have guards. Every launch uses those, and its threads' frames are all
/// alike.
static constexpr size_t kSlabStacks = 1024;
static constexpr size_t kSlotBytes = kGuardBytes + kStackBytes;

StackPool::~StackPool() {
  for (std::byte *slab : slabs)
    munmap(slab, kSlabStacks * kSlotBytes);
}

bool StackPool::reserve(size_t count) {
  while (slabs.size() * kSlabStacks < count) {
    void *slab = mmap(nullptr, kSlabStacks * kSlotBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (slab == MAP_FAILED)
      return false;
    // Huge pages would make all of it take memory.
    madvise(slab, kSlabStacks * kSlotBytes, MADV_NOHUGEPAGE);
    slabs.push_back(static_cast<std::byte *>(slab));
  }
  for (; guarded < std::min(count, kSlabStacks); ++guarded)
    if (mprotect(slabs[0] + guarded * kSlotBytes, kGuardBytes, PROT_NONE) != 0)
      return false;
  return true;
}

void *StackPool::getTop(size_t index) const {
  // Without a stagger, the frames of all threads would share a few cache sets.
  constexpr size_t kStaggerBytes = size_t{7} * 64;
  constexpr size_t kStaggerPeriod = 64;
  return slabs[index / kSlabStacks] + (index % kSlabStacks + 1) * kSlotBytes -
         index % kStaggerPeriod * kStaggerBytes;
}
