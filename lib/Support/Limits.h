//===- Limits.h - The largest tensors ---------------------------*- C++ -*-===//

#ifndef NORM_SUPPORT_LIMITS_H
#define NORM_SUPPORT_LIMITS_H

#include "llvm/ADT/ArrayRef.h"

#include <algorithm>
#include <cstdint>

namespace mlir::norm {

/// NumPy's limit.
inline constexpr int64_t kMaxRank = 64;

/// Leaves room in 64 bits for an element's width, for padding to whole tiles,
/// and for sums of sizes.
inline constexpr int64_t kMaxElements = int64_t{1} << 48;

/// Ends a message that has named a shape.
inline constexpr const char *kTooManyElements =
    "past the limit of 2^48 elements; use smaller tensors";

/// A dynamic axis counts as 1. So does an empty one, since the other axes'
/// strides must still fit.
inline bool hasTooManyElements(llvm::ArrayRef<int64_t> shape) {
  // Unlike a product, a quotient cannot overflow.
  int64_t room = kMaxElements;
  for (int64_t size : shape)
    room /= std::max<int64_t>(size, 1);
  return room == 0;
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_LIMITS_H
