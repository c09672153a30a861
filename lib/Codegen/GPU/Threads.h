//===- Threads.h - The work of a GPU thread ---------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_THREADS_H
#define NORM_CODEGEN_GPU_THREADS_H

#include "Codegen/GPU/Copies.h"

namespace mlir::norm::codegen {

/// The operands that a thread accesses as aligned vectors: the data, and the
/// parameters that change from row to row, as layer norm's scale does.
SmallVector<Operand> getAlignedOperands(const GPUTiling &tiling);

/// Emits a thread's passes over its share.
class GPUThread : public Share {
public:
  GPUThread(KernelBuilder &b, const GPUTiling &tiling, const Chip &chip,
            const Index &block, const Index &thread);

  /// Reduces the share, given the `results` of the earlier phases. What is
  /// reduced across the panels goes to `accumulator`.
  Partial reduce(const Phase &phase, const Bindings &results = Bindings(),
                 Accumulator accumulator = {});
  /// Asks L2 for what the block will read next: the data that only applying
  /// needs or reads again, or else the share of block number `next`, if that
  /// `exists`.
  void prefetchNext(const Index &next, const Predicate &exists);
  /// Gives every lane the reduction of its statistic over the chunk.
  Partial mergeInBlock(Partial own);
  /// Gives every lane the sums over its group, from its statistic's results.
  Partial sumGroups(const Bindings &results);

  /// Calls `sink` once per statistic among all the panel's threads, with its
  /// lanes of `values`.
  void forOwnStatistics(ArrayRef<Value> values,
                        function_ref<void(const Position &, Values)> sink);

  /// Stores the data outputs. `results` is empty without a reduction.
  void apply(const Bindings &results);

private:
  void visit(const Index &step, Bindings &bindings,
             function_ref<void(ArrayRef<Position>)> use);
  void loadInvariants();
  Bindings getInvariants(ArrayRef<Value> roots, const Bindings &results);
  Partial reduceRows(const Phase &phase, const Bindings &invariants,
                     Accumulator accumulator);
  Partial reduceAndAccumulate(const Phase &phase, ArrayRef<Position> rows,
                              Bindings &bindings, Accumulator accumulator);
  Partial rotateBack(const Partial &own);
  Bindings shareInvariants();

  KernelBuilder &b;
  const Fusion &fusion;
  const kernel::Schedule &schedule;
  TileEmitter tiles;

  /// Those that have been emitted.
  int64_t passes = 0;
  /// What is the same in every row and known before the reduction.
  Bindings early;
  /// The data that waits from pass to pass is in one of these.
  Bindings registers;
  std::optional<HeldTiles> shared;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_THREADS_H
