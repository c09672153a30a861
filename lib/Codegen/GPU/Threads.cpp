//===- Threads.cpp - The work of a GPU thread -----------------------------===//

#include "GPU/Threads.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "norm/Support/Chips.h"

namespace mlir::norm::codegen {

using kernel::ScheduleKind;

static MemRefType getSharedType(Type element, int64_t size) {
  return MemRefType::get(
      size, element, MemRefLayoutAttrInterface(),
      gpu::AddressSpaceAttr::get(element.getContext(),
                                 gpu::AddressSpace::Workgroup));
}

Value allocateShared(KernelBuilder &b, Type element, int64_t size) {
  auto kernel = b.getBlock()->getParent()->getParentOfType<gpu::GPUFuncOp>();
  Value array =
      kernel.addWorkgroupAttribution(getSharedType(element, size), b.getLoc());
  kernel.setWorkgroupAttributionAttr(kernel.getNumWorkgroupAttributions() - 1,
                                     LLVM::LLVMDialect::getAlignAttrName(),
                                     b.getI64IntegerAttr(kAccessBytes));
  return array;
}

GPUThread::GPUThread(KernelBuilder &b, const Tiling &tiling, const Index &block,
                     const Index &thread)
    : b(b), tiling(tiling), fusion(tiling.fusion), schedule(tiling.schedule),
      tiles(b, fusion, TileEmitter::Data::Aligned), thread(thread),
      active(true) {
  int64_t panelThreads = schedule.rowThreads * schedule.strip;
  int64_t usedThreads = schedule.blockPanels * panelThreads;
  if (usedThreads < getBlockThreads(schedule))
    active = thread < usedThreads;
  Index task = block, local = thread;
  if (schedule.blockPanels > 1) {
    task = block * schedule.blockPanels + thread / panelThreads;
    local = thread % panelThreads;
  }
  // The grid is never empty, even if the tensor is.
  Index tasks = tiling.panels * tiling.chunks;
  if (!(equal(tasks % schedule.blockPanels, 0).is(true) &&
        (0 < tasks).is(true)))
    active = active & (task < tasks);

  // Blocks that run together take neighbouring panels, which share pages.
  chunk = tiling.chunks.is(1) ? 0 : task / tiling.panels;
  panelStart =
      tiling.getPanelStart(tiling.chunks.is(1) ? task : task % tiling.panels);
  std::tie(firstRow, endRow) = tiling.getChunkRows(chunk);
  rowThread = schedule.rowThreads == 1 ? 0 : local / schedule.strip;
  columnThread = local % schedule.strip;
  start = panelStart.advance(columnThread * schedule.vector, panelStart.lanes);
  if (tiling.isColumns() &&
      !equal(tiling.innerSize % tiling.columns, 0).is(true))
    active = active & (start.inner < tiling.innerSize);
  start.lanes.valid = active;
}

bool GPUThread::holdsInRegisters() const {
  return schedule.kind == ScheduleKind::Subgroup ||
         schedule.kind == ScheduleKind::Registers;
}

/// Where the values that are the same in every row are computed.
Position GPUThread::getOwnStatistics() const {
  return tiling.isColumns() ? start : start.getFirstLane(fusion);
}

Index GPUThread::getTiles() const {
  if (holdsInRegisters())
    return 1;
  return ceilDiv(endRow - firstRow, schedule.tile * schedule.rowThreads);
}

Index GPUThread::getRowNumber(const Index &tile, int64_t row) const {
  return firstRow + rowThread +
         (tile * schedule.tile + row) * schedule.rowThreads;
}

/// A loop over tiles runs in active threads only, so its rows need no more
/// than their own bounds.
SmallVector<Position> GPUThread::getTile(const Index &tile) const {
  int64_t step = schedule.tile * schedule.rowThreads;
  bool even = !holdsInRegisters() && equal(tiling.rows % step, 0).is(true) &&
              (tiling.chunks.is(1) || schedule.taskRows % step == 0);
  return llvm::map_to_vector(llvm::seq(schedule.tile), [&](int64_t i) {
    Index row = getRowNumber(tile, i);
    Position position = tiling.getRow(start, row);
    bool inside =
        even || (tile.is(0) && tiling.chunks.is(1) &&
                 ((i + 1) * schedule.rowThreads <= tiling.rows).is(true));
    position.lanes.valid = holdsInRegisters() ? active : true;
    if (!inside)
      position.lanes.valid = position.lanes.valid & (row < endRow);
    return position;
  });
}

/// A thread reads back only what it wrote, so holding needs no barrier.
Access GPUThread::getHeldAccess(const Index &tile, int64_t row,
                                const Lanes &lanes) const {
  return {(getRowNumber(tile, row) * schedule.strip + columnThread) *
              schedule.vector,
          lanes, /*aligned=*/true};
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

Partial GPUThread::reduceTile(const Index &tile, Bindings loaded) {
  SmallVector<Position> rows = getTile(tile);
  Partial partial = tiles.reduce(rows, loaded);
  for (const Operand &held : fusion.getHeldInputs()) {
    Value matrix = loaded[held.scalar];
    if (holdsInRegisters())
      registers[held.scalar] = matrix;
    if (Value array = shared.lookup(held.scalar))
      for (int64_t i : llvm::seq(schedule.tile))
        store(b, extract(b, matrix, i), array,
              getHeldAccess(tile, i, rows[i].lanes));
  }
  return ThreadMerge::get(tiling).lanes == 1 ? mergeLanes(b, partial) : partial;
}

Partial GPUThread::reduce() {
  if (schedule.kind == ScheduleKind::Shared) {
    Index offset = 0;
    for (const Operand &held : fusion.getHeldInputs()) {
      Value bytes = gpu::DynamicSharedMemoryOp::create(
          b, getSharedType(b.getI8Type(), ShapedType::kDynamic));
      Value size = (tiling.rows * tiling.columns).get(b);
      shared[held.scalar] = memref::ViewOp::create(
          b, getSharedType(held.scalar.getType(), ShapedType::kDynamic), bytes,
          offset.get(b), size);
      offset = offset + getHeldBytes(tiling, held, tiling.rows);
    }
  }

  ThreadMerge merge = ThreadMerge::get(tiling);
  Bindings invariants = tiles.bind(
      tiling.getInvariants(fusion.getReducedValues()), getOwnStatistics());
  Index longest = ceilDiv(schedule.maxRows && !tiling.chunkRows.getConstant()
                              ? schedule.maxRows
                              : tiling.chunkRows,
                          schedule.tile * schedule.rowThreads);
  Partial own =
      holdsInRegisters()
          ? reduceTile(0, invariants)
          : Chain(b, fusion.getReduction(), merge.lanes, longest,
                  fusion.mask ? Chain::Counts::PerLane : Chain::Counts::Shared)
                .run(select(active, getTiles(), 0),
                     [&](Index tile) { return reduceTile(tile, invariants); });
  return allReduce(
      b, own, merge.fitsSubgroup() ? ScopeKind::Subgroup : ScopeKind::Workgroup,
      merge.rows, merge.columns, merge.span);
}

/// Selects a lane. A dynamic `vector.extract` would go through local memory.
static Value selectLane(KernelBuilder &b, Value vector, const Index &lane) {
  auto type = dyn_cast<VectorType>(vector.getType());
  if (!type || type.getNumElements() == 1)
    return vector;
  Value selected = extract(b, vector, 0);
  for (int64_t i : llvm::seq<int64_t>(1, type.getNumElements()))
    selected = b.createOrFold<arith::SelectOp>(equal(lane, i).get(b),
                                               extract(b, vector, i), selected);
  return broadcast(b, selected, VectorType::get(1, type.getElementType()));
}

void GPUThread::forOwnStatistics(
    const Partial &partial,
    function_ref<void(const Position &, const Partial &)> sink) {
  buildIf(b, active & equal(rowThread, 0), [&] {
    Position position = start;
    position.lanes.valid = true;
    if (!tiling.isColumns())
      return sink(position.getFirstLane(fusion), partial);
    if (tiling.span == 1)
      return sink(position, partial);
    // The thread with a statistic's first column owns it.
    buildFor(
        b, roundUp(start.inner, tiling.span) - start.inner, schedule.vector,
        tiling.span, [&](Index lane) {
          sink(position.advance(lane, {}).getFirstLane(fusion),
               partial.map([&](Value v) { return selectLane(b, v, lane); }));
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
           getBlockThreads(schedule), [&](Index column) {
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

void GPUThread::apply(const Bindings &results) {
  if (fusion.dataOutputs.empty())
    return;
  Values values = tiling.getInvariants(getScalars(fusion.dataOutputs));
  int64_t bytes = 0;
  for (Value value : values)
    bytes += tiling.columns * value.getType().getIntOrFloatBitWidth() / 8;
  bool share = results.empty() && tiling.isColumns() &&
               schedule.blockPanels == 1 && bytes > 0 &&
               bytes <= kMaxStaticSharedBytes / 2;
  Bindings invariants = share ? shareInvariants()
                              : tiles.bind(values, getOwnStatistics(), results);
  // An i1 is no invariant, and may need the results again.
  invariants.insert_range(results);
  invariants.insert_range(registers);

  Index count = getTiles();
  auto applyTile = [&](Index tile) {
    // What the first pass read last is the likeliest to be in L2 still.
    if (schedule.kind == ScheduleKind::Split)
      tile = count - 1 - tile;
    SmallVector<Position> rows = getTile(tile);
    Bindings bindings = invariants;
    for (const Operand &held : fusion.getHeldInputs())
      if (Value array = shared.lookup(held.scalar))
        bindings[held.scalar] = stackRows(
            b, llvm::map_to_vector(llvm::seq(schedule.tile), [&](int64_t i) {
              return load(b, array, getHeldAccess(tile, i, rows[i].lanes));
            }));
    tiles.store(fusion.dataOutputs, rows, bindings);
  };
  buildFor(b, 0, holdsInRegisters() ? 1 : select(active, count, 0), 1,
           applyTile);
}

} // namespace mlir::norm::codegen
