//===- ReduceRows.h - Reducing a chunk of the rows layout -------*- C++ -*-===//

#ifndef NORM_CODEGEN_CPU_REDUCEROWS_H
#define NORM_CODEGEN_CPU_REDUCEROWS_H

#include "Codegen/CPU/Invariants.h"

namespace mlir::norm::codegen {

/// Other work, which shares a reduction's loops if `condition` holds.
struct Companion {
  Predicate condition = false;
  function_ref<void(ArrayRef<Position>)> visitTile = {};
};

/// Reduces a chunk of the rows layout, to one lane. What is `known` is the same
/// in all of it.
Partial reduceRows(const Loops &loops, const Phase &phase,
                   const Bindings &known = Bindings(),
                   const Companion &companion = {});

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_REDUCEROWS_H
