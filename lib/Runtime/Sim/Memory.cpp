//===- Memory.cpp - The simulated address space ---------------------------===//

#include "Memory.h"

#include "Message.h"
#include "Runtime/Error.h"

#include <bit>
#include <cstring>
#include <utility>

using namespace mlir::norm;
using namespace mlir::norm::sim;

static constexpr uint64_t kAllocationAlignment = 256;
/// Freed slots stay empty for this long, so that stale pointers are caught.
static constexpr size_t kQuarantinedSlots = 1024;
/// A NaN in every float type.
static constexpr std::byte kPoison{0xff};

std::unique_ptr<Region> Memory::createRegion(uint64_t address, uint64_t bytes,
                                             void *contents) {
  Budget::Array<std::byte> storage;
  if (!contents) {
    if (getSlot(address + bytes) == getSlot(address))
      storage = budget.allocate<std::byte>(bytes);
    if (!storage)
      return nullptr;
    contents = storage.get();
  }
  return std::make_unique<Region>(
      Region{address, bytes, static_cast<std::byte *>(contents),
             Role::Unreachable, Shadow(bytes, budget), std::move(storage), ""});
}

NormStatus Memory::allocate(size_t bytes, void **memory) {
  bool reuse = freeSlots.size() > kQuarantinedSlots;
  uint64_t slot = reuse ? freeSlots.front() : slots.size();
  uint64_t address = getSlotAddress(slot, kAllocationAlignment);
  std::unique_ptr<Region> region = createRegion(address, bytes);
  if (!region)
    return runtime::fail(concat("cannot allocate ", bytes,
                                " bytes: ", budget.describeShortage()));
  if (reuse)
    freeSlots.pop_front();
  else
    slots.emplace_back();
  slots[slot] = std::move(region);
  *memory = std::bit_cast<void *>(address);
  return NORM_SUCCESS;
}

void Memory::deallocate(void *memory) {
  auto address = std::bit_cast<uint64_t>(memory);
  Region *region = find(address);
  if (!region || region->address != address)
    return;
  slots[getSlot(address)].reset();
  freeSlots.push_back(getSlot(address));
}

Region *Memory::findForCopy(const char *direction, const void *begin,
                            size_t bytes) {
  auto address = std::bit_cast<uint64_t>(begin);
  Region *region = find(address);
  if (region && region->contains(address, bytes))
    return region;
  std::string place =
      region
          ? concat("offset ", static_cast<int64_t>(address - region->address),
                   " of an allocation of ", region->size, " bytes")
          : concat(begin, ", which is in no allocation of this simulator");
  runtime::fail(
      concat("cannot copy ", bytes, " bytes ", direction, " ", place));
  return nullptr;
}

NormStatus Memory::write(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return NORM_SUCCESS;
  Region *region = findForCopy("to", to, bytes);
  if (!region)
    return NORM_FAILURE;
  uint64_t offset = std::bit_cast<uint64_t>(to) - region->address;
  std::memcpy(region->contents + offset, from, bytes);
  if (!region->shadow.markWritten(offset, offset + bytes))
    return runtime::fail(concat("cannot record a copy of ", bytes,
                                " bytes: ", budget.describeShortage()));
  return NORM_SUCCESS;
}

NormStatus Memory::zero(void *memory, size_t bytes) {
  if (bytes != 0 && !findForCopy("to", memory, bytes))
    return NORM_FAILURE;
  return write(memory, std::vector<std::byte>(bytes).data(), bytes);
}

NormStatus Memory::read(void *to, const void *from, size_t bytes) {
  if (bytes == 0)
    return NORM_SUCCESS;
  Region *region = findForCopy("from", from, bytes);
  if (!region)
    return NORM_FAILURE;
  uint64_t offset = std::bit_cast<uint64_t>(from) - region->address;
  std::memcpy(to, region->contents + offset, bytes);
  region->shadow.poisonUnwritten(offset, offset + bytes,
                                 static_cast<std::byte *>(to), kPoison);
  return NORM_SUCCESS;
}

void Memory::bindParameter(size_t index, uint64_t address, Role role) {
  Region *region = find(address);
  if (!region)
    return;
  if (region->role == Role::Unreachable) {
    region->name = concat("the allocation of parameter ", index);
    boundSlots.push_back(getSlot(address));
  }
  if (region->role != Role::Data)
    region->role = role;
}

std::unique_ptr<Region> Memory::createVariable(uint64_t slot,
                                               const Variable &variable,
                                               uint64_t bytes) {
  std::unique_ptr<Region> region = createRegion(
      getSlotAddress(slot, variable.alignment), bytes, variable.contents);
  bool isConstant = variable.kind == VariableKind::Constant;
  if (!region || (isConstant && !region->shadow.markWritten(0, bytes)))
    return nullptr;
  region->role = isConstant ? Role::Constant
                 : variable.kind == VariableKind::StaticShared
                     ? Role::StaticShared
                     : Role::DynamicShared;
  region->name =
      concat(isConstant ? "constant '" : "shared memory '", variable.name, "'");
  return region;
}

bool Memory::bindConstant(uint64_t slot, const Variable &variable) {
  slots[slot] = createVariable(slot, variable, variable.bytes);
  boundSlots.push_back(slot);
  return slots[slot] != nullptr;
}

void Memory::unbindAll() {
  for (uint64_t slot : boundSlots) {
    if (slot < kVariableSlots)
      slots[slot].reset();
    else
      slots[slot]->role = Role::Unreachable;
  }
  boundSlots.clear();
}
