//===- Memory.h - The simulated address space -------------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_SIM_MEMORY_H
#define NORM_LIB_RUNTIME_SIM_MEMORY_H

#include "Budget.h"
#include "Image.h"
#include "Shadow.h"
#include "norm-c/Runtime.h"

#include <deque>
#include <memory>
#include <string>
#include <vector>

namespace mlir::norm::sim {

/// What a region is to the running kernel.
enum class Role {
  Unreachable,
  Data,
  Parameter,
  Constant,
  StaticShared,
  DynamicShared
};

/// An allocation, or a variable of the running kernel.
struct Region {
  uint64_t address;
  uint64_t size;
  std::byte *contents;
  Role role;
  Shadow shadow;
  /// Owns `contents`, unless they are a constant's.
  Budget::Array<std::byte> storage;
  /// What messages about the running kernel call it.
  std::string name;

  bool isShared() const { return role >= Role::StaticShared; }
  bool contains(uint64_t begin, uint64_t bytes) const {
    return bytes <= size && begin - address <= size - bytes;
  }
};

class Memory {
public:
  explicit Memory(size_t limit) : budget(limit), slots(kFirstAllocationSlot) {}

  Budget &getBudget() { return budget; }

  NormStatus allocate(size_t bytes, void **memory);
  void deallocate(void *memory);
  NormStatus write(void *to, const void *from, size_t bytes);
  NormStatus zero(void *memory, size_t bytes);
  NormStatus read(void *to, const void *from, size_t bytes);

  /// The region that `address` was derived from, or null. It may lie outside.
  Region *find(uint64_t address) const {
    uint64_t slot = getSlot(address);
    return slot < slots.size() ? slots[slot].get() : nullptr;
  }

  /// Lets the next kernel reach the allocation, if any, that a parameter points
  /// into.
  void bindParameter(size_t index, uint64_t address, Role role);
  /// Creates one of the next kernel's constants. Returns false if memory runs
  /// out.
  bool bindConstant(uint64_t slot, const Variable &variable);
  void unbindAll();

  /// Returns null if memory runs out.
  std::unique_ptr<Region>
  createVariable(uint64_t slot, const Variable &variable, uint64_t bytes);

private:
  /// Makes a region of `contents`, or of new memory if they are null. Returns
  /// null if memory runs out.
  std::unique_ptr<Region> createRegion(uint64_t address, uint64_t bytes,
                                       void *contents = nullptr);
  /// Returns null, and sets the last error, unless one allocation holds it all.
  Region *findForCopy(const char *direction, const void *begin, size_t bytes);

  Budget budget;
  std::vector<std::unique_ptr<Region>> slots;
  /// Oldest first.
  std::deque<uint64_t> freeSlots;
  std::vector<uint64_t> boundSlots;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_MEMORY_H
