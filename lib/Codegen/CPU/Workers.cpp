//===- Workers.cpp - The work of a CPU thread -----------------------------===//

#include "Codegen/CPU/Workers.h"

#include "Codegen/CPU/Invariants.h"
#include "Codegen/CPU/ReduceColumns.h"
#include "Codegen/CPU/ReduceRows.h"

namespace mlir::norm::codegen {

Loops getTaskLoops(KernelBuilder &b, const Tiling &tiling, const Index &task) {
  // Chunks within a panel in the rows layout, and strips within a chunk else.
  Index strip = task % tiling.strips, rest = task / tiling.strips;
  return {b, tiling, rest / tiling.chunks * tiling.strips + strip,
          rest % tiling.chunks};
}

/// In the rows layout, a group of statistics is a task of several panels.
static Index getTaskPanels(const Tiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  bool grouped = fusion.reduces() && fusion.group;
  return grouped && !tiling.isColumns() ? fusion.sizes[fusion.getKeptEnd() - 1]
                                        : 1;
}

Index countTasks(const Tiling &tiling) {
  return tiling.panels / getTaskPanels(tiling) * tiling.chunks;
}

//===----------------------------------------------------------------------===//
// Rows
//===----------------------------------------------------------------------===//

static void applyRows(const Loops &loops, const Bindings &known) {
  const Fusion &fusion = loops.tiling.fusion;
  if (fusion.dataOutputs.empty())
    return;
  Invariants invariants(loops, fusion.getAppliedValues());
  invariants.prepare(getStatistic(loops.start), 0, known);
  auto applyTile = [&](ArrayRef<Position> rows, ValueRange) {
    loops.getTiles().apply(rows, invariants.get());
    return Values();
  };
  loops.forEachRun({}, [&](const Position &first, Index size, ValueRange) {
    return loops.walkRun(first, size, loops.tiling.schedule.tile, {},
                         applyTile);
  });
}

/// Reduces a panel and stores its statistics, given what its group has
/// `shared`. If `hasEarlier`, the loops of the first phase apply what is
/// `known` of an earlier panel. Gives the panel's group terms, or else all its
/// results.
static Values reduceAndApply(const Loops &reducing, const Bindings &shared,
                             const Predicate &hasEarlier, const Loops &applying,
                             const Bindings &known) {
  KernelBuilder &b = reducing.b;
  const Tiling &tiling = reducing.tiling;
  const Fusion &fusion = tiling.fusion;
  Invariants invariants(applying, fusion.getAppliedValues());
  invariants.prepare(getStatistic(applying.start), 0, known);
  auto applyTile = [&](ArrayRef<Position> rows) {
    SmallVector<Position> moved(rows);
    for (Position &row : moved)
      for (int64_t axis : tiling.panelAxes)
        row.coordinates[axis] = applying.start.coordinates[axis];
    applying.getTiles().apply(moved, invariants.get());
  };
  Companion companion{hasEarlier & !fusion.dataOutputs.empty(), applyTile};
  Values results;
  Bindings bound = shared;
  for (const Phase &phase : fusion.phases) {
    Partial partial =
        reduceRows(reducing, phase, bound, std::exchange(companion, {}));
    bound.insert_range(bindResults(phase.results, partial.values));
    llvm::append_range(
        results, ArrayRef(partial.values).take_back(phase.results.size()));
  }

  TileEmitter tiles(b, fusion);
  Position at = getStatistic(reducing.start);
  bound = bindResults(fusion.getResults(), results);
  if (fusion.group)
    results = tiles.getGroupTerms(at, bound).values;
  tiles.store(fusion.statisticOutputs, at, bound);
  return results;
}

/// Adds to `known` what `roots` need and is the same in all panels of a group.
static Bindings shareInGroup(const Loops &first, ArrayRef<Value> roots,
                             Bindings known) {
  const Tiling &tiling = first.tiling;
  known.insert_range(
      TileEmitter(first.b, tiling.fusion)
          .bind(tiling.getInvariants(roots, tiling.panelAxes.back()),
                getStatistic(first.start), known));
  return known;
}

/// Applies each task while it reduces the next. Reads from memory then overlap
/// with writes and with all the arithmetic, as they do in a copy.
static void emitPipeline(KernelBuilder &b, const Tiling &tiling,
                         const Index &begin, const Index &end,
                         Accumulator accumulator = {}) {
  const Fusion &fusion = tiling.fusion;
  Values needed = fusion.group ? fusion.group->results : fusion.getResults();
  std::optional<Stash> stash = makeStash(b, tiling);
  auto getLoops = [&](const Index &panel) {
    Loops loops(b, tiling, panel, /*chunk=*/0);
    loops.accumulator = accumulator;
    loops.stash = stash;
    return loops;
  };
  Index size = getTaskPanels(tiling);
  auto step = [&](Index task, ValueRange earlier) {
    Loops current = getLoops(task * size);
    Loops previous = getLoops(max(task - 1, begin) * size);
    Bindings known = bindResults(needed, earlier);
    if (!fusion.group)
      return reduceAndApply(current, Bindings(), begin < task, previous, known);
    Bindings shared =
        shareInGroup(current, fusion.getReducedValues(), Bindings());
    known = shareInGroup(previous, fusion.getAppliedValues(), known);
    auto reduceMember = [&](Index member) -> Partial {
      return {ReductionKind::Sum,
              reduceAndApply(current.getNeighbour(member), shared, begin < task,
                             previous.getNeighbour(member), known)};
    };
    return Chain(b, fusion.group->reduction, /*lanes=*/1, size)
        .run(size, reduceMember)
        .values;
  };
  Values none = llvm::map_to_vector(needed, [&](Value result) {
    return buildZero(b, VectorType::get(1, result.getType()));
  });
  Values last = buildFor(b, begin, end, 1, none, step);
  buildFor(b, max(end - 1, begin) * size, end * size, 1, [&](Index panel) {
    applyRows(getLoops(panel), bindResults(needed, last));
  });
}

void emitAcrossTask(KernelBuilder &b, const Tiling &tiling, const Index &task,
                    const PartialBuffer &partials) {
  const Fusion &fusion = tiling.fusion;
  Index size = product(fusion.getSizes(fusion.getReducedAxes()));
  Index own = task * size;
  int64_t width = tiling.schedule.vector;
  forEachVector(b, size, width, [&](Index offset, Lanes lanes) {
    partials.store(b, Partial::getEmpty(b, fusion.across->reduction, width),
                   {own + offset, lanes});
  });
  Index begin = task * tiling.acrossTurns;
  emitPipeline(b, tiling, begin, min(begin + tiling.acrossTurns, tiling.panels),
               [&](const Partial &terms, const Access &at) {
                 partials.add(b, terms, {own + at.offset, at.lanes});
               });
}

//===----------------------------------------------------------------------===//
// Columns
//===----------------------------------------------------------------------===//

/// Prepares `invariants` from the results of the phases that are `done`, and
/// stores `outputs`.
static void finishColumns(const Loops &loops, ArrayRef<ReducedColumns> done,
                          Invariants &invariants, ArrayRef<Operand> outputs) {
  if (done.empty())
    return invariants.prepareAll();
  const Fusion &fusion = loops.tiling.fusion;
  TileEmitter tiles(loops.b, fusion);
  auto getResults = [&](const Index &column, bool ofSegment) {
    Bindings results;
    for (const ReducedColumns &each : done) {
      Partial partial =
          ofSegment ? each.mergeSegment(column) : each.get(column);
      results.insert_range(bindResults(each.phase.results, partial.values));
    }
    return results;
  };
  auto finishVector = [&](const Position &at, Index column) {
    Bindings results = getResults(column, /*ofSegment=*/false);
    invariants.prepare(at, column, results);
    tiles.store(outputs, at, results);
  };
  auto finishStatistic = [&](const Position &along, Index column) {
    Bindings results = getResults(column, /*ofSegment=*/true);
    invariants.prepareSegment(along, column, results);
    tiles.store(outputs, getStatistic(along), results);
  };
  auto finishGroup = [&](const Position &along, Index column) {
    Partial sums = done.front().mergeSegment(
        fusion.group->reduction, [&](Index offset, Lanes lanes) {
          Bindings results = getResults(column + offset, /*ofSegment=*/false);
          Position at = along.advance(offset, lanes);
          Partial terms = tiles.getGroupTerms(at, results);
          tiles.store(outputs, at, results);
          return terms;
        });
    invariants.prepareSegment(along, column,
                              bindResults(fusion.group->results, sums.values));
  };
  if (loops.getSegmentSize().is(0))
    loops.forEachColumnVector(finishVector);
  else if (fusion.group)
    loops.forEachSegment(finishGroup);
  else
    loops.forEachSegment(finishStatistic);
  invariants.finish();
}

static std::vector<ReducedColumns> reduceColumns(const Loops &loops) {
  std::vector<ReducedColumns> done;
  for (const Phase &phase : loops.tiling.fusion.phases) {
    Invariants invariants(loops, phase.getOperands());
    finishColumns(loops, done, invariants, /*outputs=*/{});
    done.emplace_back(loops, phase, invariants);
  }
  return done;
}

static void emitColumns(const Loops &loops) {
  const Fusion &fusion = loops.tiling.fusion;
  Invariants invariants(loops, fusion.getAppliedValues());
  finishColumns(loops, reduceColumns(loops), invariants,
                fusion.statisticOutputs);
  if (fusion.dataOutputs.empty())
    return;

  // Streaming stores to several lines in turn can be many times slower.
  if (loops.tiling.schedule.streaming)
    return loops.walkColumnsInOrder([&](ArrayRef<Position> tile, Index column) {
      loops.getTiles().apply(tile,
                             invariants.getAdjacent(column, std::ssize(tile)));
    });
  auto [begin, end] = loops.getRows();
  loops.walkColumns(0, end - begin, [&](ArrayRef<Position> rows, Index column) {
    loops.getTiles().apply(rows, invariants.get(column));
  });
}

void emitReduce(const Loops &loops,
                function_ref<void(const Position &, const Partial &)> sink) {
  if (!loops.tiling.isColumns())
    return sink(getStatistic(loops.start),
                reduceRows(loops, loops.tiling.fusion.phases.front()));
  ReducedColumns columns = reduceColumns(loops).front();
  if (loops.tiling.span == 1)
    return loops.forEachColumnVector([&](const Position &at, Index column) {
      sink(at, columns.get(column));
    });
  loops.forEachSegment([&](const Position &along, Index column) {
    sink(getStatistic(along), columns.mergeSegment(column));
  });
}

void emitTasks(KernelBuilder &b, const Tiling &tiling, const Index &begin,
               const Index &end) {
  if (tiling.fusion.reduces() && !tiling.isColumns())
    return emitPipeline(b, tiling, begin, end);
  // What a thread reduced last is the likeliest to be in its caches still.
  bool backward = tiling.schedule.kind == kernel::ScheduleKind::Split;
  buildFor(b, begin, end, 1, [&](Index task) {
    Loops loops =
        getTaskLoops(b, tiling, backward ? begin + end - 1 - task : task);
    loops.stash = makeStash(b, tiling);
    if (tiling.isColumns())
      emitColumns(loops);
    else
      applyRows(loops, Bindings());
  });
}

} // namespace mlir::norm::codegen
