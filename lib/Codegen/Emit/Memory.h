//===- Memory.h - Where a memref comes from ---------------------*- C++ -*-===//

#ifndef NORM_CODEGEN_EMIT_MEMORY_H
#define NORM_CODEGEN_EMIT_MEMORY_H

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::norm::codegen {

/// Looks through the views that keep every element in its place.
inline Value stripReshapes(Value memref) {
  while (isa_and_present<memref::CastOp, memref::CollapseShapeOp,
                         memref::ExpandShapeOp>(memref.getDefiningOp()))
    memref = memref.getDefiningOp()->getOperand(0);
  return memref;
}

/// Whether `value` is a view of a constant.
inline bool isGlobal(Value value) {
  while (auto view = value.getDefiningOp<ViewLikeOpInterface>())
    value = view.getViewSource();
  return value.getDefiningOp<memref::GetGlobalOp>();
}

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_MEMORY_H
