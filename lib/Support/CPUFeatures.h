//===- CPUFeatures.h - What a processor can do ------------------*- C++ -*-===//

#ifndef NORM_SUPPORT_CPUFEATURES_H
#define NORM_SUPPORT_CPUFEATURES_H

#include "llvm/ADT/StringMap.h"

#include <cstdint>

namespace mlir::norm {

/// The value of a pass's `features` option.
class CPUFeatures {
public:
  /// `list` is in LLVM's form, such as "+avx2,+fma". An empty one is the
  /// host's.
  explicit CPUFeatures(llvm::StringRef list);

  /// `name` is LLVM's, such as "avx512bf16" or "neon".
  bool has(llvm::StringRef name) const { return features.lookup(name); }

  int64_t getVectorBits() const;

private:
  llvm::StringMap<bool> features;
};

/// The size of the last cache that a core of this machine can use, up to 32 MB.
int64_t getHostCacheBytes();

} // namespace mlir::norm

#endif // NORM_SUPPORT_CPUFEATURES_H
