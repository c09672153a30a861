//===- SharedMemory.h - Arrays in a block's shared memory -------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_SHAREDMEMORY_H
#define NORM_CODEGEN_GPU_SHAREDMEMORY_H

#include "Codegen/Emit/Partial.h"
#include "Codegen/GPU/Block.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::norm::codegen {

/// Adds an array to the kernel at `b`, aligned for vectors.
Value allocateShared(KernelBuilder &b, Type element, int64_t size);

/// An array `offset` bytes into the dynamic shared memory.
Value viewDynamicShared(KernelBuilder &b, Type element, const Index &offset,
                        const Index &size);

/// The address of an element of `array`, for the ops that take no memref.
Value getPointer(KernelBuilder &b, Value array, const Index &offset,
                 NVVM::NVVMMemorySpace space);

/// A table has a result for each statistic.
PartialBuffer allocateTable(KernelBuilder &b, const Reduction &reduction,
                            int64_t statistics);

/// The first row of `grid` enters the result of each of the first `statistics`
/// in `table`, from `offset` on.
void enter(KernelBuilder &b, const PartialBuffer &table, const Index &offset,
           const ThreadMerge &grid, const Index &thread,
           const Index &statistics, const Partial &results);

/// Gives each lane of a thread of `grid` the entry of its statistic, in the
/// types of `like`.
Partial lookUp(KernelBuilder &b, const PartialBuffer &table,
               const ThreadMerge &grid, const Index &thread,
               const Partial &like);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_SHAREDMEMORY_H
