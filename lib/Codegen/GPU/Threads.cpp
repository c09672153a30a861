//===- Threads.cpp - The work of a GPU thread -----------------------------===//

#include "Codegen/GPU/Threads.h"
#include "Codegen/GPU/SharedMemory.h"

#include "Support/Chips.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

using kernel::ScheduleKind;

SmallVector<Operand> getAlignedOperands(const Tiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  SmallVector<Operand> operands = fusion.getData();
  if (!tiling.isColumns())
    for (const Operand &input : fusion.inputs)
      if (!fusion.isData(input))
        operands.push_back(input);
  llvm::erase_if(operands, [&](const Operand &operand) {
    return getStride(operand, tiling.innerBegin, fusion.getRank()) !=
           Stride::Unit;
  });
  return operands;
}

GPUThread::GPUThread(KernelBuilder &b, const GPUTiling &tiling,
                     const Index &block, const Index &thread)
    : b(b), tiling(tiling), fusion(tiling.fusion), schedule(tiling.schedule),
      tiles(b, fusion, TileEmitter::Data::Aligned), thread(thread),
      active(true) {
  for (const Operand &operand : getAlignedOperands(tiling))
    if (!fusion.isData(operand))
      tiles.assumeAligned(operand);

  if (tiling.getUsedThreads() < tiling.getThreads())
    active = thread < tiling.getUsedThreads();
  Index local = thread, member = 0, panel;
  if (schedule.blockPanels > 1) {
    member = thread / (schedule.rowThreads * schedule.strip);
    local = thread % (schedule.rowThreads * schedule.strip);
  }
  // The grid is never empty, even if the tensor is.
  bool isEven =
      (equal(tiling.panels % schedule.blockPanels, 0) & (0 < tiling.panels))
          .is(true);
  if (tiling.spansBlocks()) {
    bundle = block / tiling.chunks;
    chunk = block % tiling.chunks;
    panel = bundle * schedule.blockPanels + member;
    if (!isEven)
      active = active & (panel < tiling.panels);
  } else {
    // Blocks that run together take neighbouring panels, which share pages.
    Index task = block * schedule.blockPanels + member;
    chunk = tiling.chunks.is(1) ? 0 : task / tiling.panels;
    panel = tiling.chunks.is(1) ? task : task % tiling.panels;
    bundle = schedule.blockPanels == 1 ? panel : block;
    if (!isEven)
      active = active & (task < tiling.panels * tiling.chunks);
  }

  panelStart = tiling.getPanelStart(panel);
  std::tie(firstRow, endRow) = tiling.getChunkRows(chunk);
  rowThread = schedule.rowThreads == 1 ? 0 : local / schedule.strip;
  if (tiling.rotates())
    rowThread =
        (rowThread + schedule.rowThreads - tiling.getMisalignment(panelStart)) %
        schedule.rowThreads;
  columnThread = local % schedule.strip;
  start = panelStart.advance(columnThread * schedule.vector, panelStart.lanes);
  if (tiling.isColumns() &&
      !equal(tiling.innerSize % tiling.columns, 0).is(true))
    active = active & (start.inner < tiling.innerSize);
  start.lanes.valid = active;
}

Index GPUThread::getFirstStatistic() const {
  if (!tiling.isColumns())
    return bundle * schedule.blockPanels;
  return getOffset(fusion, fusion.getKeptAxes(),
                   panelStart.getFirstLane(fusion));
}

Index GPUThread::countStatistics() const {
  Index count = tiling.getBundleMerge().getStatistics();
  if (tiling.isColumns() &&
      !equal(tiling.innerSize % tiling.columns, 0).is(true))
    count = min(count, (tiling.innerSize - panelStart.inner) / tiling.span);
  return select(0 < tiling.panels, count, 0);
}

/// Only the last rows of a chunk can be missing. Dealing its rows out to the
/// tiles in turn puts those last in each tile, so the others need no mask.
std::optional<int64_t> GPUThread::getInterleavedTiles() const {
  if (tiling.holdsInRegisters())
    return 1;
  if (!tiling.holdsInShared())
    return std::nullopt;
  return ceilDiv(tiling.chunkRows, schedule.tile * schedule.rowThreads)
      .getConstant();
}

Index GPUThread::getTiles() const {
  if (std::optional<int64_t> count = getInterleavedTiles())
    return *count;
  // The last blocks of a cluster may start past the end.
  return ceilDiv(max(endRow - firstRow, 0),
                 schedule.tile * schedule.rowThreads);
}

Index GPUThread::getOwnRow(const Index &tile, int64_t row) const {
  if (std::optional<int64_t> count = getInterleavedTiles())
    return row * *count + tile;
  return tile * schedule.tile + row;
}

/// A loop over tiles runs in active threads only, so its rows need no more
/// than their own bounds.
SmallVector<Position> GPUThread::getTile(const Index &tile) const {
  std::optional<int64_t> count = getInterleavedTiles();
  int64_t step = schedule.tile * schedule.rowThreads;
  bool even = !count && equal(tiling.rows % step, 0).is(true) &&
              (tiling.chunks.is(1) || schedule.taskRows % step == 0);
  Index shortest = tiling.rows - (tiling.chunks - 1) * tiling.chunkRows;
  Position first = start;
  first.lanes.valid = tiling.holdsInRegisters() ? active : true;
  return llvm::map_to_vector(llvm::seq(schedule.tile), [&](int64_t i) {
    Index row = firstRow + rowThread + getOwnRow(tile, i) * schedule.rowThreads;
    Position position = tiling.getPaddedRow(first, row);
    bool inside =
        even || (count &&
                 ((i + 1) * *count * schedule.rowThreads <= shortest).is(true));
    if (!inside)
      position.lanes.valid = position.lanes.valid & (row < endRow);
    return position;
  });
}

/// A thread reads back only what it wrote, so holding needs no barrier. A
/// warp's vectors are side by side, so no two share a bank.
Access GPUThread::getHeldAccess(const Index &tile, int64_t row,
                                const Lanes &lanes) const {
  return {(getOwnRow(tile, row) * tiling.getUsedThreads() + thread) *
              schedule.vector,
          lanes, /*aligned=*/true};
}

Position GPUThread::getOwnStatistics() const {
  return tiling.isColumns() ? start : start.getFirstLane(fusion);
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

/// The parameters for applying would otherwise be asked for after the merge,
/// when nothing else is in flight. Eight lanes of each are too many registers
/// to keep through a loop.
void GPUThread::loadInvariants() {
  Values values = tiling.getInvariants(fusion.phases.front().getOperands());
  Position position = getOwnStatistics();
  bool applies = schedule.kind != ScheduleKind::Split;
  bool hasRoom = tiling.holdsInRegisters() && !tiling.isShortOfRegisters();
  if (applies && (position.lanes.width <= 4 || hasRoom)) {
    Values later = tiling.getInvariants(fusion.getAppliedValues());
    for (Value leaf : fusion.getSlice(later).leaves)
      if (fusion.findInput(leaf) && packsLikeArray(leaf.getType()) &&
          !llvm::is_contained(values, leaf))
        values.push_back(leaf);
  }
  early = tiles.bind(values, position);
}

/// What every row of a later pass needs to compute `roots`.
Bindings GPUThread::getInvariants(ArrayRef<Value> roots,
                                  const Bindings &results) {
  Bindings known = early;
  known.insert_range(results);
  Bindings invariants =
      tiles.bind(tiling.getInvariants(roots), getOwnStatistics(), known);
  // An i1 is no invariant, and may need the results again.
  invariants.insert_range(results);
  invariants.insert_range(registers);
  return invariants;
}

/// Held data goes to its place first, which frees its registers sooner.
void GPUThread::hold(const Index &tile, ArrayRef<Position> rows,
                     Bindings &bindings) {
  SmallVector<Operand> held = fusion.getHeldInputs();
  if (schedule.kind != ScheduleKind::Split)
    tiles.evaluate(getScalars(held), rows, bindings);
  for (const Operand &input : held) {
    Value matrix = bindings.lookup(input.scalar);
    if (tiling.holdsInRegisters())
      registers[input.scalar] = matrix;
    if (Value array = shared.lookup(input.scalar))
      for (int64_t i : llvm::seq(schedule.tile))
        store(b, extract(b, matrix, i), array,
              getHeldAccess(tile, i, rows[i].lanes));
  }
}

/// Loads what waits in shared memory.
void GPUThread::recall(const Index &tile, ArrayRef<Position> rows,
                       Bindings &bindings) {
  for (const Operand &held : fusion.getHeldInputs())
    if (Value array = shared.lookup(held.scalar))
      bindings[held.scalar] = stackRows(
          b, llvm::map_to_vector(llvm::seq(schedule.tile), [&](int64_t i) {
            return load(b, array, getHeldAccess(tile, i, rows[i].lanes));
          }));
}

/// Gives each thread the result for the rows that it would have had unrotated.
Partial GPUThread::rotateBack(const Partial &own) {
  PartialBuffer table =
      allocateTable(b, own.getReduction(), schedule.rowThreads);
  table.store(b, own, {rowThread});
  gpu::BarrierOp::create(b);
  Partial traded = table.load(b, {thread});
  for (auto [lane, value] : llvm::zip_equal(traded.values, own.values))
    if (!isa<VectorType>(value.getType()))
      lane = extract(b, lane, 0);
  return traded;
}

Partial GPUThread::reduce(const Phase &phase, const Bindings &results) {
  bool isFirst = results.empty();
  if (isFirst && tiling.holdsInShared()) {
    Index offset = tiling.getHeldBytes();
    for (const Operand &held : fusion.getHeldInputs()) {
      offset = offset - tiling.getHeldBytes(held);
      shared[held.scalar] = viewDynamicShared(b, held.scalar.getType(), offset,
                                              tiling.getHeldElements());
    }
  }
  if (isFirst)
    loadInvariants();
  Bindings invariants =
      isFirst ? early : getInvariants(phase.getOperands(), results);
  auto reduceTile = [&](Index tile) {
    SmallVector<Position> rows = getTile(tile);
    Bindings bindings = invariants;
    if (isFirst)
      hold(tile, rows, bindings);
    else
      recall(tile, rows, bindings);
    Partial partial = tiles.reduce(phase, rows, bindings, tiling.hasGaps());
    return tiling.getPanelMerge().lanes == 1 ? mergeLanes(b, partial) : partial;
  };

  ThreadMerge merge = tiling.getPanelMerge();
  Index longest = ceilDiv(schedule.maxRows && !tiling.chunkRows.getConstant()
                              ? schedule.maxRows / schedule.panelBlocks
                              : tiling.chunkRows,
                          schedule.tile * schedule.rowThreads);
  Partial own = tiling.holdsInRegisters()
                    ? reduceTile(0)
                    : Chain(b, phase.reduction, merge.lanes, longest,
                            tiling.countsPerLane(phase) ? Chain::Counts::PerLane
                                                        : Chain::Counts::Shared)
                          .run(select(active, getTiles(), 0), reduceTile);
  if (tiling.rotates())
    own = rotateBack(own);
  if (merge.fitsSubgroup())
    return allReduce(b, own, ScopeKind::Subgroup, merge.rows, merge.columns,
                     merge.span);
  merge = tiling.getBundleMerge();
  return allReduce(b, own, ScopeKind::Workgroup, merge.rows, merge.columns,
                   merge.span);
}

/// Every lane of a statistic has its terms, and only the first may count them.
Partial GPUThread::sumGroups(const Bindings &results) {
  ThreadMerge merge = tiling.getGroupMerge();
  Position position = merge.lanes == 1 ? start.getFirstLane(fusion) : start;
  position.lanes.valid = active & equal(rowThread, 0);
  Partial terms = tiles.getGroupTerms(position, results);
  if (tiling.isColumns() && tiling.span > 1) {
    Value isFirst = vector::FromElementsOp::create(
        b, VectorType::get(merge.lanes, b.getI1Type()),
        llvm::map_to_vector(llvm::seq(merge.lanes), [&](int64_t lane) {
          return equal((start.inner + lane) % tiling.span, 0).get(b);
        }));
    terms = terms.map([&](Value term) -> Value {
      return arith::SelectOp::create(b, isFirst, term,
                                     buildZero(b, term.getType()));
    });
  }
  return allReduce(b, terms, ScopeKind::Workgroup, merge.rows, merge.columns,
                   merge.span);
}

void GPUThread::forOwnStatistics(
    ArrayRef<Value> values, function_ref<void(const Position &, Values)> sink) {
  buildIf(b, active & equal(rowThread, 0), [&] {
    Position position = start;
    position.lanes.valid = true;
    if (!tiling.isColumns())
      return sink(position.getFirstLane(fusion), Values(values));
    if (tiling.span == 1)
      return sink(position, Values(values));
    // The thread with a statistic's first column owns it.
    buildFor(b, roundUp(start.inner, tiling.span) - start.inner,
             schedule.vector, tiling.span, [&](Index lane) {
               sink(position.advance(lane, {}).getFirstLane(fusion),
                    llvm::map_to_vector(values, [&](Value v) {
                      return selectLane(b, v, lane);
                    }));
             });
  });
}

//===----------------------------------------------------------------------===//
// Applying
//===----------------------------------------------------------------------===//

/// Computes each column's invariants once in the block, not once in each row of
/// threads.
Bindings GPUThread::shareInvariants() {
  Values values = tiling.getInvariants(getScalars(fusion.dataOutputs));
  Bindings arrays;
  for (Value value : values)
    arrays[value] = allocateShared(b, value.getType(), tiling.columns);
  Index columns = min(tiling.innerSize - panelStart.inner, tiling.columns);
  buildFor(b, thread, select(0 < tiling.panels, columns, 0),
           tiling.getThreads(), [&](Index column) {
             Bindings own = tiles.bind(
                 values, panelStart.advance(column, {}).getFirstLane(fusion));
             for (Value value : values)
               store(b, own[value], arrays[value], {column});
           });
  gpu::BarrierOp::create(b);
  Bindings invariants;
  for (Value value : values)
    invariants[value] =
        load(b, arrays[value],
             {columnThread * schedule.vector, start.lanes, /*aligned=*/true});
  return invariants;
}

void GPUThread::apply(const Bindings &results, Accumulator accumulator) {
  if (fusion.dataOutputs.empty())
    return;
  tiles.accumulateInto(accumulator);
  Values values = tiling.getInvariants(getScalars(fusion.dataOutputs));
  int64_t bytes = 0;
  for (Value value : values)
    bytes += tiling.columns * value.getType().getIntOrFloatBitWidth() / 8;
  bool share = results.empty() && tiling.isColumns() &&
               schedule.blockPanels == 1 && bytes > 0 &&
               bytes <= kMaxStaticSharedBytes / 2;
  Bindings invariants = share
                            ? shareInvariants()
                            : getInvariants(fusion.getAppliedValues(), results);

  Index count = getTiles();
  auto applyTile = [&](Index tile) {
    // What the first pass read last is the likeliest to be in L2 still.
    if (schedule.kind == ScheduleKind::Split)
      tile = count - 1 - tile;
    SmallVector<Position> rows = getTile(tile);
    Bindings bindings = invariants;
    recall(tile, rows, bindings);
    tiles.applyByRow(rows, bindings);
  };
  buildFor(b, 0, tiling.holdsInRegisters() ? 1 : select(active, count, 0), 1,
           applyTile);
}

} // namespace mlir::norm::codegen
