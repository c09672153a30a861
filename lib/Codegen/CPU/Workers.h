//===- Workers.h - The work of a CPU thread ---------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_WORKERS_H
#define NORM_CODEGEN_CPU_WORKERS_H

#include "Codegen/CPU/Loops.h"

namespace mlir::norm::codegen {

/// The panel and the chunk of a task. A thread's tasks are consecutive, so they
/// follow the order of memory.
Loops getTaskLoops(KernelBuilder &b, const Tiling &tiling, const Index &task);

/// Reduces a chunk, and gives `sink` a statistic per lane.
void emitReduce(const Loops &loops,
                function_ref<void(const Position &, const Partial &)> sink);

/// The tasks of a kernel that does all that its fusion does.
Index countTasks(const Tiling &tiling);
/// Runs those from `begin` up to `end`.
void emitTasks(KernelBuilder &b, const Tiling &tiling, const Index &begin,
               const Index &end);

/// Does the panels of one worker with `across_tasks`, which also reduces across
/// them, into its own part of `partials`.
void emitAcrossTask(KernelBuilder &b, const Tiling &tiling, const Index &task,
                    const PartialBuffer &partials);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_WORKERS_H
