//===- BlockMerge.cpp - The scopes cluster and grid -----------------------===//

#include "Codegen/GPU/BlockMerge.h"

#include "Codegen/GPU/Barriers.h"
#include "Support/Chips.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::norm::codegen {

using kernel::Receivers;

namespace {
/// The blocks' results are merged into `table`, where each lane looks up its
/// own.
struct BlockMerge {
  /// Gives a block's result for a statistic, if that `exists`.
  using Source = function_ref<Partial(
      const Index &statistic, const Index &block, const Predicate &exists)>;
  using Sink = function_ref<void(const Index &statistic, const Partial &)>;

  Partial mergeInCluster();
  Partial mergeInGrid(Predicate &received);
  void mergeBlocks(Source source, Sink sink);
  void mergeIntoTable(Source source);
  Partial readTable();

  KernelBuilder &b;
  kernel::JoinOp join;
  Partial own;
  ThreadMerge grid;
  int64_t threads;

  Index thread = {b, gpu::ThreadIdOp::create(b, gpu::Dimension::x)};
  Index rank = {b, join.getRank()}, size = {b, join.getSize()},
        statistics = {b, join.getStatistics()};
  int64_t most = static_cast<int64_t>(join.getMost());
  /// The most statistics that there can be.
  int64_t width = grid.getStatistics();
  Reduction reduction = own.getReduction();
  PartialBuffer table = allocateTable(b, reduction, width);
};
} // namespace

/// Each block sends its results to all. If they fetched them instead, it would
/// take a second fence and barrier to keep it alive meanwhile.
Partial BlockMerge::mergeInCluster() {
  {
    // A block's shared memory only exists once it has started. By the time that
    // the others wait to learn that, it has long been so.
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(join);
    arriveInCluster(b, /*releases=*/false);
  }
  PartialBuffer outbox = allocateTable(b, reduction, width);
  PartialBuffer inbox = allocateTable(b, reduction, most * width);
  enter(b, outbox, 0, grid, thread, statistics, own);
  gpu::BarrierOp::create(b);
  waitForCluster(b);
  buildFor(b, thread, size * statistics, threads, [&](Index slot) {
    Index statistic = slot % statistics, peer = slot / statistics;
    for (auto [from, to] : llvm::zip(outbox.arrays, inbox.arrays))
      storeToPeer(b, load(b, from, {statistic}), to, rank * width + statistic,
                  peer);
  });
  arriveInCluster(b, /*releases=*/true);
  waitForCluster(b);
  mergeIntoTable(
      [&](const Index &statistic, const Index &block, const Predicate &) {
        return inbox.load(b, {block * width + statistic});
      });
  return readTable();
}

Partial BlockMerge::mergeInGrid(Predicate &received) {
  Index place(b, join.getPlace());
  PartialBuffer slots{reduction.kind, join.getMailbox().drop_front()};
  auto getSlot = [&](const Index &block) {
    return (place * (size + 1) + block) * width;
  };
  auto fetch = [&](const Index &statistic, const Index &block,
                   const Predicate &exists) {
    return slots.load(b, {getSlot(block) + statistic, {.valid = exists}});
  };
  enter(b, slots, getSlot(rank), grid, thread, statistics, own);
  ArrivalCounter counter(b, join.getMailbox().front(), place, thread);
  if (join.getReceivers() == Receivers::All) {
    counter.arrive();
    counter.waitFor(size);
    mergeIntoTable(fetch);
    return readTable();
  }

  Predicate isLast = equal(counter.arriveAndCount() + 1, size);
  if (join.getReceivers() == Receivers::Last) {
    received = isLast;
    return {reduction.kind, buildIf(b, isLast, own.values, [&] {
              mergeIntoTable(fetch);
              return readTable().values;
            })};
  }
  Index outcome = getSlot(size);
  buildIf(b, isLast, [&] {
    mergeBlocks(fetch, [&](const Index &statistic, const Partial &whole) {
      slots.store(b, whole, {outcome + statistic});
    });
    counter.arrive();
  });
  counter.waitFor(size + 1);
  buildFor(b, thread, statistics, threads, [&](Index statistic) {
    table.store(b, slots.load(b, {outcome + statistic}), {statistic});
  });
  return readTable();
}

void BlockMerge::mergeBlocks(Source source, Sink sink) {
  // Each of these loads goes to another multiprocessor or to L2, so a thread
  // makes several before it uses any.
  int64_t rows = getBlockMerge(threads, width, most).rows;
  int64_t loads = llvm::divideCeilSigned(most, rows);
  int64_t batches = llvm::divideCeilSigned(loads, kMaxClusterBlocks);
  int64_t batch = llvm::divideCeilSigned(loads, batches);
  auto mergeOwn = [&](const Index &statistic, const Index &row,
                      const Predicate &exists) {
    Index length = batches == 1 ? Index(1) : ceilDiv(size, batch * rows);
    return Chain(b, reduction, /*lanes=*/1, batches)
        .run(length, [&](Index step) {
          SmallVector<Partial> pieces;
          for (int64_t i : llvm::seq(batch)) {
            Index block = (step * batch + i) * rows + row;
            Lanes lanes{.valid = block < size};
            pieces.push_back(
                source(statistic, min(block, size - 1), exists & lanes.valid)
                    .keep(b, lanes));
          }
          return mergeAll(b, pieces);
        });
  };

  if (rows == 1)
    return buildFor(b, thread, statistics, threads, [&](Index statistic) {
      sink(statistic, mergeOwn(statistic, 0, true));
    });
  Index statistic = thread % width, row = thread / width;
  Partial whole = allReduce(
      b, mergeOwn(statistic, row, (statistic < statistics) & (row < rows)),
      ScopeKind::Workgroup, rows, width);
  buildIf(b, thread < statistics, [&] { sink(thread, whole); });
}

void BlockMerge::mergeIntoTable(Source source) {
  mergeBlocks(source, [&](const Index &statistic, const Partial &whole) {
    table.store(b, whole, {statistic});
  });
}

Partial BlockMerge::readTable() {
  // Idle threads look up the statistics past the end.
  if (!statistics.is(width))
    buildFor(b, statistics + thread, width, threads, [&](Index statistic) {
      table.store(b, Partial::getEmpty(b, reduction, /*lanes=*/1), {statistic});
    });
  gpu::BarrierOp::create(b);
  return lookUp(b, table, grid, thread, own);
}

LogicalResult lowerBlockScope(KernelBuilder &b, AllReduceOp op,
                              const ThreadMerge &grid, int64_t threads) {
  auto join = op.getCommunicator().getDefiningOp<kernel::JoinOp>();
  bool inCluster = op.getScopeAttr().getKind() == ScopeKind::Cluster;
  auto isLater = [&](Operation *user) {
    return user == op ||
           (isa<kernel::ReceivedOp>(user) &&
            user->getBlock() == op->getBlock() && op->isBeforeInBlock(user));
  };
  SmallVector<Type> elements;
  if (!inCluster) {
    elements = {b.getI32Type()};
    for (Value input : op.getInputs())
      elements.push_back(getElementTypeOrSelf(input));
  }
  auto holds = [](Type element, Value array) {
    return element == getElementTypeOrSelf(array);
  };
  if (!join || !llvm::all_of(join->getUsers(), isLater) ||
      !llvm::equal(elements, join.getMailbox(), holds) ||
      !join.getPlace() != inCluster ||
      (inCluster && join.getReceivers() != Receivers::All))
    return op.emitOpError("needs a 'norm_kernel.join' of its own, which in a "
                          "grid has a mailbox of i32 and the values' types, "
                          "and in a cluster has no mailbox and goes to all");
  BlockMerge merge{b, join, {op.getKind(), op.getInputs()}, grid, threads};
  Predicate received = true;
  op->replaceAllUsesWith(
      (inCluster ? merge.mergeInCluster() : merge.mergeInGrid(received))
          .values);
  for (Operation *user : llvm::make_early_inc_range(join->getUsers())) {
    if (user == op)
      continue;
    user->getResult(0).replaceAllUsesWith(received.get(b));
    user->erase();
  }
  op.erase();
  join.erase();
  return success();
}

} // namespace mlir::norm::codegen
