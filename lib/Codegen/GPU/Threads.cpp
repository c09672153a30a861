//===- Threads.cpp - The work of a GPU thread -----------------------------===//

#include "Codegen/GPU/Threads.h"
#include "Codegen/GPU/Registers.h"
#include "Codegen/GPU/RunningMoments.h"
#include "Codegen/GPU/SharedMemory.h"

#include "Support/Chips.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

using kernel::ScheduleKind;

SmallVector<Operand> getAlignedOperands(const GPUTiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  SmallVector<Operand> operands = fusion.getData();
  if (!tiling.isColumns() && !tiling.runEdges)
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
                     const Chip &chip, const Index &block, const Index &thread)
    : Share(tiling, block, thread), b(b), fusion(tiling.fusion),
      schedule(tiling.schedule), tiles(b, fusion, TileEmitter::Data::Aligned) {
  for (const Operand &operand : getAlignedOperands(tiling))
    if (!fusion.isData(operand))
      tiles.assumeAligned(operand);
  if (tiling.holdsInShared())
    shared.emplace(b, *this, tiles, chip);
}

/// Calls `use` on the tile that this pass comes to at `step`, with the held
/// data added to `bindings`.
void GPUThread::visit(const Index &step, Bindings &bindings,
                      function_ref<void(ArrayRef<Position>)> use) {
  if (shared)
    return shared->visit(passes, step, bindings, use);
  // What the first kernel read last is the likeliest to be in L2 still.
  bool isReversed = schedule.kind == ScheduleKind::Split && !fusion.reduces();
  SmallVector<Position> rows =
      getTile(isReversed ? getTiles() - 1 - step : step);
  if (!tiling.holdsInRegisters())
    return use(rows);
  bindings.insert_range(registers);
  tiles.evaluate(getScalars(fusion.getHeldInputs()), rows, bindings);
  use(rows);
  // With the same loads, later passes can reuse what this one has computed.
  for (const Operand &input : fusion.inputs)
    if (tiling.variesByRow(input) && bindings.contains(input.scalar))
      registers[input.scalar] = bindings[input.scalar];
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
  return invariants;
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

/// The two share most of their values, which would fill the registers if either
/// took the whole tile first.
Partial GPUThread::reduceAndAccumulate(const Phase &phase,
                                       ArrayRef<Position> rows,
                                       Bindings &bindings,
                                       Accumulator accumulator) {
  Values terms = phase.getOperands();
  terms.append(fusion.across->terms);
  SmallVector<Partial> partials;
  tiles.forEachRow(
      terms, rows, bindings, /*ahead=*/1,
      [&](const Position &row, Bindings &own) {
        tiles.accumulate(row, own, accumulator);
        Partial next = tiles.reduce(phase, row, own, tiling.hasGaps());
        partials.push_back(partials.empty() ? next
                                            : merge(b, partials.back(), next));
      });
  return partials.back();
}

Partial GPUThread::reduce(const Phase &phase, const Bindings &results,
                          Accumulator accumulator) {
  if (passes == 0)
    loadInvariants();
  Bindings invariants =
      passes == 0 ? early : getInvariants(phase.getOperands(), results);
  if (!tiling.runEdges)
    return reduceRows(phase, invariants, accumulator);
  // These loads are waited for while the first copies are on their way.
  Partial edges =
      Chain(b, phase.reduction, /*lanes=*/1,
            ceilDiv(tiling.runs * tiling.runEdges,
                    tiling.chunks * schedule.rowThreads),
            phase.mask ? Chain::Counts::PerLane : Chain::Counts::Shared)
          .run(countEdges(), [&](Index step) {
            Bindings bindings = invariants;
            return tiles.reduce(phase, getEdge(step), bindings);
          });
  return merge(b, reduceRows(phase, invariants, accumulator), edges);
}

Partial GPUThread::reduceRows(const Phase &phase, const Bindings &invariants,
                              Accumulator accumulator) {
  auto run = [&](ValueRange empty,
                 function_ref<Values(ValueRange, const Index &,
                                     ArrayRef<Position>, Bindings &)>
                     add) {
    Values last = buildFor(
        b, 0, getOwnTiles(), 1, empty, [&](Index step, ValueRange state) {
          Bindings bindings = invariants;
          Values next;
          visit(step, bindings, [&](ArrayRef<Position> rows) {
            next = add(state, step, rows, bindings);
          });
          return next;
        });
    ++passes;
    return last;
  };

  int64_t lanes = tiling.getPanelMerge().lanes;
  Index longest =
      ceilDiv(tiling.getMostChunkRows(), schedule.tile * schedule.rowThreads);
  if (phase.reduction.isMoments() && !tiling.countsPerLane(phase)) {
    RunningMoments moments(b, tiles, phase.reduction.types.front(), lanes,
                           longest);
    return moments.finish(run(
        moments.getEmpty(), [&](ValueRange state, const Index &step,
                                ArrayRef<Position> rows, Bindings &bindings) {
          if (accumulator)
            tiles.accumulate(rows, bindings, accumulator);
          Value matrix = tiles.evaluate(phase.terms, rows, bindings).front();
          return moments.add(state, equal(step, 0), matrix, rows);
        }));
  }
  Chain chain(b, phase.reduction, lanes, longest);
  bool isAlone = getOwnTiles().is(1);
  Values last = run(chain.getEmpty(), [&](ValueRange state, const Index &,
                                          ArrayRef<Position> rows,
                                          Bindings &bindings) {
    Partial next = accumulator
                       ? reduceAndAccumulate(phase, rows, bindings, accumulator)
                       : tiles.reduce(phase, rows, bindings, tiling.hasGaps());
    if (lanes == 1)
      next = mergeLanes(b, next);
    return isAlone ? next.values : chain.add(state, next);
  });
  return isAlone ? Partial{phase.reduction.kind, last} : chain.finish(last);
}

void GPUThread::prefetchNext(const Index &next, const Predicate &exists) {
  Values held = getScalars(fusion.getHeldInputs());
  SmallVector<Operand> unread = llvm::filter_to_vector(
      fusion.getAppliedInputs(), [&](const Operand &input) {
        return fusion.isData(input) && !llvm::is_contained(held, input.scalar);
      });
  if (!unread.empty())
    return prefetch(b, *this, unread);
  if (shared)
    shared->prefetchOverflow();
  if (!tiling.overflows.is(true))
    buildIf(b, exists, [&] {
      prefetch(b, Share(tiling, next, thread), fusion.getReducedInputs());
    });
}

Partial GPUThread::mergeInBlock(Partial own) {
  ThreadMerge merge = tiling.getPanelMerge();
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
  Bindings invariants = share
                            ? shareInvariants()
                            : getInvariants(fusion.getAppliedValues(), results);

  buildFor(b, 0, getOwnTiles(), 1, [&](Index step) {
    Bindings bindings = invariants;
    visit(step, bindings, [&](ArrayRef<Position> rows) {
      tiles.forEachRow(
          getScalars(fusion.dataOutputs), rows, bindings, getRowsAhead(tiling),
          [&](const Position &row, Bindings &own) { tiles.apply(row, own); });
    });
  });
  buildFor(b, 0, countEdges(), 1,
           [&](Index step) { tiles.apply(getEdge(step), invariants); });
}

} // namespace mlir::norm::codegen
