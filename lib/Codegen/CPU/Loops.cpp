//===- Loops.cpp - The loops of a CPU task --------------------------------===//

#include "CPU/Loops.h"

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

Tiling getApplyTiling(const Fusion &fusion, const kernel::Schedule &schedule) {
  SmallVector<Operand> operands = fusion.getAppliedInputs();
  llvm::append_range(operands, fusion.dataOutputs);
  return getCPUTiling(fusion, schedule, operands);
}

int64_t getGroupColumns(const Fusion &fusion) {
  if (fusion.groupSums.empty() || fusion.getKeptEnd() != fusion.getRank())
    return 0;
  return fusion.sizes.back().getConstant().value_or(0);
}

bool holdsWholeGroups(const Tiling &tiling) {
  if (tiling.fusion.groupSums.empty() || !tiling.isColumns())
    return true;
  int64_t size = getGroupColumns(tiling.fusion);
  return size > 0 && (tiling.columns % size == 0 || tiling.strips.is(1));
}

Value allocateOnStack(KernelBuilder &b, Type element, int64_t size) {
  constexpr int64_t kCacheLine = 64;
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(&b.getBlock()
                                  ->getParent()
                                  ->getParentOfType<FunctionOpInterface>()
                                  .front());
  return memref::AllocaOp::create(b, MemRefType::get(size, element),
                                  b.getI64IntegerAttr(kCacheLine));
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
    : b(b), tiling(tiling), start(tiling.getPanelStart(panel)), chunk(chunk) {}

Values Loops::walkRows(int64_t tile, ValueRange state, RowsBody body) const {
  int64_t width = tiling.schedule.vector;
  auto walkRun = [&](const Position &first, const Index &size,
                     ValueRange state) {
    Values next = forEachTile(
        b, size / width, tile, state,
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

Index Loops::getColumnCount() const {
  if (equal(tiling.innerSize % tiling.columns, 0).is(true))
    return tiling.columns;
  return min(tiling.innerSize - start.inner, tiling.columns);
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

void Loops::walkColumns(int64_t tile, ColumnsBody body) const {
  auto [begin, end] = tiling.getChunkRows(chunk);
  auto walkTile = [&](Index row, int64_t rows, ValueRange) {
    SmallVector<Position> starts =
        llvm::map_to_vector(llvm::seq(rows), [&](int64_t i) {
          return tiling.getRow(start, begin + row + i);
        });
    forEachColumnVector([&](const Position &at, Index column) {
      body(llvm::map_to_vector(starts,
                               [&](const Position &each) {
                                 return each.advance(column, at.lanes);
                               }),
           column);
    });
    return Values();
  };
  forEachTile(b, end - begin, tile, {}, walkTile);
}

int64_t Loops::getSegmentSize() const {
  if (!tiling.isColumns())
    return 0;
  if (tiling.span > 1)
    return tiling.span;
  return holdsWholeGroups(tiling) ? getGroupColumns(tiling.fusion) : 0;
}

void Loops::forEachSegment(PointBody body) const {
  const Fusion &fusion = tiling.fusion;
  int64_t size = getSegmentSize(), rank = fusion.getRank();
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
