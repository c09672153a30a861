//===- Loops.cpp - The loops of a CPU task --------------------------------===//

#include "Codegen/CPU/Loops.h"
#include "Codegen/CPU/Stash.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::norm::codegen {

static Tiling getCPUTiling(const Fusion &fusion,
                           const kernel::Schedule &schedule,
                           ArrayRef<Operand> operands) {
  int64_t rank = fusion.getRank(), begin = fusion.getKeptEnd();
  while (begin < rank - 1 && llvm::any_of(
                                 operands,
                                 [&](const Operand &each) {
                                   return getStride(each, begin, rank) ==
                                          Stride::Other;
                                 }))
    ++begin;
  return {fusion, schedule, begin};
}

Tiling getReduceTiling(const Fusion &fusion, const kernel::Schedule &schedule) {
  return getCPUTiling(fusion, schedule, fusion.getReducedInputs());
}

Tiling getWholeTiling(const Fusion &fusion, const kernel::Schedule &schedule) {
  SmallVector<Operand> operands = fusion.getAppliedInputs();
  llvm::append_range(operands, fusion.getReducedInputs());
  llvm::append_range(operands, fusion.dataOutputs);
  return getCPUTiling(fusion, schedule, operands);
}

Predicate canStream(const Tiling &tiling) {
  Predicate aligned = true;
  for (const Operand &output : tiling.fusion.dataOutputs)
    for (const Index &step : {tiling.innerSize, Index(tiling.schedule.vector)})
      aligned =
          aligned & equal(step * output.getElementBytes() % kAlignment, 0);
  return aligned;
}

int64_t getMostColumns(const kernel::Schedule &schedule) {
  return std::max(schedule.strip, schedule.maxSpan) * schedule.vector;
}

int64_t getGroupColumns(const Fusion &fusion) {
  if (!fusion.group || fusion.getKeptEnd() != fusion.getRank())
    return 0;
  return fusion.sizes.back().getConstant().value_or(0);
}

bool holdsWholeGroups(const Tiling &tiling) {
  if (!tiling.fusion.group || !tiling.isColumns())
    return true;
  int64_t size = getGroupColumns(tiling.fusion);
  return size > 0 &&
         (equal(tiling.pitch % size, 0).is(true) || tiling.strips.is(1));
}

static Value allocateOnStack(KernelBuilder &b, Type element, int64_t size) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&b.getBlock()
                                  ->getParent()
                                  ->getParentOfType<FunctionOpInterface>()
                                  .front());
  return memref::AllocaOp::create(b, MemRefType::get(size, element),
                                  b.getI64IntegerAttr(kLineBytes));
}

std::optional<Stash> makeStash(KernelBuilder &b, const Tiling &tiling) {
  std::optional<Stash> stash = findStash(tiling);
  if (stash && stash->isOnStack)
    stash->place.buffer =
        allocateOnStack(b, stash->place.scalar.getType(),
                        getStashSize(tiling).getConstant().value_or(0));
  return stash;
}

Values forEachVector(KernelBuilder &b, const Index &count, int64_t width,
                     ValueRange state,
                     function_ref<Values(Index, Lanes, ValueRange)> body) {
  Index rest = count % width, whole = count - rest;
  Values next =
      buildFor(b, 0, whole, width, state, [&](Index offset, ValueRange state) {
        return body(offset, {width}, state);
      });
  return buildFor(b, whole, count, width, next, [&](Index, ValueRange state) {
    return body(whole, {width, true, rest}, state);
  });
}

void forEachVector(KernelBuilder &b, const Index &count, int64_t width,
                   function_ref<void(Index, Lanes)> body) {
  forEachVector(b, count, width, {},
                [&](Index offset, Lanes lanes, ValueRange) {
                  body(offset, lanes);
                  return Values();
                });
}

/// Covers `count` rows with tiles of `tile`, and then shorter ones. No row is
/// masked.
static Values
forEachTile(KernelBuilder &b, const Index &count, int64_t tile,
            ValueRange state,
            function_ref<Values(Index, int64_t, ValueRange)> body) {
  Values next = state;
  Index done = 0;
  while (tile > 0) {
    Index end = count - (count - done) % tile;
    next = buildFor(b, done, end, tile, next, [&](Index row, ValueRange state) {
      return body(row, tile, state);
    });
    done = end;
    // A known rest is one tile; an unknown one takes ever shorter tiles.
    tile = (count - done).getConstant().value_or(tile > 1 ? (tile + 3) / 4 : 0);
  }
  return next;
}

Loops::Loops(KernelBuilder &b, const Tiling &tiling, const Index &panel,
             const Index &chunk)
    : b(b), tiling(tiling), start(tiling.getPanelStart(panel)), chunk(chunk),
      panel(panel) {}

Loops Loops::getNeighbour(const Index &distance) const {
  Loops moved = *this;
  if (!distance.is(0)) {
    Index &coordinate = moved.start.coordinates[tiling.panelAxes.back()];
    coordinate = coordinate + distance;
  }
  return moved;
}

Values Loops::forEachRun(const Index &begin, const Index &end, ValueRange state,
                         RunBody body) const {
  return buildFor(b, begin, end, 1, state, [&](Index run, ValueRange state) {
    return body(tiling.getRun(start, run), tiling.innerSize, state);
  });
}

Values Loops::forEachRun(ValueRange state, RunBody body) const {
  if (tiling.chunks.is(1))
    return forEachRun(0, tiling.runs, state, body);
  // A chunk may begin and end inside a run.
  int64_t width = tiling.schedule.vector;
  auto [begin, end] = getRows();
  return buildFor(b, begin / tiling.runRows, ceilDiv(end, tiling.runRows), 1,
                  state, [&](Index run, ValueRange state) {
                    Index runBegin = run * tiling.runRows;
                    Index from = max(begin - runBegin, 0) * width;
                    Index to = min((end - runBegin) * width, tiling.innerSize);
                    return body(
                        tiling.getRun(start, run).advance(from, start.lanes),
                        to - from, state);
                  });
}

Values Loops::walkRun(const Position &first, const Index &size, int64_t tile,
                      ValueRange state, RowsBody body) const {
  int64_t width = tiling.schedule.vector;
  auto getVector = [&](const Index &row) {
    return first.advance(row * width, {width});
  };
  auto walkVectors = [&](const Index &count) {
    return forEachTile(
        b, count, tile, state, [&](Index row, int64_t rows, ValueRange state) {
          auto positions = llvm::map_to_vector(
              llvm::seq(rows), [&](int64_t i) { return getVector(row + i); });
          prefetchAfter(positions);
          return body(positions, state);
        });
  };
  if (tiling.hasWholeVectors().is(true) || equal(size % width, 0).is(true))
    return walkVectors(size / width);

  // Masked accesses are slow on most CPUs, so only a tiny run gets one.
  Index vectors = ceilDiv(size, width);
  Values next = walkVectors(max(vectors - 2, 0));
  next = buildIf(b, 1 < vectors, next, [&] {
    Lanes overlapping{.width = width, .repeated = vectors * width - size};
    Position pair[] = {getVector(vectors - 2),
                       first.advance(size - width, overlapping)};
    prefetchAfter(pair);
    return body(pair, next);
  });
  return buildIf(b, equal(vectors, 1), next, [&] {
    return body(first.advance(0, {width, true, size}), next);
  });
}

std::pair<Index, Index> Loops::getElements() const {
  if (tiling.chunks.is(1))
    return {0, tiling.runs * tiling.innerSize};
  auto getElement = [&](const Index &row) {
    return row / tiling.runRows * tiling.innerSize +
           row % tiling.runRows * tiling.schedule.vector;
  };
  auto [begin, end] = getRows();
  return {getElement(begin), getElement(end)};
}

Value Loops::allocateColumns(Type element) const {
  return allocateOnStack(
      b, element, getMostColumns(tiling.schedule) + tiling.schedule.vector);
}

Index Loops::getColumnCount() const {
  if (equal(tiling.innerSize % tiling.pitch, 0).is(true))
    return tiling.pitch;
  return min(tiling.innerSize - start.inner, tiling.pitch);
}

void Loops::forEachColumnVector(PointBody body) const {
  int64_t width = tiling.schedule.vector;
  auto visit = [&](Index column, Lanes lanes) {
    body(start.advance(column, lanes), column);
  };
  if (tiling.hasWholeVectors().is(true))
    buildFor(b, 0, getColumnCount(), width,
             [&](Index column) { visit(column, {width}); });
  else
    forEachVector(b, getColumnCount(), width, visit);
}

/// The elements that arrive in the time that memory takes to answer.
static int64_t getDistance(const Fusion &fusion) {
  constexpr int64_t kBytes = 3072;
  return kBytes / fusion.getElementBytes();
}

int64_t getInputBytes(const Fusion &fusion) {
  int64_t bytes = 0;
  for (const Operand &input : fusion.inputs)
    bytes += fusion.isData(input) ? input.getElementBytes() : 0;
  return bytes;
}

Position Loops::getSpreadRow(const Position &position,
                             const Index &index) const {
  auto [begin, end] = getRows();
  Index part = (end - begin) / kStreams;
  Index spread = index % kStreams * part + index / kStreams;
  return tiling.getRow(position,
                       begin + select(index < part * kStreams, spread, index));
}

void Loops::walkColumns(const Index &first, const Index &count,
                        TileBody body) const {
  auto [begin, end] = getRows();
  Index part = (end - begin) / kStreams;
  int64_t tile = tiling.schedule.tile;
  int64_t distance = llvm::divideCeilSigned(getDistance(tiling.fusion),
                                            kStreams * tiling.columns);
  // The hardware alone keeps up with data that is likely to be in a cache.
  constexpr int64_t kCachedBytes = int64_t{8} << 20;
  Index bytes = product(tiling.fusion.sizes) * getInputBytes(tiling.fusion);
  Index onward = select(bytes <= kCachedBytes, 0, distance);
  bool prefetches = !tiling.runAxes.empty() && !onward.is(0);
  forEachTile(b, count, tile, {}, [&](Index row, int64_t rows, ValueRange) {
    SmallVector<Position> starts, ahead;
    for (int64_t i : llvm::seq(rows)) {
      if (rows != tile || tile % kStreams != 0) {
        starts.push_back(getSpreadRow(start, first + row + i));
        continue;
      }
      Index spread = begin + (first + row) / kStreams +
                     (i % kStreams * part + i / kStreams);
      starts.push_back(tiling.getRow(start, spread));
      if (prefetches)
        ahead.push_back(tiling.getRow(start, spread + onward));
    }
    forEachColumnVector([&](const Position &at, Index column) {
      for (const Position &each : ahead)
        prefetchLines(each.advance(column, {}), 1);
      body(llvm::map_to_vector(starts,
                               [&](const Position &each) {
                                 return each.advance(column, at.lanes);
                               }),
           column);
    });
    return Values();
  });
}

void Loops::walkColumnsInOrder(TileBody body) const {
  auto [begin, end] = getRows();
  int64_t width = tiling.schedule.vector;
  Index count = getColumnCount();
  buildFor(b, begin, end, 1, [&](Index row) {
    Position first = tiling.getRow(start, row), ahead = getRowAhead(row);
    forEachTile(b, count / width, tiling.schedule.tile, {},
                [&](Index vector, int64_t vectors, ValueRange) {
                  prefetchLines(ahead.advance(vector * width, {}), vectors);
                  body(llvm::map_to_vector(llvm::seq(vectors),
                                           [&](int64_t i) {
                                             return first.advance(
                                                 (vector + i) * width, {width});
                                           }),
                       vector * width);
                  return Values();
                });
    if (!tiling.hasWholeVectors().is(true)) {
      Index rest = count % width;
      buildIf(b, 0 < rest, [&] {
        body(first.advance(count - rest, {width, true, rest}), count - rest);
      });
    }
  });
}

bool Loops::splitsPairs() const {
  const Fusion &fusion = tiling.fusion;
  auto isBF16 = [](const Operand &each) {
    return each.scalar.getType().isBF16();
  };
  auto isLoadedFreely = [&](const Operand &input) {
    return isBF16(input) || tiling.isColumns() ||
           getStride(input, tiling.innerBegin, fusion.getRank()) ==
               Stride::Zero;
  };
  return llvm::all_of(fusion.getData(), isBF16) &&
         llvm::all_of(fusion.inputs, isLoadedFreely);
}

TileEmitter Loops::getTiles() const {
  TileEmitter tiles(b, tiling.fusion,
                    tiling.schedule.streaming ? TileEmitter::Data::Streamed
                                              : TileEmitter::Data::Unaligned);
  tiles.splitPairsIf(splitsPairs());
  tiles.accumulateInto(accumulator);
  std::optional<Stash> located = stash;
  if (located)
    located->locate = [this](const Position &at) {
      Index run = getOffset(tiling.fusion, tiling.runAxes, at);
      return run * getStashPitch(tiling) + (at.inner - start.inner);
    };
  tiles.stashIn(located);
  return tiles;
}

void Loops::reorder(Value array,
                    function_ref<Value(KernelBuilder &, Value)> shuffle) const {
  if (!splitsPairs())
    return;
  int64_t width = tiling.schedule.vector;
  buildFor(b, 0, getColumnCount(), width, [&](Index column) {
    Access access{column, {width}};
    store(b, shuffle(b, load(b, array, access)), array, access);
  });
}

void Loops::reorderForTiles(Value array) const { reorder(array, splitPairs); }
void Loops::reorderFromTiles(Value array) const { reorder(array, joinPairs); }

/// Whether each run is followed in memory by the next, or by the next panel.
static bool hasAdjacentRuns(const Tiling &tiling) {
  return tiling.runAxes.empty() ||
         tiling.runAxes.back() == tiling.innerBegin - 1;
}

void Loops::prefetchLines(const Position &first, int64_t vectors) const {
  SmallVector<Operand> operands = tiling.fusion.inputs;
  if (stash && !stash->isOnStack)
    operands.push_back(stash->place);
  // A store fetches its line too, and the hardware follows only a few runs.
  if (!tiling.schedule.streaming && !tiling.isColumns() &&
      !hasAdjacentRuns(tiling))
    operands.append(tiling.fusion.dataOutputs);
  for (const Operand &operand : operands) {
    int64_t line = kLineBytes / operand.getElementBytes();
    for (int64_t i = 0; i < vectors * tiling.schedule.vector; i += line)
      TileEmitter(b, tiling.fusion).prefetch(operand, first.advance(i, {}));
  }
}

void Loops::prefetchAfter(ArrayRef<Position> rows) const {
  // A shorter run than this many distances ends too soon to look ahead in it.
  constexpr int64_t kLongRun = 4;
  int64_t distance = getDistance(tiling.fusion);
  Position ahead = rows.front();
  Index onward = distance;
  if (!hasAdjacentRuns(tiling)) {
    // The next panel's runs follow this one's, and may all wait in the cache.
    Index bytes = tiling.runs * tiling.innerSize * getInputBytes(tiling.fusion);
    Predicate isLong = kLongRun * distance <= tiling.innerSize;
    Predicate isNear = bytes <= kNearBytes;
    Index &run = ahead.coordinates[tiling.runAxes.back()];
    run = run + select(isLong, 0,
                       select(isNear, 0, ceilDiv(distance, tiling.innerSize)));
    onward = select(isLong, distance, select(isNear, tiling.innerSize, 0));
  }
  ahead.inner = ahead.inner + onward;
  prefetchLines(ahead, std::ssize(rows));
}

Position Loops::getRowAhead(const Index &row) const {
  int64_t distance = getDistance(tiling.fusion);
  if (tiling.runAxes.empty())
    return start.advance(distance, {});
  // A small panel that was just reduced is near, so the next one is fetched.
  Index bytes = tiling.rows * (tiling.pitch * getInputBytes(tiling.fusion));
  Predicate isNear = (bytes <= 2 * kNearBytes) & tiling.fusion.reduces();
  return tiling.getRow(
      tiling.getPanelStart(panel + select(isNear, 1, 0)),
      row +
          select(isNear, 0, llvm::divideCeilSigned(distance, tiling.columns)));
}

Index Loops::getSegmentSize() const {
  if (!tiling.isColumns())
    return 0;
  if (tiling.span != 1)
    return tiling.fusion.getSpanSize();
  return holdsWholeGroups(tiling) ? getGroupColumns(tiling.fusion) : 0;
}

void Loops::forEachSegment(PointBody body) const {
  const Fusion &fusion = tiling.fusion;
  Index size = getSegmentSize();
  int64_t rank = fusion.getRank();
  // With a single group there is no axis that numbers the segments.
  bool numbered = tiling.innerBegin < rank - 1;
  buildFor(b, 0, getColumnCount(), size, [&](Index column) {
    Position along{start.coordinates, tiling.innerBegin + numbered, rank};
    if (numbered)
      along.coordinates[tiling.innerBegin] = (start.inner + column) / size;
    body(along, column);
  });
}

} // namespace mlir::norm::codegen
