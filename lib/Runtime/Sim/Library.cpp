//===- Library.cpp - What lowered kernels call ----------------------------===//

#include "Grid.h"
#include "Message.h"

#include <algorithm>
#include <bit>
#include <ranges>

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

std::string Grid::describeObstacle(const Thread &self, History obstacle,
                                   uint64_t address, uint64_t bytes) const {
  for (const Thread &thread : self.home->threads)
    for (const PendingCopy &copy : thread.copies)
      if (address < copy.to + copy.bytes && copy.to < address + bytes)
        return concat(", before thread ", thread.thread,
                      " has waited for its asynchronous copy there");
  if (!obstacle.isWritten())
    return ", which nothing has written";
  uint32_t owner = machine.clock.getOwner(obstacle.getTime());
  bool wrote = isWrite(obstacle.getKind()) ||
               (obstacle.hidesWrite() && owner != self.block);
  std::string race = concat(", in a race with ",
                            isAtomic(obstacle.getKind()) ? "an atomic " : "a ",
                            wrote ? "write" : "read");
  if (owner != self.block)
    return concat(race, " by block ", owner);
  return concat(race, " by thread ", obstacle.getRival(self.thread),
                ": no barrier separates them");
}

inline Region *Grid::find(Thread &self, uint64_t &address) {
  uint64_t slot = getSlot(address);
  if (slot >= kFirstAllocationSlot)
    return machine.memory.find(address);
  Block *block = self.home;
  if (slot >= kVariableSlots) [[unlikely]] {
    uint64_t rank = slot / kVariableSlots - 1;
    if (rank >= block->cluster.size())
      return nullptr;
    block = &block->cluster[rank];
    visit(self, *block);
    address -= getPeerOffset(rank);
    slot %= kVariableSlots;
  }
  if (slot < block->variables.size() && block->variables[slot])
    return block->variables[slot].get();
  return machine.memory.find(address);
}

template <AccessKind Kind>
Region &Grid::check(Thread &self, uint64_t &address, uint64_t bytes,
                    uint64_t alignment) {
  Region *region = find(self, address);
  if (Fault fault = findFault(isWrite(Kind), region, address, bytes, alignment);
      fault != Fault::None)
    abort(self, [=] {
      return describeAccess(isWrite(Kind), region, address, bytes) +
             describeFault(fault, region, alignment);
    });

  uint64_t offset = address - region->address;
  Ledger &ledger =
      region->isShared() ? machine.sharedLedger : machine.globalLedger;
  Shadow::Outcome outcome =
      region->shadow.visit(offset, offset + bytes, [&](History &history) {
        return ledger.tryRecord(history, Kind, self.order);
      });
  if (outcome == Shadow::Outcome::Rejected)
    abort(self, [=, this, &self, &ledger] {
      return describeAccess(isWrite(Kind), region, address, bytes) +
             describeObstacle(self, ledger.getObstacle(), address, bytes);
    });
  if (outcome == Shadow::Outcome::OutOfMemory)
    abortForMemory(self);
  return *region;
}

template Region &Grid::check<AccessKind::AtomicRead>(Thread &, uint64_t &,
                                                     uint64_t, uint64_t);
template Region &Grid::check<AccessKind::AtomicWrite>(Thread &, uint64_t &,
                                                      uint64_t, uint64_t);

void Grid::abortForMemory(Thread &self) {
  abort(self, [this] {
    return "cannot record an access: " +
           machine.memory.getBudget().describeShortage();
  });
}

template <AccessKind Kind>
void *Grid::access(Thread &self, uint64_t address, uint64_t instance,
                   uint64_t bytes, uint64_t alignment) {
  uint64_t local = address;
  Region &region = check<Kind>(self, local, bytes, alignment);
  WarpAccess *access = log.get(instance, bytes, alignment, isWrite(Kind));
  if (!access)
    abortForMemory(self);
  uint32_t lane = self.thread % kWarpSize;
  // Another block's memory is reached through the network, not this one's
  // banks.
  if (local == address)
    (region.role == Role::Data ? access->dataLanes
     : region.isShared()       ? access->sharedLanes
                               : access->parameterLanes) |= 1U << lane;
  access->isPanel |= region.role == Role::DynamicShared;
  access->addresses[lane] = address;
  return region.contents + (local - region.address);
}

/// A copy may land at any time until its thread waits for it. So its place
/// counts as unwritten meanwhile, and it reads and writes at both ends of that
/// time.
void Grid::startCopy(Thread &self, uint64_t to, uint64_t from,
                     uint64_t instance, uint64_t bytes) {
  access<AccessKind::Read>(self, from, instance, bytes, bytes);
  access<AccessKind::Write>(self, to, instance + 1, bytes, bytes);
  Region &target = *find(self, to);
  if (!target.isShared() || find(self, from)->isShared())
    abort(self, [] {
      return "copies asynchronously, but not from global to shared memory";
    });
  uint64_t offset = to - target.address;
  target.shadow.visit(offset, offset + bytes, [](History &history) {
    history = History::getUnwritten();
    return true;
  });
  self.copies.push_back({to, from, bytes, self.committedGroups});
}

void Grid::awaitCopies(Thread &self, uint32_t pendingGroups) {
  auto isDone = [&](const PendingCopy &copy) {
    return copy.group + pendingGroups < self.committedGroups;
  };
  for (PendingCopy copy : std::views::take_while(self.copies, isDone)) {
    Region &target = *find(self, copy.to);
    uint64_t offset = copy.to - target.address;
    if (target.shadow.visit(offset, offset + copy.bytes, [](History &history) {
          return !history.isWritten();
        }) != Shadow::Outcome::Accepted)
      abort(self, [&] {
        return describeAccess(true, &target, copy.to, copy.bytes) +
               " asynchronously, in a race with another write";
      });
    check<AccessKind::Write>(self, copy.to, copy.bytes, copy.bytes);
    Region &source =
        check<AccessKind::Read>(self, copy.from, copy.bytes, copy.bytes);
    std::copy_n(source.contents + (copy.from - source.address), copy.bytes,
                target.contents + offset);
  }
  std::erase_if(self.copies, isDone);
}

/// A GPU would ignore a wrong address, and so hide the mistake.
void Grid::prefetch(Thread &self, uint64_t address) {
  Region *region = find(self, address);
  if (Fault fault = findFault(false, region, address, 1, 1);
      fault != Fault::None)
    abort(self, [=] {
      return "prefetches, which " + describeAccess(false, region, address, 1) +
             describeFault(fault, region, 1);
    });
}

template <AccessKind Kind>
static void *accessMemory(Registers *registers, uint64_t address,
                          uint64_t instance, uint64_t bytes,
                          uint64_t alignment) {
  auto &self = static_cast<Thread &>(*registers);
  return self.grid->access<Kind>(self, address, instance, bytes, alignment);
}

static void *accessAtomically(Registers *registers, uint64_t address,
                              uint64_t bytes, AtomicKind kind,
                              Ordering ordering) {
  auto &self = static_cast<Thread &>(*registers);
  return self.grid->accessAtomically(self, address, bytes, kind, ordering);
}

static void fence(Registers *registers, Ordering ordering) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->fence(self, ordering);
}

static void startCopy(Registers *registers, uint64_t to, uint64_t from,
                      uint64_t instance, uint64_t bytes) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->startCopy(self, to, from, instance, bytes);
}

static void commitCopies(Registers *registers) {
  ++static_cast<Thread &>(*registers).committedGroups;
}

static void awaitCopies(Registers *registers, uint32_t pendingGroups) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->awaitCopies(self, pendingGroups);
}

static void prefetch(Registers *registers, uint64_t address) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->prefetch(self, address);
}

static uint64_t mapToPeer(Registers *registers, uint64_t address,
                          uint32_t rank) {
  auto &self = static_cast<Thread &>(*registers);
  uint64_t slot = getSlot(address);
  const auto &variables = self.home->variables;
  if (slot >= variables.size() || !variables[slot])
    self.grid->abort(self, [=] {
      return concat("maps address 0x", std::hex, address,
                    " to another block, but it is not in its shared memory");
    });
  if (rank >= self.clusterBlocks)
    self.grid->abort(self, [=, &self] {
      return concat("maps an address to rank ", rank, ", but its cluster has ",
                    self.clusterBlocks, " block(s)");
    });
  return address + getPeerOffset(rank);
}

//===----------------------------------------------------------------------===//
// Control
//===----------------------------------------------------------------------===//

template <Stop::Kind Kind>
static void meet(Registers *registers, uint32_t site) {
  auto &self = static_cast<Thread &>(*registers);
  self.grid->wait(self, {Kind, site});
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
      define<AccessFunction>(kLoadSymbol, accessMemory<AccessKind::Read>),
      define<AccessFunction>(kStoreSymbol, accessMemory<AccessKind::Write>),
      define<AtomicFunction>(kAtomicSymbol, accessAtomically),
      define<CopyFunction>(kCopySymbol, startCopy),
      define<CommitFunction>(kCommitSymbol, commitCopies),
      define<AwaitFunction>(kAwaitSymbol, awaitCopies),
      define<PrefetchFunction>(kPrefetchSymbol, prefetch),
      define<FenceFunction>(kFenceSymbol, fence),
      define<MapFunction>(kMapSymbol, mapToPeer),
      define<BarrierFunction>(kBarrierSymbol, meet<Stop::Kind::Barrier>),
      define<BarrierFunction>(kClusterArriveSymbol,
                              meet<Stop::Kind::ClusterArrive>),
      define<BarrierFunction>(kRelaxedClusterArriveSymbol,
                              meet<Stop::Kind::RelaxedClusterArrive>),
      define<BarrierFunction>(kClusterWaitSymbol,
                              meet<Stop::Kind::ClusterWait>),
      define<ShuffleFunction>(kShuffleSymbol, shuffle),
      define<TrapFunction>(kTrapSymbol, trap)};
  return symbols;
}
