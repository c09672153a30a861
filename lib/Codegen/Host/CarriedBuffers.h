//===- CarriedBuffers.h - Buffers that outlast a loop's turn ----*- C++ -*-===//

#ifndef NORM_CODEGEN_HOST_CARRIEDBUFFERS_H
#define NORM_CODEGEN_HOST_CARRIEDBUFFERS_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::norm::codegen {

/// Gives each buffer that a loop carries one place for all turns, which stands
/// for it inside and after the loop. An allocation in a loop's body is at the
/// same address each time, so it could not hold an earlier turn's value.
LogicalResult pinCarriedBuffers(Operation *root);

/// Computes the sizes of `alloc` in front of `outer`, which may enclose it.
LogicalResult hoistSizes(memref::AllocOp alloc, Operation *outer);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_HOST_CARRIEDBUFFERS_H
