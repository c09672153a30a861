//===- Threads.h - The work of a GPU thread ---------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_THREADS_H
#define NORM_CODEGEN_GPU_THREADS_H

#include "Common/Tiles.h"
#include "GPU/Block.h"

namespace mlir::norm::codegen {

/// Adds an array in shared memory to the kernel at `b`, aligned for vectors.
Value allocateShared(KernelBuilder &b, Type element, int64_t size);

/// Emits one thread's share of one chunk of one panel.
class GPUThread {
public:
  GPUThread(KernelBuilder &b, const Tiling &tiling, const Index &block,
            const Index &thread);

  /// Gives every lane the reduction of its statistic over the chunk. Keeps the
  /// data where the schedule's kind says.
  Partial reduce();

  /// Calls `sink` once per statistic among all the panel's threads.
  void
  forOwnStatistics(const Partial &partial,
                   function_ref<void(const Position &, const Partial &)> sink);

  /// Stores the data outputs. `results` is empty without a reduction.
  void apply(const Bindings &results);

  const Index &getChunk() const { return chunk; }

private:
  bool holdsInRegisters() const;
  Index getTiles() const;
  Index getRowNumber(const Index &tile, int64_t row) const;
  SmallVector<Position> getTile(const Index &tile) const;
  Access getHeldAccess(const Index &tile, int64_t row,
                       const Lanes &lanes) const;
  Position getOwnStatistics() const;
  Partial reduceTile(const Index &tile, Bindings loaded);
  Bindings shareInvariants();

  KernelBuilder &b;
  const Tiling &tiling;
  const Fusion &fusion;
  const kernel::Schedule &schedule;
  TileEmitter tiles;

  Index thread, rowThread, columnThread, chunk, firstRow, endRow;
  Position panelStart, start;
  /// False for the threads that only fill up a warp, a strip or the grid.
  Predicate active;
  /// The data in registers, and where it is in shared memory.
  Bindings registers, shared;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_THREADS_H
