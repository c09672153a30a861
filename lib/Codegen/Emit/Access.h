//===- Access.h - Vector loads and stores -----------------------*- C++ -*-===//
//
// Every access of a kernel's vectors goes through here.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_EMIT_ACCESS_H
#define NORM_CODEGEN_EMIT_ACCESS_H

#include "Codegen/Emit/Tiling.h"

namespace mlir::norm::codegen {

/// Nothing gains from more alignment than this, in bytes.
inline constexpr int64_t kAlignment = 16;

/// Consecutive elements of a one-dimensional memref.
struct Access {
  Index offset;
  Lanes lanes = {};
  /// The address is a multiple of the vector's size, or of `kAlignment` if that
  /// is less.
  bool aligned = false;
  /// A store bypasses the caches. Its lanes make whole pieces of `kAlignment`.
  bool streaming = false;
};

/// A one-dimensional temporary, which will be part of the workspace.
Value allocate(KernelBuilder &b, Type element, const Index &size);

/// Lanes that do not count touch no memory, and read as `padding` or zero.
Value load(KernelBuilder &b, Value memref, const Access &access,
           TypedAttr padding = {});
void store(KernelBuilder &b, Value vector, Value memref, const Access &access);

/// A vector of i1 that is true in the lanes that count.
Value buildMask(KernelBuilder &b, const Lanes &lanes);

/// `vector`, with `padding` or zero in the lanes that do not count or are
/// repeated.
Value keepLanes(KernelBuilder &b, Value vector, const Lanes &lanes,
                TypedAttr padding = {});

/// Puts the even lanes before the odd ones, and back.
Value splitPairs(KernelBuilder &b, Value vector);
Value joinPairs(KernelBuilder &b, Value vector);

/// Spreads a scalar, or a vector of one lane, over `type`.
Value broadcast(KernelBuilder &b, Value value, Type type);
Value buildZero(KernelBuilder &b, Type type);
/// A vector of `element`, or of zero if that is null.
Value buildSplat(KernelBuilder &b, Type type, TypedAttr element);

/// Joins vectors of one type as the rows of a matrix.
Value stackRows(KernelBuilder &b, ArrayRef<Value> rows);
/// A row of a matrix, or a lane of a vector.
Value extract(KernelBuilder &b, Value vector, int64_t index);
/// `count` lanes from `first` on.
Value slice(KernelBuilder &b, Value vector, int64_t first, int64_t count);
/// A lane of a vector, as a vector of one. A scalar stays as it is.
Value selectLane(KernelBuilder &b, Value vector, const Index &lane);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_ACCESS_H
