//===- Workers.h - The loops of a CPU task ----------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_WORKERS_H
#define NORM_CODEGEN_CPU_WORKERS_H

#include "Common/Tiles.h"

namespace mlir::norm::codegen {

/// The tiling for a loop nest that touches `operands`. In the rows layout its
/// runs are as long as those operands allow.
Tiling getCPUTiling(const Fusion &fusion, const kernel::Schedule &schedule,
                    ArrayRef<Operand> operands);
Tiling getReduceTiling(const Fusion &fusion, const kernel::Schedule &schedule);
Tiling getApplyTiling(const Fusion &fusion, const kernel::Schedule &schedule);

/// Emits the work on one chunk of one panel.
class CPUWorker {
public:
  /// Receives the moments of a statistic per lane.
  using Sink = function_ref<void(const Position &, const Moments &)>;

  CPUWorker(KernelBuilder &b, const Index &panel, const Index &chunk)
      : b(b), panel(panel), chunk(chunk) {}

  void reduce(const Tiling &tiling, Sink sink);

  /// Computes what every row shares, for the statistics at `position`.
  void prepare(const Tiling &tiling, const Position &position,
               const Bindings &moments);
  /// The same for all of the panel, when there is no reduction.
  void prepare(const Tiling &tiling);

  /// Stores the data outputs. With `prefetchNext`, fetches the next panel's
  /// input meanwhile, so that reads and writes overlap as they do in a copy.
  void apply(const Tiling &tiling, bool prefetchNext);

private:
  using TileBody = function_ref<Values(ArrayRef<Position>, ValueRange)>;

  Value allocateOnStack(Type element, int64_t size);
  Values forEachVector(const Index &count, int64_t width, ValueRange state,
                       function_ref<Values(Index, Lanes, ValueRange)> body);
  Values forEachTile(const Index &count, int64_t tile, ValueRange state,
                     function_ref<Values(Index, int64_t, ValueRange)> body);
  Values walkRows(const Tiling &tiling, int64_t tile, ValueRange state,
                  TileBody body);
  void walkColumns(const Tiling &tiling, int64_t tile,
                   function_ref<void(ArrayRef<Position>, Index)> body);
  void forEachStatistic(const Tiling &tiling,
                        function_ref<void(const Position &, Index)> body);
  Index getColumnCount(const Tiling &tiling, const Position &start);
  void reduceColumns(const Tiling &tiling, Sink sink);

  KernelBuilder &b;
  Index panel, chunk;
  /// Vectors in the rows layout; in the columns layout, arrays on the stack.
  Bindings invariants;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_WORKERS_H
