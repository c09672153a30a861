//===- ElementType.h - The types of a tensor's elements ---------*- C++ -*-===//

#ifndef NORM_SUPPORT_ELEMENTTYPE_H
#define NORM_SUPPORT_ELEMENTTYPE_H

#include "llvm/ADT/SmallVector.h"
#include "llvm/ADT/StringRef.h"

#include <cstdint>

namespace mlir::norm {

using Shape = llvm::SmallVector<int64_t, 5>;

/// Integers are signed. An I1 takes a byte, which is 0 or 1.
enum class ElementType {
  F16,
  BF16,
  F32,
  F64,
  I1,
  I8,
  I16,
  I32,
  I64,
  F8E4M3FN,
  F8E5M2
};

/// As MLIR spells it.
llvm::StringRef getName(ElementType type);
int64_t getByteSize(ElementType type);
constexpr bool isFloat(ElementType type) {
  return type < ElementType::I1 || type > ElementType::I64;
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_ELEMENTTYPE_H
