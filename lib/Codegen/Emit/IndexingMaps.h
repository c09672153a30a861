//===- IndexingMaps.h - The elements that a linalg op reaches ---*- C++ -*-===//
//
// These answers hold for every value of the op's dynamic sizes.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_EMIT_INDEXINGMAPS_H
#define NORM_CODEGEN_EMIT_INDEXINGMAPS_H

#include "mlir/Dialect/Linalg/IR/LinalgInterfaces.h"

namespace mlir::norm::codegen {

/// Whether `index`, of the loops of `op`, stays in [0, size).
bool staysBelow(linalg::LinalgOp op, AffineExpr index, int64_t size);

/// Whether points that differ in `loop` never write the same element.
bool writesApart(linalg::LinalgOp op, unsigned loop);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_INDEXINGMAPS_H
