//===- Budget.h - The limit on the simulator's memory -----------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_BUDGET_H
#define NORM_LIB_RUNTIME_SIM_BUDGET_H

#include <cstdint>
#include <cstdlib>
#include <memory>
#include <string>
#include <type_traits>

namespace mlir::norm::sim {

/// Hands out host memory, up to a limit. Outlives what it hands out.
class Budget {
public:
  struct Refund {
    Budget *budget;
    size_t bytes;

    void operator()(void *memory) const {
      std::free(memory);
      budget->used -= bytes;
    }
  };
  template <typename T>
  using Array = std::unique_ptr<T[], Refund>;

  explicit Budget(size_t limit) : limit(limit) {}

  /// The elements are uninitialized. Returns null if they do not fit.
  template <typename T>
  Array<T> allocate(size_t count) {
    static_assert(std::is_trivially_copyable_v<T>);
    if (count > (limit - used) / sizeof(T))
      return {};
    size_t bytes = count * sizeof(T);
    void *memory = std::malloc(bytes ? bytes : 1);
    if (!memory)
      return {};
    used += bytes;
    return Array<T>(static_cast<T *>(memory), Refund{this, bytes});
  }

  /// The limit and the remedy, for a request that was refused.
  std::string describeShortage() const {
    return "the simulator's memory is limited to " + std::to_string(limit) +
           " bytes, of which " + std::to_string(used) +
           " are in use; use smaller tensors or another target";
  }

private:
  size_t limit;
  size_t used = 0;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_BUDGET_H
