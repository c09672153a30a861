//===- Stash.h - Keeping a costly value for applying ------------*- C++ -*-===//
//
// The last phase and applying may both need a costly value, such as a softmax's
// exponential or the slope of an activation. A *stash* holds it meanwhile: on
// the stack if the panel is small, and otherwise perhaps in an output.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_CPU_STASH_H
#define NORM_CODEGEN_CPU_STASH_H

#include "Codegen/Emit/Tiles.h"

namespace mlir::norm::codegen {

/// One on the stack has no buffer yet.
std::optional<Stash> findStash(const Tiling &tiling);

/// The elements of a stash on the stack, and those from one run to the next.
Index getStashSize(const Tiling &tiling);
Index getStashPitch(const Tiling &tiling);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_CPU_STASH_H
