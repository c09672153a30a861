//===- Grid.cpp - Scheduling a launch's threads ---------------------------===//

#include "Grid.h"

#include "Message.h"
#include "Runtime/Error.h"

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

Grid::Grid(Machine &machine, const Kernel &kernel, const NormGrid &shape,
           void **parameters)
    : machine(machine), kernel(kernel), shape(shape), parameters(parameters),
      wave(getWaveBlocks(shape)), log(machine.memory.getBudget()) {
  for (size_t place = 0; place < wave.size(); ++place) {
    Block &block = wave[place];
    size_t rank = place % shape.clusterBlocks;
    block.cluster = std::span(wave).subspan(place - rank, shape.clusterBlocks);
    block.threads.resize(shape.threads);
    for (uint32_t i = 0; i < shape.threads; ++i) {
      Thread &thread = block.threads[i];
      thread.thread = thread.order.thread = i;
      thread.threads = shape.threads;
      thread.blocks = shape.blocks;
      thread.clusterRank = rank;
      thread.clusterBlocks = shape.clusterBlocks;
      thread.grid = this;
      thread.order.block = thread.home = &block;
      thread.fiber.start(machine.stacks.getTop(place * shape.threads + i),
                         runThread, &thread);
    }
    for (std::span<Thread> rest = block.threads; !rest.empty();
         rest = rest.subspan(block.warps.back().lanes.size()))
      block.warps.push_back(
          {rest.first(std::min<size_t>(rest.size(), kWarpSize))});
  }
}

bool Grid::allocateSharedMemory() {
  for (Block &block : wave) {
    block.variables.resize(kernel.variableCount);
    for (int64_t slot = 0; slot < kernel.variableCount; ++slot) {
      const Variable &variable = kernel.variables[slot];
      if (variable.kind == VariableKind::Constant)
        continue;
      block.variables[slot] = machine.memory.createVariable(
          slot, variable,
          variable.kind == VariableKind::DynamicShared
              ? shape.dynamicSharedBytes
              : variable.bytes);
      if (!block.variables[slot])
        return false;
    }
  }
  return true;
}

NormStatus Grid::run() {
  machine.clock.beginLaunch();
  machine.globalLedger.reset(kHostTime,
                             kernel.hasAtomics || shape.clusterBlocks > 1);
  uint64_t waves = shape.blocks / wave.size(), size = std::bit_ceil(waves);
  Permutation order(size, machine.random);
  for (uint64_t i = 0; i < size; ++i)
    if (uint64_t next = order(i); next < waves && !runWave(next * wave.size()))
      return NORM_FAILURE;
  return NORM_SUCCESS;
}

static void resume(std::span<Thread> threads) {
  for (Thread &thread : threads)
    thread.stop = {};
}

static const Thread *findStop(std::span<const Thread> threads,
                              Stop::Kind kind) {
  auto found = std::ranges::find_if(
      threads, [&](const Thread &thread) { return thread.stop.kind == kind; });
  return found == threads.end() ? nullptr : &*found;
}

void Grid::begin(Block &block, uint32_t index) {
  block.index = index;
  block.phase = tick(block);
  block.known.clear();
  block.hasExited = false;
  block.arrivals = block.passes = 0;
  block.visits = {};
  for (Thread &thread : block.threads) {
    thread.block = index;
    thread.stop = {};
    thread.polled = 0;
    thread.copies.clear();
    thread.order.acquired.clear();
    thread.order.observed.clear();
    thread.order.fenced.clear();
  }
}

bool Grid::runWave(uint32_t firstBlock) {
  // A few turns without progress may be a poll that ends by itself.
  constexpr int kMaxIdleTurns = 100;
  machine.sharedLedger.reset(machine.clock.getNextTime(),
                             shape.clusterBlocks > 1);
  clusterReleases.clear();
  std::vector<Block *> running;
  for (Block &block : wave) {
    begin(block, firstBlock + running.size());
    running.push_back(&block);
  }
  for (int idle = 0; !running.empty();) {
    if (idle == kMaxIdleTurns)
      return failStuck();
    uint64_t before = progress;
    std::shuffle(running.begin(), running.end(), machine.random);
    for (Block *block : running)
      if (!advance(*block))
        return false;
    std::erase_if(running, [](Block *block) { return block->hasExited; });
    idle = progress == before ? idle + 1 : 0;
  }
  return true;
}

bool Grid::failStuck() {
  // Clusters only wait for good if one of their blocks polls.
  const Thread *polling = nullptr;
  for (size_t place = 0; !polling; ++place)
    polling = findStop(wave[place].threads, Stop::Kind::Poll);
  return fail(*polling,
              concat("polls a word that no running thread will write",
                     std::ssize(wave) < shape.blocks
                         ? ": only a cooperative launch runs all blocks at once"
                         : ""));
}

bool Grid::advance(Block &block) {
  std::vector<Warp *> warps;
  warps.reserve(block.warps.size());
  for (Warp &warp : block.warps)
    warps.push_back(&warp);
  for (;; resume(block.threads)) {
    std::shuffle(warps.begin(), warps.end(), machine.random);
    for (Warp *warp : warps)
      if (!runWarp(*warp))
        return false;
    if (kernel.hasAtomics && findStop(block.threads, Stop::Kind::Poll))
      return true;
    auto waiting = std::ranges::find_if(block.threads, [](const Thread &each) {
      return each.stop.kind != Stop::Kind::Exit;
    });
    if (waiting == block.threads.end())
      return exit(block);
    if (!checkArrival(*waiting, block.threads))
      return false;

    Stop::Kind kind = waiting->stop.kind;
    if (kind == Stop::Kind::Barrier) {
      passBarrier(block);
    } else if (kind != Stop::Kind::ClusterWait) {
      if (!arriveInCluster(block, kind == Stop::Kind::ClusterArrive))
        return false;
    } else if (block.arrivals == block.passes) {
      return fail(*waiting,
                  "waits at its cluster's barrier before it has arrived");
    } else if (!tryPassClusterBarrier(block)) {
      return true;
    }
  }
}

bool Grid::runWarp(Warp &warp) {
  std::span<Thread> lanes = warp.lanes;
  size_t flip = machine.random() % kWarpSize;
  for (;; resume(lanes), ++warp.shuffles) {
    for (size_t i = 0; i < kWarpSize; ++i)
      if (size_t lane = i ^ flip;
          lane < lanes.size() && lanes[lane].stop.kind <= Stop::Kind::Poll)
        queue[queued++] = &lanes[lane];
    if (queued == 0)
      return true;
    scheduler.switchTo(takeNextFiber());
    if (hasFailed)
      return false;
    log.flush(counts);

    const Thread *waiting = findStop(lanes, Stop::Kind::Shuffle);
    if (!waiting || (kernel.hasAtomics && findStop(lanes, Stop::Kind::Poll)))
      return true;
    if (lanes.size() < kWarpSize)
      return fail(*waiting,
                  concat("waits at a shuffle for ", kWarpSize,
                         " lanes, but its warp has only ", lanes.size()));
    if (!checkArrival(*waiting, lanes))
      return false;
  }
}

bool Grid::checkArrival(const Thread &waiting, std::span<const Thread> group) {
  auto missing = std::ranges::find_if(
      group, [&](const Thread &thread) { return thread.stop != waiting.stop; });
  if (missing == group.end())
    return true;
  auto getName = [](Stop stop) -> std::string_view {
    if (stop.kind == Stop::Kind::Shuffle)
      return "shuffle";
    return stop.kind == Stop::Kind::Barrier ? "barrier" : "cluster's barrier";
  };
  std::string reason = "it has exited";
  if (missing->stop.kind != Stop::Kind::Exit)
    reason = concat("it waits at ",
                    getName(missing->stop) == getName(waiting.stop) ? "another "
                                                                    : "a ",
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
  // A fiber plays the same thread in every wave.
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
  Warp &warp = self.home->warps[self.thread / kWarpSize];
  std::array<uint32_t, kWarpSize> &values = warp.offers[warp.shuffles % 2];
  values[self.thread % kWarpSize] = value;
  wait(self, {Stop::Kind::Shuffle, site});
  return values[source];
}
