//===- History.cpp - Finding races ----------------------------------------===//

#include "History.h"

using namespace mlir::norm::sim;

bool Ledger::races(History earlier, AccessKind kind,
                   const ThreadOrder &self) const {
  uint64_t time = earlier.getTime();
  uint32_t owner = clock.getOwner(time);
  bool isOwnBlock = owner == self.block->index;
  bool wrote =
      isWrite(earlier.getKind()) || (earlier.hidesWrite() && !isOwnBlock);
  if (!(wrote || isWrite(kind)) ||
      (isAtomic(kind) && isAtomic(earlier.getKind())))
    return false;
  uint32_t thread =
      earlier.hasSecondThread() ? Knowledge::kAllThreads : earlier.getThread();
  if (isOwnBlock && (time < self.block->phase || thread == self.thread))
    return false;
  return !self.knows(owner, thread, time);
}

History Ledger::link(const Node &node) {
  nodes.push_back(node);
  return History::getLink(firstNode + nodes.size() - 1);
}

bool Ledger::tryAppend(History &history, AccessKind kind,
                       const ThreadOrder &self) {
  auto open = [&](History list) {
    return list.isLink()
               ? getNode(list)
               : Node{list, History::getUnwritten(), History::getUnwritten()};
  };
  for (History rest = history; rest.isWritten();) {
    Node node = open(rest);
    if (races(node.access, kind, self)) {
      obstacle = node.access;
      return false;
    }
    rest = isWrite(kind) ? node.earlier : node.earlierWrite;
  }

  History own(kind, self.now, self.thread);
  if (kind == AccessKind::Write) {
    history = own;
    return true;
  }
  Node head = open(history);
  History latest = head.access;
  bool isOwnBlock = clock.getOwner(latest.getTime()) == self.block->index;
  bool isOwnPhase = isOwnBlock && latest.getTime() >= self.block->phase;
  if (isOwnPhase && latest.getKind() == kind) {
    head.access = latest.join(self.now, self.thread);
    if (head.access != latest)
      history = history.isLink() ? link(head) : head.access;
  } else if (keepsLists) {
    history = link({own, history,
                    isWrite(latest.getKind()) ? history : head.earlierWrite});
  } else if (isOwnBlock && !isOwnPhase) {
    history = own.replace(latest);
  }
  // Otherwise whatever would race with this read also races with what is on
  // record: this thread's write, or another block's read.
  return true;
}
