//===- History.h - Finding races and unwritten reads ------------*- C++ -*-===//
//
// Two accesses conflict unless both are reads or both are atomic. They race if
// neither happens before the other. A location's history holds the accesses
// since its last plain write, so every race is found in whatever order the
// threads ran.
//
// Where blocks cannot synchronize, one word is enough for that. Elsewhere the
// word is a link to a list.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_SIM_HISTORY_H
#define NORM_LIB_RUNTIME_SIM_HISTORY_H

#include "Order.h"

#include <cstdint>
#include <vector>

namespace mlir::norm::sim {

enum class AccessKind : uint8_t { Read, Write, AtomicRead, AtomicWrite };

constexpr bool isWrite(AccessKind kind) {
  return kind == AccessKind::Write || kind == AccessKind::AtomicWrite;
}
constexpr bool isAtomic(AccessKind kind) {
  return kind == AccessKind::AtomicRead || kind == AccessKind::AtomicWrite;
}

/// One access, or like accesses by several threads in one phase of a block, or
/// a link into a Ledger.
class History {
public:
  History(AccessKind kind, uint64_t time, uint64_t thread)
      : bits(time << kTimeShift | thread << kThreadShift |
             static_cast<uint64_t>(kind)) {}

  static History getUnwritten() { return History(0); }
  static History getWrittenByHost() {
    return {AccessKind::Write, kHostTime, 0};
  }
  static History getLink(uint64_t node) {
    return History(node << kSecondShift | kIsLink);
  }

  bool isWritten() const { return bits != 0; }
  bool isLink() const { return bits & kIsLink; }
  uint64_t getNode() const { return bits >> kSecondShift; }

  AccessKind getKind() const { return AccessKind(bits & kKindMask); }
  uint64_t getTime() const { return bits >> kTimeShift; }
  uint32_t getThread() const { return bits >> kThreadShift & kThreadMask; }
  bool hasSecondThread() const { return bits & kHasSecond; }
  /// Whether this read also stands for a write by its block in an earlier
  /// phase.
  bool hidesWrite() const { return bits & kHidesWrite; }

  /// A thread that `thread` races with, given that it is one of its own block.
  uint32_t getRival(uint32_t thread) const {
    return thread != getThread() ? getThread()
                                 : bits >> kSecondShift & kThreadMask;
  }

  /// Adds a like access.
  History join(uint64_t time, uint64_t thread) const {
    uint64_t joined = bits;
    if (thread != getThread() && !hasSecondThread())
      joined |= kHasSecond | thread << kSecondShift;
    if (time > getTime())
      joined += (time - getTime()) << kTimeShift;
    return History(joined);
  }
  /// This read in the place of `earlier`.
  History replace(History earlier) const {
    bool hides = isWrite(earlier.getKind()) || earlier.hidesWrite();
    return History(bits | (hides ? kHidesWrite : 0));
  }

  bool operator==(const History &) const = default;

private:
  static constexpr uint64_t kKindMask = 3;
  static constexpr uint64_t kHidesWrite = 4;
  static constexpr uint64_t kHasSecond = 8;
  static constexpr uint64_t kIsLink = 16;
  static constexpr int kThreadBits = 10;
  static constexpr uint64_t kThreadMask = (1 << kThreadBits) - 1;
  static constexpr int kSecondShift = 5;
  static constexpr int kThreadShift = kSecondShift + kThreadBits;
  static constexpr int kTimeShift = kThreadShift + kThreadBits;

  explicit History(uint64_t bits) : bits(bits) {}

  uint64_t bits;
};

/// Checks and records the accesses to one kind of memory.
class Ledger {
public:
  explicit Ledger(const Clock &clock) : clock(clock) {}

  /// Forgets the lists. What was written before `newBirth` is gone.
  void reset(uint64_t newBirth, bool blocksSynchronize) {
    firstNode += nodes.size();
    nodes.clear();
    birth = newBirth;
    keepsLists = blocksSynchronize;
  }

  /// Records an access, unless it races or reads what nothing wrote.
  [[gnu::always_inline]] bool tryRecord(History &history, AccessKind kind,
                                        const ThreadOrder &self) {
    History latest = getLatest(history);
    if (latest.getTime() >= std::max(birth, clock.getLaunchTime()))
      return tryAppend(history, kind, self);
    if (!isWrite(kind) && latest.getTime() < birth) {
      obstacle = History::getUnwritten();
      return false;
    }
    history = {kind, self.now, self.thread};
    return true;
  }

  /// What the last access that was refused races with, or an unwritten history.
  History getObstacle() const { return obstacle; }

private:
  struct Node {
    History access;
    /// The rest of the list, and the rest from its first write on.
    History earlier, earlierWrite;
  };

  const Node &getNode(History link) const {
    return nodes[link.getNode() - firstNode];
  }
  History getLatest(History history) const {
    if (!history.isLink())
      return history;
    return history.getNode() < firstNode ? History::getWrittenByHost()
                                         : getNode(history).access;
  }

  bool tryAppend(History &history, AccessKind kind, const ThreadOrder &self);
  bool races(History earlier, AccessKind kind, const ThreadOrder &self) const;
  History link(const Node &node);

  const Clock &clock;
  uint64_t birth = kHostTime;
  bool keepsLists = false;
  /// Nodes never change, because histories are copied when a granule splits.
  std::vector<Node> nodes;
  uint64_t firstNode = 0;
  History obstacle = History::getUnwritten();
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_HISTORY_H
