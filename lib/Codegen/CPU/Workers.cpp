//===- Workers.cpp - The loops of a CPU task ------------------------------===//

#include "CPU/Workers.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Interfaces/FunctionInterfaces.h"

namespace mlir::norm::codegen {

/// Applying has no dependent chains to hide, so a short tile is enough.
static constexpr int64_t kApplyTile = 4;

Tiling getCPUTiling(const Fusion &fusion, const kernel::Schedule &schedule,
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

Tiling getApplyTiling(const Fusion &fusion, const kernel::Schedule &schedule) {
  SmallVector<Operand> operands = fusion.getAppliedInputs();
  llvm::append_range(operands, fusion.dataOutputs);
  return getCPUTiling(fusion, schedule, operands);
}

//===----------------------------------------------------------------------===//
// Loops
//===----------------------------------------------------------------------===//

Value CPUWorker::allocateOnStack(Type element, int64_t size) {
  constexpr int64_t kCacheLine = 64;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&b.getBlock()
                                  ->getParent()
                                  ->getParentOfType<FunctionOpInterface>()
                                  .front());
  return memref::AllocaOp::create(b, MemRefType::get(size, element),
                                  b.getI64IntegerAttr(kCacheLine));
}

/// Covers `count` elements with whole vectors, and then one partial vector.
Values
CPUWorker::forEachVector(const Index &count, int64_t width, ValueRange state,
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

/// Covers `count` rows with tiles of `tile`, and then shorter ones. No row is
/// masked.
Values
CPUWorker::forEachTile(const Index &count, int64_t tile, ValueRange state,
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

/// Visits the chunk's tiles in the rows layout.
Values CPUWorker::walkRows(const Tiling &tiling, int64_t tile, ValueRange state,
                           TileBody body) {
  int64_t width = tiling.schedule.vector;
  Position start = tiling.getPanelStart(panel);
  auto walkRun = [&](const Position &first, const Index &size,
                     ValueRange state) {
    Values next = forEachTile(
        size / width, tile, state,
        [&](Index row, int64_t rows, ValueRange state) {
          return body(llvm::map_to_vector(llvm::seq(rows),
                                          [&](int64_t i) {
                                            return first.advance(
                                                (row + i) * width, {width});
                                          }),
                      state);
        });
    if (tiling.hasWholeVectors().is(true))
      return next;
    Index rest = size % width;
    return buildFor(b, 0, rest, width, next, [&](Index, ValueRange state) {
      return body(first.advance(size - rest, {width, true, rest}), state);
    });
  };

  if (tiling.chunks.is(1))
    return buildFor(
        b, 0, tiling.runs, 1, state, [&](Index run, ValueRange state) {
          return walkRun(tiling.getRun(start, run), tiling.innerSize, state);
        });
  // A chunk may begin and end inside a run.
  auto [begin, end] = tiling.getChunkRows(chunk);
  return buildFor(b, begin / tiling.runRows, ceilDiv(end, tiling.runRows), 1,
                  state, [&](Index run, ValueRange state) {
                    Index runBegin = run * tiling.runRows;
                    Index from = max(begin - runBegin, 0) * width;
                    Index to = min((end - runBegin) * width, tiling.innerSize);
                    return walkRun(
                        tiling.getRun(start, run).advance(from, start.lanes),
                        to - from, state);
                  });
}

Index CPUWorker::getColumnCount(const Tiling &tiling, const Position &start) {
  if (equal(tiling.innerSize % tiling.columns, 0).is(true))
    return tiling.columns;
  return min(tiling.innerSize - start.inner, tiling.columns);
}

/// Visits the chunk's tiles in the columns layout, each with its first column.
void CPUWorker::walkColumns(
    const Tiling &tiling, int64_t tile,
    function_ref<void(ArrayRef<Position>, Index)> body) {
  int64_t width = tiling.schedule.vector;
  Position start = tiling.getPanelStart(panel);
  Index columns = getColumnCount(tiling, start);
  auto [begin, end] = tiling.getChunkRows(chunk);
  auto walkTile = [&](Index row, int64_t rows, ValueRange) {
    SmallVector<Position> starts =
        llvm::map_to_vector(llvm::seq(rows), [&](int64_t i) {
          return tiling.getRow(start, begin + row + i);
        });
    auto visit = [&](Index column, Lanes lanes, ValueRange) {
      body(llvm::map_to_vector(starts,
                               [&](const Position &each) {
                                 return each.advance(column, lanes);
                               }),
           column);
      return Values();
    };
    if (!tiling.hasWholeVectors().is(true))
      return forEachVector(columns, width, {}, visit);
    return buildFor(b, 0, columns, width, {}, [&](Index column, ValueRange) {
      return visit(column, {width}, {});
    });
  };
  forEachTile(end - begin, tile, {}, walkTile);
}

/// Visits the panel's statistics, each with its first column: a vector of them
/// at a time if they are adjacent, else one by one.
void CPUWorker::forEachStatistic(
    const Tiling &tiling, function_ref<void(const Position &, Index)> body) {
  Position start = tiling.getPanelStart(panel);
  if (!tiling.isColumns())
    return body(start.getFirstLane(tiling.fusion), 0);
  Index columns = getColumnCount(tiling, start);
  if (tiling.span > 1)
    return buildFor(b, 0, columns, tiling.span, [&](Index column) {
      Position point = start.advance(column, {}).getFirstLane(tiling.fusion);
      std::fill(point.coordinates.begin() + tiling.innerBegin + 1,
                point.coordinates.end(), 0);
      body(point, column);
    });
  forEachVector(columns, tiling.schedule.vector, {},
                [&](Index column, Lanes lanes, ValueRange) {
                  body(start.advance(column, lanes), column);
                  return Values();
                });
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

void CPUWorker::reduce(const Tiling &tiling, Sink sink) {
  if (tiling.isColumns())
    return reduceColumns(tiling, sink);
  const kernel::Schedule &schedule = tiling.schedule;
  TileEmitter tiles(b, tiling.fusion);
  auto type =
      VectorType::get(schedule.vector, tiling.fusion.getStatisticsType());
  // A partial vector leaves the lanes with different counts.
  Type countType =
      tiling.hasWholeVectors().is(true) ? type.getElementType() : type;
  // Each run ends in a few short tiles.
  MomentsChain chain(b, type, countType,
                     tiling.rows / schedule.tile + tiling.runs * 2);
  Values state =
      walkRows(tiling, schedule.tile, chain.getEmpty(),
               [&](ArrayRef<Position> rows, ValueRange state) {
                 Bindings bindings;
                 return chain.add(state, tiles.reduce(rows, bindings));
               });
  Moments moments = mergeLanes(b, MomentsChain::finish(state));
  forEachStatistic(tiling,
                   [&](const Position &point, Index) { sink(point, moments); });
}

void CPUWorker::reduceColumns(const Tiling &tiling, Sink sink) {
  const Fusion &fusion = tiling.fusion;
  int64_t width = tiling.schedule.vector, tile = tiling.schedule.tile;
  TileEmitter tiles(b, fusion);
  auto type = VectorType::get(width, fusion.getStatisticsType());
  MomentsChain chain(b, type, type, ceilDiv(tiling.chunkRows, tile));

  // The chain of each column waits on the stack between tiles.
  Values empty = chain.getEmpty();
  Values arrays = llvm::map_to_vector(empty, [&](Value) {
    return allocateOnStack(type.getElementType(), tiling.columns);
  });
  auto loadState = [&](const Access &access) {
    return llvm::map_to_vector(
        arrays, [&](Value array) { return load(b, array, access); });
  };
  auto storeState = [&](ValueRange state, const Index &column) {
    for (auto [value, array] : llvm::zip(state, arrays))
      store(b, value, array, {column, {width}, /*aligned=*/true});
  };
  buildFor(b, 0, tiling.columns, width,
           [&](Index column) { storeState(empty, column); });
  walkColumns(tiling, tile, [&](ArrayRef<Position> rows, Index column) {
    // A tile crosses its rows, a pattern that hardware prefetchers miss.
    if (!tiling.runAxes.empty() && std::ssize(rows) == tile)
      tiles.prefetch(rows, tiling.runAxes.back(), tile);
    Bindings bindings;
    Moments moments = tiles.reduce(rows, bindings);
    storeState(
        chain.add(loadState({column, {width}, /*aligned=*/true}), moments),
        column);
  });

  forEachStatistic(tiling, [&](const Position &position, Index column) {
    if (tiling.span == 1)
      return sink(position, MomentsChain::finish(loadState({column, {width}})));
    Index vectors = ceilDiv(tiling.span, width);
    MomentsChain across(b, type, type, vectors);
    sink(position, mergeLanes(b, across.run(vectors, [&](Index vector) {
           Index offset = vector * width;
           return MomentsChain::finish(loadState(
               {column + offset, {width, true, tiling.span - offset}}));
         })));
  });
}

//===----------------------------------------------------------------------===//
// Applying
//===----------------------------------------------------------------------===//

void CPUWorker::prepare(const Tiling &tiling, const Position &position,
                        const Bindings &moments) {
  const Fusion &fusion = tiling.fusion;
  TileEmitter tiles(b, fusion);
  Values values = tiling.getInvariants();
  if (!tiling.isColumns()) {
    invariants = tiles.bind(values, position, moments);
    return;
  }

  for (Value value : values)
    if (!invariants.contains(value))
      invariants[value] = allocateOnStack(value.getType(), tiling.columns);
  auto spill = [&](const Position &at, const Index &column) {
    Bindings vectors = tiles.bind(values, at, moments);
    for (Value value : values)
      store(b, vectors[value], invariants[value], {column, at.lanes});
  };
  Index stripStart = tiling.getPanelStart(panel).inner;
  if (tiling.span == 1)
    return spill(position, position.inner - stripStart);
  Index first =
      position.coordinates[tiling.innerBegin] * tiling.span - stripStart;
  Position along{position.coordinates, tiling.innerBegin + 1, fusion.getRank()};
  forEachVector(tiling.span, tiling.schedule.vector, {},
                [&](Index offset, Lanes lanes, ValueRange) {
                  spill(along.advance(offset, lanes), first + offset);
                  return Values();
                });
}

void CPUWorker::prepare(const Tiling &tiling) {
  forEachStatistic(tiling, [&](const Position &position, Index) {
    prepare(tiling, position, Bindings());
  });
}

void CPUWorker::apply(const Tiling &tiling, bool prefetchNext) {
  const Fusion &fusion = tiling.fusion;
  TileEmitter tiles(b, fusion,
                    tiling.schedule.streaming ? TileEmitter::Data::Streamed
                                              : TileEmitter::Data::Unaligned);
  int64_t tile = std::min(tiling.schedule.tile, kApplyTile);
  if (tiling.isColumns())
    return walkColumns(
        tiling, tile, [&](ArrayRef<Position> rows, Index column) {
          Bindings bindings;
          for (Value value : tiling.getInvariants())
            bindings[value] =
                load(b, invariants[value], {column, rows.front().lanes});
          tiles.store(fusion.dataOutputs, rows, bindings);
        });

  walkRows(tiling, tile, {}, [&](ArrayRef<Position> rows, ValueRange) {
    if (prefetchNext && !tiling.panelAxes.empty())
      tiles.prefetch(rows, tiling.panelAxes.back(), 1);
    tiles.store(fusion.dataOutputs, rows, invariants);
    return Values();
  });
}

} // namespace mlir::norm::codegen
