//===- Placement.h - Where a slice's elements lie ---------------*- C++ -*-===//

#ifndef NORM_CODEGEN_FUSION_PLACEMENT_H
#define NORM_CODEGEN_FUSION_PLACEMENT_H

#include "Codegen/Fusion/Space.h"

namespace mlir::norm::codegen {

/// An offset and strides into the row-major elements of `source`.
struct Placement {
  /// From a stride for each dimension of `shape` to one for each of its axes.
  Placement along(OpBuilder &b, Location loc, const Space &space,
                  const Shape &shape) const;

  Value source;
  OpFoldResult offset;
  SmallVector<OpFoldResult> strides;
};

/// With a stride for each dimension, if `tensor` is a slice or a strided view,
/// or a reshape of one that has such strides.
std::optional<Placement> findPlacement(Value tensor);

/// Whether the stride `outer` is known to be `size` times the stride `inner`.
bool followsOn(OpBuilder &b, Location loc, OpFoldResult outer,
               OpFoldResult inner, OpFoldResult size);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_FUSION_PLACEMENT_H
