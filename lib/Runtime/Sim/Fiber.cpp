//===- Fiber.cpp - A stack for each GPU thread ----------------------------===//

#include "Fiber.h"

#include <sys/mman.h>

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

StackPool::~StackPool() {
  for (std::byte *stack : stacks)
    munmap(stack, kGuardBytes + kStackBytes);
}

bool StackPool::reserve(size_t count) {
  while (stacks.size() < count) {
    void *stack =
        mmap(nullptr, kGuardBytes + kStackBytes, PROT_READ | PROT_WRITE,
             MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (stack == MAP_FAILED)
      return false;
    stacks.push_back(static_cast<std::byte *>(stack));
    if (mprotect(stack, kGuardBytes, PROT_NONE) != 0)
      return false;
  }
  return true;
}

void *StackPool::getTop(size_t index) const {
  // Without a stagger, the frames of all threads would share a few cache sets.
  constexpr size_t kStaggerBytes = size_t{7} * 64;
  constexpr size_t kStaggerPeriod = 64;
  return stacks[index] + kGuardBytes + kStackBytes -
         index % kStaggerPeriod * kStaggerBytes;
}
