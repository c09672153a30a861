//===- Query.h - A function's sizes without its work ------------*- C++ -*-===//

#ifndef NORM_CODEGEN_HOST_QUERY_H
#define NORM_CODEGEN_HOST_QUERY_H

#include "mlir/Dialect/Func/IR/FuncOps.h"

namespace mlir::norm::codegen {

/// Strips `query`, a copy of a function that returns its sizes, down to those
/// and its checks. Only its first `arguments` arguments remain.
LogicalResult keepOnlySizes(func::FuncOp query, unsigned arguments);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_HOST_QUERY_H
