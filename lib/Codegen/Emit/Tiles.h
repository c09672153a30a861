//===- Tiles.h - A fusion's body on one tile --------------------*- C++ -*-===//
//
// A *tile* is a few rows of one vector each. The body's ops are applied to each
// row. Moments and sums down the rows are left as `norm.moments` and `norm.sum`
// on small static tensors, which later become linalg reductions.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_EMIT_TILES_H
#define NORM_CODEGEN_EMIT_TILES_H

#include "Codegen/Emit/Partial.h"

namespace mlir::norm::codegen {

/// Merges terms that are reduced across the panels into a worker's own results,
/// of which there is one for each point of the reduced axes.
using Accumulator = function_ref<void(const Partial &terms, const Access &)>;

/// Where a value that the last phase computes waits until it is applied.
struct Stash {
  /// An output with that value for its scalar, or else an array for one panel.
  Operand place;
  bool isOnStack = false;
  /// Finds a position in that array.
  std::function<Index(const Position &)> locate = {};
};

class TileEmitter {
public:
  /// What may be assumed of whole vectors of the data-sized operands.
  enum class Data : uint8_t {
    Unaligned,
    Aligned,
    /// The outputs are aligned, and will not be read while still in a cache.
    Streamed
  };

  TileEmitter(KernelBuilder &b, const Fusion &fusion,
              Data data = Data::Unaligned)
      : b(b), fusion(fusion), data(data) {}

  /// From here on, vectors hold their even lanes first, bindings and results
  /// included. Each half of a pair of bf16 is then one instruction from an f32.
  void splitPairsIf(bool condition) { splitsPairs = condition; }

  /// Takes whole vectors of an input that is not data to be aligned too.
  void assumeAligned(const Operand &input) { aligned.insert(input.scalar); }

  void stashIn(const std::optional<Stash> &place) { stash = place; }

  /// Where applying adds the terms that are reduced across the panels.
  void accumulateInto(Accumulator own) { accumulator = own; }

  /// Computes a matrix of each of `values`. The inputs that this needs are
  /// loaded and added to `bindings`, unless they are there.
  Values evaluate(ArrayRef<Value> values, ArrayRef<Position> rows,
                  Bindings &bindings);

  /// Reduces the rows of each lane. Unless the tile `hasGaps`, the valid rows
  /// must come first.
  Partial reduce(const Phase &phase, ArrayRef<Position> rows,
                 Bindings &bindings, bool hasGaps = false);

  /// The sums of each lane's deviations from `center`, and of their squares.
  Partial sumDeviations(const Phase &phase, ArrayRef<Position> rows,
                        Value center, Bindings bindings);
  /// The same, given a vector of terms for each row.
  Partial sumDeviations(ArrayRef<Value> values, ArrayRef<Position> rows,
                        Value center);

  /// Computes and stores `outputs`. All loads precede all stores, so an output
  /// may share its buffer with an input.
  void store(ArrayRef<Operand> outputs, ArrayRef<Position> rows,
             Bindings bindings);
  /// Hands over each row's terms that are reduced across the panels.
  void accumulate(ArrayRef<Position> rows, Bindings &bindings,
                  Accumulator into);
  /// Stores the data outputs, and gives the accumulator its terms.
  void apply(ArrayRef<Position> rows, Bindings bindings);

  /// Calls `use` on each row in turn, with its part of what `values` start
  /// from, so that only one row's intermediate values need registers. What is
  /// not bound is loaded `ahead` rows at a time, and added to `bindings`.
  void forEachRow(ArrayRef<Value> values, ArrayRef<Position> rows,
                  Bindings &bindings, int64_t ahead,
                  function_ref<void(const Position &, Bindings &)> use);

  /// Computes a vector of each of `values`.
  Bindings bind(ArrayRef<Value> values, const Position &position,
                Bindings bindings = Bindings());

  /// The terms of the group sums, for the statistics at `position`.
  Partial getGroupTerms(const Position &position, Bindings statistics);

  /// If `input` is contiguous data, asks for its cache line at `position`,
  /// which may lie past the end.
  void prefetch(const Operand &input, const Position &position);

  /// Stores every `workers`th element of the side outputs, from number
  /// `worker`.
  void storeSideOutputs(const Index &worker, const Index &workers);

private:
  Stride getStride(const Operand &operand, const Position &position) const;
  Values evaluateOperands(const Phase &phase, ArrayRef<Position> rows,
                          Bindings &bindings);
  bool reordersStash(const Position &row) const;
  Value loadStash(ArrayRef<Position> rows);
  Value loadRows(const Operand &input, ArrayRef<Position> rows);
  Slice loadLeaves(ArrayRef<Value> values, ArrayRef<Position> rows,
                   Bindings &bindings);
  Partial sum(ArrayRef<Value> matrices, ArrayRef<Position> rows);
  Partial takeMoments(Value matrix, ArrayRef<Position> rows);
  Partial takeMaskedMoments(Value matrix, Value mask, ArrayRef<Position> rows);
  Partial getRow(ReductionKind kind, ArrayRef<Value> matrices, int64_t row,
                 const Lanes &lanes);
  Value keep(Value vector, const Lanes &lanes, TypedAttr padding = {});
  Value buildIndices(const Index &first, int64_t lanes, int64_t step);
  Value loadEnds(const Operand &input, const Position &position);
  Value load(const Operand &input, const Position &position);
  void store(const Operand &output, const Position &position, Value vector);

  KernelBuilder &b;
  const Fusion &fusion;
  Data data;
  bool splitsPairs = false;
  DenseSet<Value> aligned;
  Accumulator accumulator;
  std::optional<Stash> stash;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_TILES_H
