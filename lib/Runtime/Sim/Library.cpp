//===- Library.cpp - What lowered kernels call ----------------------------===//

#include "Grid.h"
#include "Message.h"

#include <algorithm>
#include <bit>
#include <iterator>

using namespace mlir::norm;
using namespace mlir::norm::sim;

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

namespace {
enum class Fault { None, Wild, Unreachable, OutOfBounds, Misaligned, ReadOnly };
} // namespace

static Fault findFault(bool isWrite, const Region *region, uint64_t address,
                       uint64_t bytes, uint64_t alignment) {
  if (!region)
    return Fault::Wild;
  if (region->role == Role::Unreachable)
    return Fault::Unreachable;
  if (!region->contains(address, bytes))
    return Fault::OutOfBounds;
  if (address & (alignment - 1))
    return Fault::Misaligned;
  if (isWrite && region->role == Role::Constant)
    return Fault::ReadOnly;
  return Fault::None;
}

static std::string describeFault(Fault fault, const Region *region,
                                 uint64_t alignment) {
  switch (fault) {
  case Fault::Wild:
    return ", out of bounds: it is in no allocation";
  case Fault::Unreachable:
    return ", out of bounds: no parameter points into it";
  case Fault::OutOfBounds:
    return concat(", out of bounds: it has ", region->size, " bytes");
  case Fault::Misaligned:
    if (region->address & (alignment - 1))
      return concat(", misaligned: the access needs an alignment of ",
                    alignment, ", but the memory has only ",
                    uint64_t{1} << std::countr_zero(region->address));
    return concat(", misaligned: the access needs an alignment of ", alignment);
  case Fault::ReadOnly:
    return ", which is read-only";
  case Fault::None:
    break;
  }
  return "";
}

static std::string describeAccess(bool isWrite, const Region *region,
                                  uint64_t address, uint64_t bytes) {
  std::string action = concat(isWrite ? "writes " : "reads ", bytes,
                              bytes == 1 ? " byte at " : " bytes at ");
  if (!region)
    return concat(action, "address 0x", std::hex, address);
  return concat(action, "offset ",
                static_cast<int64_t>(address - region->address), " of ",
                region->role == Role::Unreachable ? "an allocation"
                                                  : region->name);
}

std::string Grid::describeConflict(const Thread &self, const Region &region,
                                   History history) const {
  const Epochs &epochs = getEpochs(region);
  if (history.getTime() < epochs.birth)
    return ", which nothing has written";
  if (history.getTime() >= epochs.block)
    return concat(", in a race with a ",
                  history.isWrittenInPhase() ? "write" : "read", " by thread ",
                  history.getRival(self.thread), ": no barrier separates them");
  auto next = std::ranges::upper_bound(blockStarts, history.getTime(), {},
                                       &BlockStart::time);
  return concat(", in a race with a ",
                history.isWrittenByBlock() ? "write" : "read", " by block ",
                std::prev(next)->block);
}

template <bool IsWrite>
void *Grid::access(Thread &self, uint64_t address, uint64_t instance,
                   uint64_t bytes, uint64_t alignment) {
  Region *region = machine.memory.find(address);
  if (Fault fault = findFault(IsWrite, region, address, bytes, alignment);
      fault != Fault::None)
    abort(self, [=] {
      return describeAccess(IsWrite, region, address, bytes) +
             describeFault(fault, region, alignment);
    });

  uint64_t offset = address - region->address;
  const Epochs &epochs = getEpochs(*region);
  const History *last = nullptr;
  Shadow::Outcome outcome =
      region->shadow.visit(offset, offset + bytes, [&](History &history) {
        last = &history;
        return IsWrite ? history.tryWrite(self.thread, epochs)
                       : history.tryRead(self.thread, epochs);
      });
  if (outcome == Shadow::Outcome::Rejected)
    abort(self, [=, this, &self] {
      return describeAccess(IsWrite, region, address, bytes) +
             describeConflict(self, *region, *last);
    });

  WarpAccess *access = log.get(instance, bytes, alignment, IsWrite);
  if (outcome == Shadow::Outcome::OutOfMemory || !access)
    abort(self, [this] {
      return "cannot record an access: " +
             machine.memory.getBudget().describeShortage();
    });
  uint32_t lane = self.thread % kWarpSize;
  uint32_t &lanes = region->role == Role::Data     ? access->dataLanes
                    : region->role == Role::Shared ? access->sharedLanes
                                                   : access->parameterLanes;
  lanes |= 1U << lane;
  access->addresses[lane] = address;
  return region->contents + offset;
}

template <bool IsWrite>
static void *accessMemory(Registers *registers, uint64_t address,
                          uint64_t instance, uint64_t bytes,
                          uint64_t alignment) {
  auto &self = static_cast<Thread &>(*registers);
  return self.grid->access<IsWrite>(self, address, instance, bytes, alignment);
}

//===----------------------------------------------------------------------===//
// Control
//===----------------------------------------------------------------------===//

static void barrier(Registers *registers, uint32_t site) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->wait(self, {Stop::Kind::Barrier, site});
}

static uint64_t shuffle(Registers *registers, uint32_t site, ShuffleMode mode,
                        uint32_t members, uint32_t value, uint32_t operand,
                        uint32_t clamp) {
  auto &self = static_cast<Thread &>(*registers);
  if (members != UINT32_MAX)
    self.grid->abort(self, [=] {
      return concat("shuffles with member mask 0x", std::hex, members,
                    ", but the simulator models only whole warps");
    });

  // The clamp operand's second byte marks the bits of a lane's number that name
  // its segment. Its first is the furthest lane of the segment to read from.
  constexpr uint32_t kLaneMask = kWarpSize - 1;
  uint32_t lane = self.thread & kLaneMask;
  uint32_t segmentMask = clamp >> 8 & kLaneMask;
  uint32_t segment = lane & segmentMask;
  uint32_t bound = segment | (clamp & kLaneMask & ~segmentMask);
  operand &= kLaneMask;

  uint32_t source = lane;
  switch (mode) {
  case ShuffleMode::Up:
    source = lane - operand;
    break;
  case ShuffleMode::Down:
    source = lane + operand;
    break;
  case ShuffleMode::Butterfly:
    source = lane ^ operand;
    break;
  case ShuffleMode::Index:
    source = segment | (operand & ~segmentMask);
    break;
  }
  bool isValid =
      mode == ShuffleMode::Up ? lane >= bound + operand : source <= bound;
  return static_cast<uint64_t>(isValid) << 32 |
         self.grid->exchange(self, site, value, isValid ? source : lane);
}

static void trap(Registers *registers, const char *cause) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->abort(self, [=] { return cause; });
}

template <typename Function>
static LibrarySymbol define(const char *name, Function *function) {
  return {name, reinterpret_cast<void *>(function)};
}

std::span<const LibrarySymbol> sim::getLibrarySymbols() {
  static const LibrarySymbol symbols[] = {
      define<AccessFunction>(kLoadSymbol, accessMemory</*IsWrite=*/false>),
      define<AccessFunction>(kStoreSymbol, accessMemory</*IsWrite=*/true>),
      define<BarrierFunction>(kBarrierSymbol, barrier),
      define<ShuffleFunction>(kShuffleSymbol, shuffle),
      define<TrapFunction>(kTrapSymbol, trap)};
  return symbols;
}
