//===- Results.h - How the C API returns values -----------------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_RESULTS_H
#define NORM_LIB_RUNTIME_RESULTS_H

#include "Runtime/Error.h"

#include <initializer_list>
#include <memory>
#include <string>

namespace mlir::norm::runtime {

/// `object` is null only where the last error has been set.
template <typename Object>
NormStatus handOver(std::unique_ptr<Object> object, Object **result) {
  *result = object.release();
  return *result ? NORM_SUCCESS : NORM_FAILURE;
}

/// `counts` is in the order of the enumeration that `index` is from.
inline NormStatus pickCount(std::initializer_list<int64_t> counts, size_t index,
                            int64_t *value) {
  if (index >= counts.size())
    return fail("there is no count " + std::to_string(index) +
                "; this library has 0 to " + std::to_string(counts.size() - 1));
  *value = counts.begin()[index];
  return NORM_SUCCESS;
}

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_RESULTS_H
