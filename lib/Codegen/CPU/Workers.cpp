//===- Workers.cpp - The work of a CPU task -------------------------------===//

#include "CPU/Workers.h"

namespace mlir::norm::codegen {

/// Applying has no dependent chains to hide, so a short tile is enough.
static constexpr int64_t kApplyTile = 4;

/// The statistic of a segment, or of a panel in the rows layout.
static Position getStatistic(const Position &along) {
  return {along.coordinates};
}

/// An array with an element for each column of the panel, and room for a
/// vector that starts at the last.
static Value allocateColumns(const Loops &loops, Type element) {
  return allocateOnStack(loops.b, element,
                         loops.tiling.columns + loops.tiling.schedule.vector);
}

//===----------------------------------------------------------------------===//
// Invariants
//===----------------------------------------------------------------------===//

namespace {
/// The values that some others need and that every row of a panel shares. They
/// are held in registers in the rows layout, and otherwise on the stack.
class Invariants {
public:
  Invariants(const Loops &loops, ArrayRef<Value> roots);

  /// Computes those of the statistics at `position`, from what is `known`.
  void prepare(const Position &position, const Index &column,
               const Bindings &known);
  /// Computes those of the segment that `along` runs along.
  void prepareSegment(const Position &along, const Index &column,
                      const Bindings &known);
  /// Computes all, from the inputs alone.
  void prepareAll();

  Bindings get(const Index &column = 0) const;

private:
  const Loops &loops;
  Values values;
  Bindings held;
};
} // namespace

Invariants::Invariants(const Loops &loops, ArrayRef<Value> roots)
    : loops(loops), values(loops.tiling.getInvariants(roots)) {
  if (loops.tiling.isColumns())
    for (Value value : values)
      held[value] = allocateColumns(loops, value.getType());
}

void Invariants::prepare(const Position &position, const Index &column,
                         const Bindings &known) {
  Bindings vectors =
      TileEmitter(loops.b, loops.tiling.fusion).bind(values, position, known);
  if (!loops.tiling.isColumns()) {
    held = vectors;
    held.insert_range(known);
    return;
  }
  // What spills past a segment's end, the next segment overwrites.
  for (Value value : values)
    store(loops.b, vectors[value], held[value],
          {column, {position.lanes.width}});
}

void Invariants::prepareSegment(const Position &along, const Index &column,
                                const Bindings &known) {
  forEachVector(loops.b, loops.getSegmentSize(), loops.tiling.schedule.vector,
                [&](Index offset, Lanes lanes) {
                  prepare(along.advance(offset, lanes), column + offset, known);
                });
}

void Invariants::prepareAll() {
  if (values.empty())
    return;
  if (!loops.tiling.isColumns())
    prepare(getStatistic(loops.start), 0, Bindings());
  else if (loops.getSegmentSize())
    loops.forEachSegment([&](const Position &along, Index column) {
      prepareSegment(along, column, Bindings());
    });
  else
    loops.forEachColumnVector([&](const Position &at, Index column) {
      prepare(at, column, Bindings());
    });
}

Bindings Invariants::get(const Index &column) const {
  if (!loops.tiling.isColumns())
    return held;
  Bindings vectors;
  for (Value value : values)
    vectors[value] =
        load(loops.b, held.at(value),
             {column, {loops.tiling.schedule.vector}, /*aligned=*/true});
  return vectors;
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

static Partial reduceRows(const Loops &loops) {
  const Tiling &tiling = loops.tiling;
  const kernel::Schedule &schedule = tiling.schedule;
  TileEmitter tiles(loops.b, tiling.fusion);
  Invariants invariants(loops, tiling.fusion.getReducedValues());
  invariants.prepareAll();
  // A partial vector leaves the lanes with different counts.
  bool even = tiling.hasWholeVectors().is(true) && !tiling.fusion.mask;
  // Each run ends in a few short tiles.
  Chain chain(loops.b, tiling.fusion.getReduction(), schedule.vector,
              tiling.rows / schedule.tile + tiling.runs * 2,
              even ? Chain::Counts::Shared : Chain::Counts::PerLane);
  Values state =
      loops.walkRows(schedule.tile, chain.getEmpty(),
                     [&](ArrayRef<Position> rows, ValueRange state) {
                       Bindings bindings = invariants.get();
                       return chain.add(state, tiles.reduce(rows, bindings));
                     });
  return mergeLanes(loops.b, chain.finish(state));
}

namespace {
/// Reduces each column of a chunk alone. Their chains wait on the stack between
/// tiles, and stay there.
class ReducedColumns {
public:
  explicit ReducedColumns(const Loops &loops);

  Partial get(const Index &column, const Lanes &lanes) const {
    return chain.finish(loadState({column, lanes}));
  }
  /// Merges the columns of the segment that starts at `column`, or what
  /// `getTerms` makes of a vector of them at some offset.
  Partial
  mergeSegment(const Index &column, const Reduction &reduction,
               function_ref<Partial(Index, Lanes, Partial)> getTerms) const;

private:
  Values loadState(const Access &access) const {
    return llvm::map_to_vector(
        arrays, [&](Value array) { return load(loops.b, array, access); });
  }

  const Loops &loops;
  Chain chain;
  Values arrays;
};
} // namespace

ReducedColumns::ReducedColumns(const Loops &loops)
    : loops(loops),
      chain(loops.b, loops.tiling.fusion.getReduction(),
            loops.tiling.schedule.vector,
            ceilDiv(loops.tiling.chunkRows, loops.tiling.schedule.tile)) {
  KernelBuilder &b = loops.b;
  const Tiling &tiling = loops.tiling;
  int64_t width = tiling.schedule.vector, tile = tiling.schedule.tile;
  TileEmitter tiles(b, tiling.fusion);
  Invariants invariants(loops, tiling.fusion.getReducedValues());
  invariants.prepareAll();

  Values empty = chain.getEmpty();
  arrays = llvm::map_to_vector(empty, [&](Value value) {
    return allocateColumns(loops, getElementTypeOrSelf(value));
  });
  auto storeState = [&](ValueRange state, const Index &column) {
    for (auto [value, array] : llvm::zip(state, arrays))
      store(b, value, array, {column, {width}, /*aligned=*/true});
  };
  buildFor(b, 0, tiling.columns, width,
           [&](Index column) { storeState(empty, column); });
  loops.walkColumns(tile, [&](ArrayRef<Position> rows, Index column) {
    // A tile crosses its rows, a pattern that hardware prefetchers miss.
    if (!tiling.runAxes.empty() && std::ssize(rows) == tile)
      tiles.prefetch(rows, tiling.runAxes.back(), tile);
    Bindings bindings = invariants.get(column);
    Partial partial = tiles.reduce(rows, bindings);
    storeState(
        chain.add(loadState({column, {width}, /*aligned=*/true}), partial),
        column);
  });
}

Partial ReducedColumns::mergeSegment(
    const Index &column, const Reduction &reduction,
    function_ref<Partial(Index, Lanes, Partial)> getTerms) const {
  int64_t width = loops.tiling.schedule.vector, size = loops.getSegmentSize();
  Chain across(loops.b, reduction, width, ceilDiv(size, width));
  Values state = forEachVector(
      loops.b, size, width, across.getEmpty(),
      [&](Index offset, Lanes lanes, ValueRange state) {
        Partial partial = get(column + offset, lanes);
        return across.add(state, getTerms ? getTerms(offset, lanes, partial)
                                          : partial);
      });
  return mergeLanes(loops.b, across.finish(state));
}

void emitReduce(const Loops &loops, Sink sink) {
  if (!loops.tiling.isColumns())
    return sink(getStatistic(loops.start), reduceRows(loops));
  ReducedColumns columns(loops);
  if (loops.tiling.span == 1)
    return loops.forEachColumnVector([&](const Position &at, Index column) {
      sink(at, columns.get(column, {at.lanes.width}));
    });
  loops.forEachSegment([&](const Position &along, Index column) {
    sink(getStatistic(along),
         columns.mergeSegment(column, loops.tiling.fusion.getReduction(), {}));
  });
}

//===----------------------------------------------------------------------===//
// Applying
//===----------------------------------------------------------------------===//

/// Stores the data outputs. With `prefetchNext`, fetches the input that many
/// panels on meanwhile, so that reads and writes overlap as they do in a copy.
static void apply(const Loops &loops, const Invariants &invariants,
                  const Index &prefetchNext) {
  const Tiling &tiling = loops.tiling;
  const Fusion &fusion = tiling.fusion;
  if (fusion.dataOutputs.empty())
    return;
  TileEmitter tiles(loops.b, fusion,
                    tiling.schedule.streaming ? TileEmitter::Data::Streamed
                                              : TileEmitter::Data::Unaligned);
  int64_t tile = std::min(tiling.schedule.tile, kApplyTile);
  if (tiling.isColumns())
    return loops.walkColumns(tile, [&](ArrayRef<Position> rows, Index column) {
      tiles.store(fusion.dataOutputs, rows, invariants.get(column));
    });
  loops.walkRows(tile, {}, [&](ArrayRef<Position> rows, ValueRange) {
    if (!prefetchNext.is(0) && !tiling.panelAxes.empty())
      tiles.prefetch(rows, tiling.panelAxes.back(), prefetchNext);
    tiles.store(fusion.dataOutputs, rows, invariants.get());
    return Values();
  });
}

//===----------------------------------------------------------------------===//
// Tasks
//===----------------------------------------------------------------------===//

Index getTaskPanels(const Tiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  bool grouped = fusion.reduces() && !fusion.groupSums.empty();
  return grouped && !tiling.isColumns() ? fusion.sizes[fusion.getKeptEnd() - 1]
                                        : 1;
}

/// In the rows layout, each statistic of a group is a panel.
static void emitGroupOfPanels(KernelBuilder &b, const Tiling &reducing,
                              const Tiling &applying, const Index &first) {
  const Fusion &fusion = reducing.fusion;
  TileEmitter tiles(b, fusion);
  Index size = getTaskPanels(reducing);
  Partial sums =
      Chain(b, fusion.getGroupReduction(), /*lanes=*/1, size)
          .run(size, [&](Index member) {
            Loops loops(b, reducing, first + member, /*chunk=*/0);
            Position at = getStatistic(loops.start);
            Partial partial = reduceRows(loops);
            Partial terms = tiles.getGroupTerms(at, partial);
            tiles.store(fusion.statisticOutputs, at, tiles.bind(partial));
            return terms;
          });
  buildFor(b, 0, size, 1, [&](Index member) {
    Loops loops(b, applying, first + member, /*chunk=*/0);
    Invariants invariants(loops, getScalars(fusion.dataOutputs));
    invariants.prepare(getStatistic(loops.start), 0, tiles.bindGroup(sums));
    apply(loops, invariants, /*prefetchNext=*/size);
  });
}

/// Stores the statistics of the columns, and prepares to apply them.
static void finishColumns(const Loops &loops, Invariants &invariants) {
  const Fusion &fusion = loops.tiling.fusion;
  TileEmitter tiles(loops.b, fusion);
  ReducedColumns columns(loops);
  if (!loops.getSegmentSize())
    return loops.forEachColumnVector([&](const Position &at, Index column) {
      Bindings results = tiles.bind(columns.get(column, {at.lanes.width}));
      invariants.prepare(at, column, results);
      tiles.store(fusion.statisticOutputs, at, results);
    });
  loops.forEachSegment([&](const Position &along, Index column) {
    if (fusion.groupSums.empty()) {
      Bindings results =
          tiles.bind(columns.mergeSegment(column, fusion.getReduction(), {}));
      invariants.prepareSegment(along, column, results);
      tiles.store(fusion.statisticOutputs, getStatistic(along), results);
      return;
    }
    Partial sums = columns.mergeSegment(
        column, fusion.getGroupReduction(),
        [&](Index offset, Lanes lanes, const Partial &partial) {
          Position at = along.advance(offset, lanes);
          Partial terms = tiles.getGroupTerms(at, partial);
          tiles.store(fusion.statisticOutputs, at, tiles.bind(partial));
          return terms;
        });
    invariants.prepareSegment(along, column, tiles.bindGroup(sums));
  });
}

void emitTask(KernelBuilder &b, const Fusion &fusion,
              const kernel::Schedule &schedule, const Index &panel,
              const Index &chunk) {
  Tiling reducing = getReduceTiling(fusion, schedule);
  Tiling applying = getApplyTiling(fusion, schedule);
  if (fusion.reduces() && !fusion.groupSums.empty() && !applying.isColumns())
    return emitGroupOfPanels(b, reducing, applying, panel);

  Loops loops(b, applying, panel, chunk);
  Invariants invariants(loops, getScalars(fusion.dataOutputs));
  if (!fusion.reduces()) {
    invariants.prepareAll();
  } else if (applying.isColumns()) {
    finishColumns(loops, invariants);
  } else {
    TileEmitter tiles(b, fusion);
    Bindings results = tiles.bind(reduceRows({b, reducing, panel, chunk}));
    invariants.prepare(getStatistic(loops.start), 0, results);
    tiles.store(fusion.statisticOutputs, getStatistic(loops.start), results);
  }
  apply(loops, invariants, /*prefetchNext=*/fusion.reduces() ? 1 : 0);
}

} // namespace mlir::norm::codegen
