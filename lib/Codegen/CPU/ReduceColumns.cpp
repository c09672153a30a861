//===- ReduceColumns.cpp - Reducing a chunk of the columns layout ---------===//

#include "Codegen/CPU/ReduceColumns.h"
#include "Codegen/CPU/Deviations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::norm::codegen {

/// The rows whose sums each column adds plainly, before they join a chain.
static constexpr int64_t kBandRows = 64,
                         kFirstBandRows = kBandRows / kMaxExcess;

ColumnChains::ColumnChains(const Loops &loops, const Chain &chain)
    : chain(chain), loops(loops) {
  for (Value value : chain.getEmpty())
    arrays.push_back(isa<VectorType>(value.getType())
                         ? loops.allocateColumns(getElementTypeOrSelf(value))
                         : Value());
}

Values ColumnChains::load(const Index &column, const Index &rows) const {
  Values state = chain.getEmpty();
  for (auto [value, array] : llvm::zip(state, arrays))
    if (array)
      value = codegen::load(loops.b, array,
                            {column, {loops.tiling.schedule.vector}});
  if (!arrays.front())
    state.front() = toFloat(loops.b, rows, state.front());
  return state;
}

void ColumnChains::store(ValueRange state, const Index &column) const {
  for (auto [value, array] : llvm::zip(state, arrays))
    if (array)
      codegen::store(loops.b, value, array,
                     {column, {loops.tiling.schedule.vector}});
}

void ColumnChains::add(const Partial &next, const Index &column,
                       const Index &rows) const {
  store(chain.add(load(column, rows), next), column);
}

void ColumnChains::reorderFromTiles() const {
  for (Value array : arrays)
    if (array)
      loops.reorderFromTiles(array);
}

/// Each band is taken about the mean of the rows before it, of which there are
/// enough for `kMaxExcess`. So the first band is short, and starts from the
/// mean of its own first rows.
ReducedColumns::ReducedColumns(const Loops &loops, const Phase &phase,
                               const Invariants &invariants)
    : phase(phase), loops(loops),
      totals(
          loops,
          Chain(loops.b, phase.reduction, loops.tiling.schedule.vector,
                ceilDiv(loops.tiling.chunkRows, kBandRows) + 1,
                phase.mask ? Chain::Counts::PerLane : Chain::Counts::Shared)) {
  startTotals(invariants);

  auto [begin, end] = loops.getRows();
  Index size = end - begin, bands = ceilDiv(size, kBandRows);
  bool centered = takesPlainMoments(phase);
  if (centered)
    bands = bands + select(kFirstBandRows < size, 1, 0);
  auto getStart = [&](const Index &band) {
    if (!centered)
      return band * kBandRows;
    Index early = min(band, 1) * kFirstBandRows;
    return max(early, (band - 1) * kBandRows);
  };
  buildFor(loops.b, 0, bands, 1, [&](Index band) {
    Index from = getStart(band);
    addBand(invariants, from, min(getStart(band + 1), size) - from);
  });
  totals.reorderFromTiles();
}

void ReducedColumns::startTotals(const Invariants &invariants) const {
  auto [begin, end] = loops.getRows();
  loops.forEachColumnVector([&](const Position &at, Index column) {
    auto guess = [&] {
      SmallVector<Position> rows;
      for (int64_t i : llvm::seq(kFirstBandRows / kMaxExcess))
        rows.push_back(loops.getSpreadRow(at, min(i, end - begin - 1)));
      Bindings bindings = invariants.get(column);
      return Values{loops.getTiles().reduce(phase, rows, bindings).getMean()};
    };
    Values state = totals.chain.getEmpty();
    if (takesPlainMoments(phase))
      state[1] = buildIf(loops.b, begin < end, state[1], guess).front();
    totals.store(state, column);
  });
}

void ReducedColumns::addBand(const Invariants &invariants, const Index &first,
                             const Index &rows) const {
  const kernel::Schedule &schedule = loops.tiling.schedule;
  bool centered = takesPlainMoments(phase);
  ColumnChains band(
      loops, Chain(loops.b, centered ? getSums(phase, 2) : phase.reduction,
                   schedule.vector, ceilDiv(kBandRows, schedule.tile)));
  auto getCenter = [&](const Index &column) {
    return totals.get(column).getMean();
  };
  loops.forEachColumnVector([&](const Position &, Index column) {
    band.store(band.chain.getEmpty(), column);
  });
  auto addTile = [&](ArrayRef<Position> tile, Index column) {
    Bindings bindings = invariants.get(column);
    TileEmitter tiles = loops.getTiles();
    band.add(centered
                 ? tiles.sumDeviations(phase, tile, getCenter(column), bindings)
                 : tiles.reduce(phase, tile, bindings),
             column);
  };
  loops.walkColumns(first, rows, addTile);
  loops.forEachColumnVector([&](const Position &, Index column) {
    Partial partial = band.get(column);
    if (centered)
      partial = getMoments(loops.b, getCenter(column), rows, partial);
    totals.add(partial, column, first);
  });
}

Partial ReducedColumns::get(const Index &column) const {
  auto [begin, end] = loops.getRows();
  Partial partial = totals.get(column, end - begin);
  if (partial.isMoments())
    partial.values[2] = clampM2(loops.b, partial.getM2());
  return partial;
}

Partial ReducedColumns::mergeSegment(
    const Reduction &reduction,
    function_ref<Partial(Index, Lanes)> getTerms) const {
  KernelBuilder &b = loops.b;
  const kernel::Schedule &schedule = loops.tiling.schedule;
  int64_t width = schedule.vector;
  Index size = loops.getSegmentSize();
  Chain across(b, reduction, width,
               ceilDiv(size.getConstant().value_or(schedule.maxSpan), width));
  Values state = forEachVector(
      b, size, width, across.getEmpty(),
      [&](Index offset, Lanes lanes, ValueRange state) {
        return across.add(state, getTerms(offset, lanes).keep(b, lanes));
      });
  return mergeLanes(b, across.finish(state));
}

Partial ReducedColumns::mergeSegment(const Index &column) const {
  KernelBuilder &b = loops.b;
  if (!takesPlainMoments(phase))
    return mergeSegment(phase.reduction, [&](Index offset, Lanes) {
      return get(column + offset);
    });

  // With equal counts, two passes over the means need no division.
  Partial first = get(column);
  VectorType type = first.getType();
  Value center = extract(b, first.getMean(), 0);
  auto sumOver = [&](function_ref<Value(const Partial &, Value)> getTerm) {
    return mergeSegment(
               getSums(phase, 1),
               [&](Index offset, Lanes) {
                 Partial each = get(column + offset);
                 Value deviation = arith::SubFOp::create(
                     b, each.getMean(), broadcast(b, center, type));
                 deviation =
                     arith::AddFOp::create(b, deviation, each.meanError);
                 return Partial{ReductionKind::Sum, {getTerm(each, deviation)}};
               })
        .values.front();
  };
  Index size = loops.getSegmentSize();
  Value shift =
      divide(b, sumOver([](const Partial &, Value d) { return d; }), size);
  Value m2 = sumOver([&](const Partial &each, Value d) -> Value {
    d = arith::SubFOp::create(b, d, broadcast(b, shift, type));
    Value weighted =
        arith::MulFOp::create(b, d, broadcast(b, each.getCount(), type));
    return math::FmaOp::create(b, weighted, d, each.getM2());
  });
  return Partial::getMoments(
      arith::MulFOp::create(b, first.getCount(), toFloat(b, size, center)),
      arith::AddFOp::create(b, broadcast(b, center, shift.getType()), shift),
      m2);
}

} // namespace mlir::norm::codegen
