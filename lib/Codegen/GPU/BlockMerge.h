//===- BlockMerge.h - The scopes cluster and grid ---------------*- C++ -*-===//
//
// Each block publishes its results. Whichever blocks then merge them do so in
// the order of their ranks, so the bits never depend on who came first.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_BLOCKMERGE_H
#define NORM_CODEGEN_GPU_BLOCKMERGE_H

#include "Codegen/GPU/SharedMemory.h"

namespace mlir::norm::codegen {

/// Lowers `op`, whose values lie in `grid`, in a block of `threads`. What the
/// threads of one block merge among themselves is left in the scope workgroup.
LogicalResult lowerBlockScope(KernelBuilder &b, AllReduceOp op,
                              const ThreadMerge &grid, int64_t threads);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_BLOCKMERGE_H
