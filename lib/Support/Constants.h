//===- Constants.h - The elements of constant tensors -----------*- C++ -*-===//

#ifndef NORM_SUPPORT_CONSTANTS_H
#define NORM_SUPPORT_CONSTANTS_H

#include "mlir/IR/BuiltinAttributes.h"
#include "mlir/IR/DialectResourceBlobManager.h"

namespace mlir::norm {

/// Whether `resource` has the bytes of just the numbers that its type calls
/// for.
inline bool holdsItsElements(DenseResourceElementsAttr resource) {
  Type element = resource.getType().getElementType();
  if (!element.isIntOrIndexOrFloat())
    return false;
  size_t bits = element.isIndex() ? IndexType::kInternalStorageBitWidth
                                  : element.getIntOrFloatBitWidth();
  return resource.getData().size() ==
         llvm::divideCeil(bits, 8) * resource.getType().getNumElements();
}

/// The elements of a dense attribute, or a copy of those of a resource, which
/// is how front ends store weights. Null for an elided resource and all else.
inline DenseElementsAttr getDenseElements(Attribute attribute) {
  auto resource = dyn_cast<DenseResourceElementsAttr>(attribute);
  if (!resource)
    return dyn_cast<DenseElementsAttr>(attribute);
  if (!holdsItsElements(resource))
    return {};
  ShapedType type = resource.getType();
  ArrayRef<char> bytes = resource.getData();
  // A dense attribute packs booleans, and a resource does not.
  if (type.getElementType().isInteger(1))
    return DenseElementsAttr::get(type, SmallVector<bool>(bytes));
  return DenseElementsAttr::getFromRawBuffer(type, bytes);
}

} // namespace mlir::norm

#endif // NORM_SUPPORT_CONSTANTS_H
