//===- Copies.h - Loads that a thread does not wait for ---------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_COPIES_H
#define NORM_CODEGEN_GPU_COPIES_H

#include "Codegen/Emit/Tiles.h"
#include "Codegen/GPU/Share.h"
#include "Support/Chips.h"

namespace mlir::norm::codegen {

/// Asks L2 for the first tiles of `inputs`, so that memory has work while the
/// block merges.
void prefetch(KernelBuilder &b, const Share &share, ArrayRef<Operand> inputs);

/// Brings a thread's tiles into shared memory, a few ahead of their use, and
/// holds them from pass to pass. A thread reads only what it has copied, so
/// this needs no barrier.
///
/// If they do not all fit, the first ones stay and the rest go through a ring
/// of a few slots. Passes then alternate in direction, so that each starts on
/// what the ring holds and goes on to what is likeliest to be in L2.
class HeldTiles {
public:
  /// Starts the first copies.
  HeldTiles(KernelBuilder &b, const Share &share, TileEmitter &emitter,
            const Chip &chip);

  /// Calls `use` on the tile that pass number `pass` comes to at `step`, with
  /// its held inputs added to `bindings`.
  void visit(int64_t pass, const Index &step, Bindings &bindings,
             function_ref<void(ArrayRef<Position>)> use);
  /// Asks L2 for the tile that the second pass will be the first to read again.
  void prefetchOverflow();

private:
  Access getAccess(const Index &tile, int64_t row, const Lanes &lanes) const;
  bool copiesAsynchronously(const Operand &input) const;
  void copyIf(const Predicate &condition, const Index &tile);

  KernelBuilder &b;
  const Share &share;
  const GPUTiling &tiling;
  TileEmitter &emitter;
  const Chip &chip;
  SmallVector<Operand> inputs;
  /// One for each of them.
  Values arrays;
  bool isAsynchronous;
  /// The tiles in flight, which are also the slots of the ring.
  int64_t depth;
  /// All the tiles, and those before the ring.
  Index tiles, kept;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_COPIES_H
