//===- Workers.h - The work of a CPU task -----------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_WORKERS_H
#define NORM_CODEGEN_CPU_WORKERS_H

#include "CPU/Loops.h"

namespace mlir::norm::codegen {

/// Receives the reduction of a statistic per lane.
using Sink = function_ref<void(const Position &, const Partial &)>;

/// Reduces one chunk of one panel.
void emitReduce(const Loops &loops, Sink sink);

/// The panels that a task of `emitTask` has: those of a group, or one.
Index getTaskPanels(const Tiling &tiling);

/// Does all that `fusion` does to one chunk of the panels from `panel` on.
void emitTask(KernelBuilder &b, const Fusion &fusion,
              const kernel::Schedule &schedule, const Index &panel,
              const Index &chunk);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_WORKERS_H
