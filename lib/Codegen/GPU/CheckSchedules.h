//===- CheckSchedules.h - Refusing schedules for a GPU ----------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_CHECKSCHEDULES_H
#define NORM_CODEGEN_GPU_CHECKSCHEDULES_H

#include "Codegen/Emit/Fusion.h"
#include "Support/Chips.h"

namespace mlir::norm::codegen {

/// Says what is wrong if no GPU can use `schedule` at any size. It must have
/// passed `Tiling::check`.
std::optional<std::string> checkSchedule(const Fusion &fusion,
                                         const kernel::Schedule &schedule);

/// Emits an error if a schedule of `op` does not suit `chip`, or if its static
/// sizes rule them all out.
LogicalResult checkGivenSchedules(kernel::FusionOp op, const Chip &chip);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_CHECKSCHEDULES_H
