//===- Synchronize.cpp - Barriers, clusters, fences and atomics -----------===//

#include "Grid.h"
#include "Message.h"

using namespace mlir::norm;
using namespace mlir::norm::sim;

uint64_t Grid::tick(Block &block) {
  uint64_t now = machine.clock.tick(block.index);
  for (Thread &thread : block.threads)
    thread.order.now = now;
  return now;
}

void Grid::passBarrier(Block &block) {
  block.phase = tick(block);
  if (!kernel.hasAtomics)
    return;
  for (Thread &thread : block.threads) {
    block.known.add(thread.order.acquired);
    thread.order.acquired.clear();
  }
}

//===----------------------------------------------------------------------===//
// Clusters
//===----------------------------------------------------------------------===//

bool Grid::arriveInCluster(Block &block, bool releases) {
  if (block.arrivals > block.passes)
    return fail(block.threads.front(),
                "arrives at its cluster's barrier again before it has waited");
  clusterReleases.resize(std::max(clusterReleases.size(), block.arrivals + 1));
  Knowledge &released = clusterReleases[block.arrivals++];
  ++progress;
  if (!releases)
    return true;
  block.releaseTime = tick(block);
  released.add(block.index, Knowledge::kAllThreads, block.releaseTime);
  released.add(block.known);
  for (Thread &thread : block.threads)
    released.add(thread.order.acquired);
  return true;
}

bool Grid::tryPassClusterBarrier(Block &block) {
  // As on a GPU, those that have exited hold nobody up.
  if (std::ranges::any_of(block.cluster, [&](const Block &peer) {
        return peer.arrivals <= block.passes && !peer.hasExited;
      }))
    return false;
  block.known.add(clusterReleases[block.passes++]);
  block.phase = std::max(block.phase, block.releaseTime);
  return true;
}

void Grid::visit(Thread &self, Block &target) {
  if (&target == self.home)
    return;
  if (self.home->passes == 0 || target.hasExited)
    abort(self, [&] {
      return concat("reaches into the shared memory of block ", target.index,
                    self.home->passes == 0
                        ? ", which may not have started: no barrier of their "
                          "cluster came first"
                        : ", which has exited");
    });
  uint64_t &latest = target.visits[self.clusterRank];
  latest = std::max(latest, self.order.now);
}

bool Grid::exit(Block &block) {
  block.hasExited = true;
  ++progress;
  for (size_t rank = 0; rank < block.cluster.size(); ++rank) {
    uint32_t visitor = block.cluster[rank].index;
    if (block.visits[rank] &&
        !block.known.covers(visitor, Knowledge::kAllThreads,
                            block.visits[rank]))
      return fail(block.threads.front(),
                  concat("exits while block ", visitor,
                         " may still use its shared memory: no barrier of "
                         "their cluster separates them"));
  }
  return true;
}

//===----------------------------------------------------------------------===//
// Fences and atomics
//===----------------------------------------------------------------------===//

static bool acquires(Ordering ordering) {
  return ordering == Ordering::Acquire || ordering == Ordering::Both;
}

static bool releases(Ordering ordering) {
  return ordering == Ordering::Release || ordering == Ordering::Both;
}

Knowledge Grid::release(Thread &self) {
  const Block &block = *self.home;
  self.order.now = machine.clock.tick(block.index);
  Knowledge released = block.known;
  released.add(self.order.acquired);
  released.add(block.index, Knowledge::kAllThreads, block.phase);
  released.add(block.index, self.thread, self.order.now);
  return released;
}

void Grid::fence(Thread &self, Ordering ordering) {
  if (acquires(ordering))
    self.order.acquired.add(self.order.observed);
  if (releases(ordering))
    self.order.fenced = release(self);
}

void *Grid::accessAtomically(Thread &self, uint64_t address, uint64_t bytes,
                             AtomicKind kind, Ordering ordering) {
  if (kind == AtomicKind::Load) {
    if (self.polled == address)
      wait(self, {Stop::Kind::Poll, 0});
    self.polled = address;
  }
  Region *region = nullptr;
  if (kind != AtomicKind::Store)
    region = &check<AccessKind::AtomicRead>(self, address, bytes, bytes);
  if (kind != AtomicKind::Load)
    region = &check<AccessKind::AtomicWrite>(self, address, bytes, bytes);
  if (region->isShared())
    abort(self, [] {
      return "makes an atomic access to shared memory, which the simulator "
             "does not model";
    });
  ++counts.barrierPolls;

  // An update passes on what the writes before it released. A store does not.
  Knowledge &released = atomicReleases[address];
  if (kind == AtomicKind::Store)
    released.clear();
  else
    (acquires(ordering) ? self.order.acquired : self.order.observed)
        .add(released);
  if (kind != AtomicKind::Load) {
    released.add(releases(ordering) ? release(self) : self.order.fenced);
    ++progress;
  }
  return region->contents + (address - region->address);
}
