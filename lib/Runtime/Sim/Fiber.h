//===- Fiber.h - A stack for each GPU thread --------------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_FIBER_H
#define NORM_LIB_RUNTIME_SIM_FIBER_H

// Boost.Context's fiber class ends a suspended fiber by throwing an exception
// through it. Kernels cannot unwind, so this builds on the layer below.
#include <boost/context/detail/fcontext.hpp>

#include <cstddef>
#include <vector>

namespace mlir::norm::sim {

/// A thread of control. One that was never started stands for the caller's.
/// A suspended fiber can be dropped; no destructors run.
class Fiber {
public:
  /// Makes the first switch to this fiber call `body`, which must not return.
  void start(void *stackTop, void (*body)(void *), void *argument);

  /// Suspends this fiber, which is running, until another switches to it.
  void switchTo(Fiber &next) {
    // Unlike a plain jump, this ends in a return, and so keeps the processor's
    // prediction of returns in step.
    boost::context::detail::ontop_fcontext(next.context, this, save);
  }

private:
  using Transfer = boost::context::detail::transfer_t;

  static Transfer save(Transfer from) {
    static_cast<Fiber *>(from.data)->context = from.fctx;
    return from;
  }

  boost::context::detail::fcontext_t context = nullptr;
};

/// Stacks that are mapped once and kept. Only their used pages take memory.
class StackPool {
public:
  StackPool() = default;
  StackPool(const StackPool &) = delete;
  StackPool &operator=(const StackPool &) = delete;
  ~StackPool();

  /// Returns false if the host refuses.
  bool reserve(size_t count);
  void *getTop(size_t index) const;

private:
  std::vector<std::byte *> slabs;
  size_t guarded = 0;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_FIBER_H
