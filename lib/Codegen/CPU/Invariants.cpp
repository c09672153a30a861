//===- Invariants.cpp - What all rows of a panel share --------------------===//

#include "Codegen/CPU/Invariants.h"

namespace mlir::norm::codegen {

Invariants::Invariants(const Loops &loops, ArrayRef<Value> roots)
    : loops(loops), values(loops.tiling.getInvariants(roots)) {
  if (loops.tiling.isColumns())
    for (Value value : values)
      held[value] = loops.allocateColumns(value.getType());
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
  if (!loops.getSegmentSize().is(0))
    loops.forEachSegment([&](const Position &along, Index column) {
      prepareSegment(along, column, Bindings());
    });
  else
    loops.forEachColumnVector([&](const Position &at, Index column) {
      prepare(at, column, Bindings());
    });
  finish();
}

void Invariants::finish() {
  for (Value value : values)
    loops.reorderForTiles(held.at(value));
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

Bindings Invariants::getAdjacent(const Index &column, int64_t vectors) const {
  auto rows = llvm::map_to_vector(llvm::seq(vectors), [&](int64_t row) {
    return get(column + row * loops.tiling.schedule.vector);
  });
  Bindings matrices;
  for (Value value : values)
    matrices[value] = stackRows(
        loops.b,
        llvm::map_to_vector(rows, [&](Bindings &row) { return row[value]; }));
  return matrices;
}

} // namespace mlir::norm::codegen
