//===- ReduceRows.cpp - Reducing a chunk of the rows layout ---------------===//

#include "Codegen/CPU/ReduceRows.h"
#include "Codegen/CPU/Deviations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::norm::codegen {

/// The tiles that are added plainly, before their sum joins a long chain.
static constexpr int64_t kBandTiles = 8;

/// The whole runs that a band has tiles for, or 0.
static Index countBandRuns(const Tiling &tiling) {
  Index tiles = ceilDiv(tiling.runRows, tiling.schedule.tile) +
                select(tiling.hasWholeVectors(), 0, 1);
  return tiling.chunks.is(1) && !tiling.runs.is(1) ? kBandTiles / tiles : 0;
}

/// Merges what `reduceTile` gives for each tile of the chunk, and all lanes.
/// Tiles join a *band*, which is part of a long run or some short ones.
static Partial
mergeTiles(const Loops &loops, const Reduction &reduction,
           const Companion &companion,
           function_ref<Partial(ArrayRef<Position>)> reduceTile) {
  KernelBuilder &b = loops.b;
  const Tiling &tiling = loops.tiling;
  int64_t width = tiling.schedule.vector, tile = tiling.schedule.tile;
  int64_t band = kBandTiles * tile * width;
  Index runs = max(countBandRuns(tiling), 1);
  Index count = ceilDiv(tiling.runs, runs) * ceilDiv(tiling.innerSize, band);
  Chain bands(b, reduction, width, count);
  Chain tiles(b, reduction, width, kBandTiles);
  auto addTiles = [&](const Position &first, Index size, ValueRange inner) {
    return loops.walkRun(first, size, tile, inner,
                         [&](ArrayRef<Position> rows, ValueRange inner) {
                           // In the other order, the tile's loads would be
                           // spilled across the branch.
                           buildIf(b, companion.condition,
                                   [&] { companion.visitTile(rows); });
                           return tiles.add(inner, reduceTile(rows));
                         });
  };
  auto addBand = [&](ValueRange state, const Values &inner) {
    return count.is(1) ? inner : bands.add(state, tiles.finish(inner));
  };
  auto addLongRun = [&](const Position &first, Index size, ValueRange state) {
    return forEachVector(
        b, size, band, state, [&](Index offset, Lanes lanes, ValueRange state) {
          Position from = first.advance(offset, {width});
          return addBand(state, addTiles(from, lanes.count.value_or(band),
                                         tiles.getEmpty()));
        });
  };
  // Runs of a dynamic size may still be long, and then come one at a time.
  auto addShortRuns = [&](Index run, ValueRange state) {
    Index end = min(run + runs, tiling.runs);
    return buildFor(b, 0, tiling.innerSize, band, state,
                    [&](Index offset, ValueRange state) {
                      auto addPiece = [&](const Position &first, Index size,
                                          ValueRange inner) {
                        return addTiles(first.advance(offset, {width}),
                                        min(size - offset, band), inner);
                      };
                      return addBand(state, loops.forEachRun(run, end,
                                                             tiles.getEmpty(),
                                                             addPiece));
                    });
  };
  Values state = bands.getEmpty();
  state = runs.is(1) ? loops.forEachRun(state, addLongRun)
                     : buildFor(b, 0, tiling.runs, runs, state, addShortRuns);
  return mergeLanes(b, bands.finish(state));
}

/// The mean of a few values from all over the chunk.
static Value guessMean(const Loops &loops, const Phase &phase,
                       const Invariants &invariants) {
  // Multiples of the golden ratio fall in step with no image's rows.
  constexpr int64_t kSamples = 8, kStep = 633, kPeriod = 1024;
  KernelBuilder &b = loops.b;
  const Tiling &tiling = loops.tiling;
  auto [begin, end] = loops.getElements();
  Value zero = buildZero(b, VectorType::get(1, phase.reduction.types.front()));
  auto sample = [&] {
    SmallVector<Position> points;
    for (int64_t i : llvm::seq_inclusive<int64_t>(1, kSamples)) {
      Index element = begin + (end - begin) * (i * kStep % kPeriod) / kPeriod;
      points.push_back(tiling.getRun(loops.start, element / tiling.innerSize)
                           .advance(element % tiling.innerSize, {}));
    }
    Bindings bindings = invariants.get();
    return Values{TileEmitter(b, tiling.fusion)
                      .reduce(phase, points, bindings)
                      .getMean()};
  };
  return buildIf(b, begin < end, zero, sample).front();
}

/// One pass about a guess of the mean is nearly always accurate, and shows
/// when it is not. A second pass, about the mean that it found, then is.
static Partial takeMoments(const Loops &loops, const Phase &phase,
                           const Invariants &invariants,
                           const Companion &companion) {
  KernelBuilder &b = loops.b;
  auto [begin, end] = loops.getElements();
  Index count = end - begin;
  Value guess = guessMean(loops, phase, invariants);
  Type type = guess.getType();
  auto pass = [&](OpBuilder &, Location, ValueRange carried) {
    Value center = carried[0], isFirst = carried[1];
    Companion once{companion.condition & Predicate(b, isFirst),
                   companion.visitTile};
    Partial sums = mergeTiles(loops, getSums(phase, 2), once,
                              [&](ArrayRef<Position> rows) {
                                return loops.getTiles().sumDeviations(
                                    phase, rows, center, invariants.get());
                              });
    Partial moments = getMoments(b, center, count, sums);
    // As a difference, which is NaN if the squares have overflowed.
    Value excess = math::FmaOp::create(b, extract(b, moments.getM2(), 0),
                                       toFloat(b, -kMaxExcess, center),
                                       extract(b, sums.values[1], 0));
    Value isFar = arith::CmpFOp::create(b, arith::CmpFPredicate::UGT, excess,
                                        toFloat(b, 0, center));
    Value mean = arith::AddFOp::create(b, center, moments.meanError);
    scf::ConditionOp::create(b, arith::AndIOp::create(b, isFirst, isFar),
                             ValueRange{mean, moments.getM2()});
  };
  auto loop = scf::WhileOp::create(
      b, TypeRange{type, type}, ValueRange{guess, Predicate(true).get(b)}, pass,
      [&](OpBuilder &, Location, ValueRange results) {
        scf::YieldOp::create(b,
                             ValueRange{results[0], Predicate(false).get(b)});
      });
  return Partial::getMoments(toFloat(b, count, guess), loop.getResult(0),
                             clampM2(b, loop.getResult(1)));
}

Partial reduceRows(const Loops &loops, const Phase &phase,
                   const Bindings &known, const Companion &companion) {
  Invariants invariants(loops, phase.getOperands());
  invariants.prepare(getStatistic(loops.start), 0, known);
  if (takesPlainMoments(phase))
    return takeMoments(loops, phase, invariants, companion);
  return mergeTiles(loops, phase.reduction, companion,
                    [&](ArrayRef<Position> rows) {
                      Bindings bindings = invariants.get();
                      return loops.getTiles().reduce(phase, rows, bindings);
                    });
}

} // namespace mlir::norm::codegen
