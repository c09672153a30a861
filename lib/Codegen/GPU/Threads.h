//===- Threads.h - The work of a GPU thread ---------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_THREADS_H
#define NORM_CODEGEN_GPU_THREADS_H

#include "Codegen/Emit/Tiles.h"
#include "Codegen/GPU/Block.h"

namespace mlir::norm::codegen {

/// The operands that a thread accesses as aligned vectors: the data, and the
/// parameters that change from row to row, as layer norm's scale does.
SmallVector<Operand> getAlignedOperands(const Tiling &tiling);

/// Emits one thread's share of one chunk of one panel.
class GPUThread {
public:
  /// `block` numbers the chunks of all bundles. A team's blocks are several of
  /// them in turn.
  GPUThread(KernelBuilder &b, const GPUTiling &tiling, const Index &block,
            const Index &thread);

  /// Gives every lane the reduction of its statistic over the chunk, given the
  /// `results` of the earlier phases. The first phase keeps the data where the
  /// schedule's kind says.
  Partial reduce(const Phase &phase, const Bindings &results = Bindings());
  /// Gives every lane the sums over its group, from its statistic's results.
  Partial sumGroups(const Bindings &results);

  /// Calls `sink` once per statistic among all the panel's threads, with its
  /// lanes of `values`.
  void forOwnStatistics(ArrayRef<Value> values,
                        function_ref<void(const Position &, Values)> sink);

  /// Stores the data outputs. `results` is empty without a reduction. What is
  /// reduced across the panels goes to `accumulator`.
  void apply(const Bindings &results, Accumulator accumulator = {});

  const Index &getThread() const { return thread; }
  const Index &getChunk() const { return chunk; }
  /// These three are for blocks whose threads all have the same chunk.
  const Index &getBundle() const { return bundle; }
  Index getFirstStatistic() const;
  Index countStatistics() const;

private:
  std::optional<int64_t> getInterleavedTiles() const;
  Index getTiles() const;
  /// Numbers a row of a tile among all those of this thread.
  Index getOwnRow(const Index &tile, int64_t row) const;
  SmallVector<Position> getTile(const Index &tile) const;
  Access getHeldAccess(const Index &tile, int64_t row,
                       const Lanes &lanes) const;
  Position getOwnStatistics() const;
  void loadInvariants();
  Bindings getInvariants(ArrayRef<Value> roots, const Bindings &results);
  void hold(const Index &tile, ArrayRef<Position> rows, Bindings &bindings);
  void recall(const Index &tile, ArrayRef<Position> rows, Bindings &bindings);
  Partial rotateBack(const Partial &own);
  Bindings shareInvariants();

  KernelBuilder &b;
  const GPUTiling &tiling;
  const Fusion &fusion;
  const kernel::Schedule &schedule;
  TileEmitter tiles;

  Index thread, rowThread, columnThread, bundle, chunk, firstRow, endRow;
  Position panelStart, start;
  /// False for the threads that only fill up a warp, a strip or the grid.
  Predicate active;
  /// What is the same in every row and known before the reduction.
  Bindings early;
  /// The data in registers, and where it is in shared memory.
  Bindings registers, shared;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_THREADS_H
