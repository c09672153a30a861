//===- Grid.cpp - Scheduling a launch's threads ---------------------------===//

#include "Grid.h"

#include "Message.h"
#include "norm/Runtime/Error.h"

#include <algorithm>
#include <bit>

using namespace mlir::norm;
using namespace mlir::norm::sim;

namespace {
/// A random permutation of the numbers below a power of two. It needs no table,
/// since a grid may have billions of blocks.
class Permutation {
public:
  Permutation(uint64_t size, std::mt19937_64 &random)
      : mask(size - 1), shift(std::countr_zero(size) / 2 + 1) {
    for (uint64_t &key : keys)
      key = random();
  }

  uint64_t operator()(uint64_t index) const {
    // Each step can be undone, so no two numbers meet.
    for (uint64_t key : keys) {
      index = (index * (key | 1) + (key >> 32)) & mask;
      index ^= index >> shift;
    }
    return index;
  }

private:
  uint64_t mask;
  int shift;
  std::array<uint64_t, 3> keys;
};
} // namespace

Grid::Grid(Machine &machine, const Kernel &kernel, uint32_t blocks,
           uint32_t threadsPerBlock, void **parameters)
    : machine(machine), kernel(kernel), blocks(blocks), parameters(parameters),
      log(machine.memory.getBudget()) {
  for (uint32_t i = 0; i < threadsPerBlock; ++i)
    threads.push_back({{i, threadsPerBlock, 0, blocks}, this, {}, {}});
  for (std::span<Thread> rest = threads; !rest.empty();
       rest = rest.subspan(warps.back().size()))
    warps.push_back(rest.first(std::min<size_t>(rest.size(), kWarpSize)));
}

NormStatus Grid::run() {
  globalEpochs.birth = History::kHostTime;
  globalEpochs.launch = machine.clock + 1;
  for (Thread &thread : threads)
    thread.fiber.start(machine.stacks.getTop(thread.thread), runThread,
                       &thread);

  uint64_t size = std::bit_ceil(blocks);
  Permutation order(size, machine.random);
  for (uint64_t i = 0; i < size; ++i)
    if (uint64_t block = order(i); block < blocks && !runBlock(block))
      return NORM_FAILURE;
  return NORM_SUCCESS;
}

void Grid::beginPhase() {
  globalEpochs.phase = sharedEpochs.phase = ++machine.clock;
}

bool Grid::runBlock(uint32_t block) {
  beginPhase();
  uint64_t now = machine.clock;
  globalEpochs.block = now;
  sharedEpochs = {now, now, now, now};
  blockStarts.push_back({now, block});
  for (Thread &thread : threads)
    thread.block = block;

  for (;; beginPhase()) {
    std::shuffle(warps.begin(), warps.end(), machine.random);
    for (std::span<Thread> warp : warps)
      if (!runWarp(warp))
        return false;
    auto waiting = std::ranges::find_if(threads, [](const Thread &thread) {
      return thread.stop.kind == Stop::Kind::Barrier;
    });
    if (waiting == threads.end())
      return true;
    if (!checkArrival(*waiting, threads))
      return false;
  }
}

bool Grid::runWarp(std::span<Thread> warp) {
  size_t flip = machine.random() % kWarpSize;
  for (;; ++round) {
    for (size_t i = 0; i < kWarpSize; ++i)
      if (size_t lane = i ^ flip; lane < warp.size())
        queue[queued++] = &warp[lane];
    scheduler.switchTo(takeNextFiber());
    if (hasFailed)
      return false;
    log.flush(counts);

    auto waiting = std::ranges::find_if(warp, [](const Thread &thread) {
      return thread.stop.kind == Stop::Kind::Shuffle;
    });
    if (waiting == warp.end())
      return true;
    if (warp.size() < kWarpSize)
      return fail(*waiting,
                  concat("waits at a shuffle for ", kWarpSize,
                         " lanes, but its warp has only ", warp.size()));
    if (!checkArrival(*waiting, warp))
      return false;
  }
}

bool Grid::checkArrival(const Thread &waiting, std::span<const Thread> group) {
  auto missing = std::ranges::find_if(
      group, [&](const Thread &thread) { return thread.stop != waiting.stop; });
  if (missing == group.end())
    return true;
  auto getName = [](Stop stop) {
    return stop.kind == Stop::Kind::Barrier ? "barrier" : "shuffle";
  };
  std::string reason = "it has exited";
  if (missing->stop.kind != Stop::Kind::Exit)
    reason = concat("it waits at ",
                    missing->stop.kind == waiting.stop.kind ? "another " : "a ",
                    getName(missing->stop));
  return fail(waiting,
              concat("waits at a ", getName(waiting.stop), " that thread ",
                     missing->thread, " never reaches: ", reason));
}

bool Grid::fail(const Thread &thread, const std::string &cause) {
  runtime::fail(concat("kernel '", kernel.name, "', block ", thread.block,
                       ", thread ", thread.thread, ": ", cause));
  hasFailed = true;
  return false;
}

void Grid::runThread(void *thread) {
  Thread &self = *static_cast<Thread *>(thread);
  // A fiber plays the same thread in every block.
  for (;;) {
    self.grid->kernel.entry(&self, self.grid->parameters);
    self.grid->wait(self, {Stop::Kind::Exit, 0});
  }
}

Fiber &Grid::takeNextFiber() {
  if (queued == 0)
    return scheduler;
  log.beginLane();
  return queue[--queued]->fiber;
}

void Grid::wait(Thread &self, Stop stop) {
  self.stop = stop;
  self.fiber.switchTo(takeNextFiber());
}

uint32_t Grid::exchange(Thread &self, uint32_t site, uint32_t value,
                        uint32_t source) {
  std::array<uint32_t, kWarpSize> &values = offers[round % 2];
  values[self.thread % kWarpSize] = value;
  wait(self, {Stop::Kind::Shuffle, site});
  return values[source];
}
