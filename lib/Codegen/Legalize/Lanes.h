//===- Lanes.h - Rearranging the lanes of vectors ---------------*- C++ -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_LANES_H
#define NORM_CODEGEN_LEGALIZE_LANES_H

#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

inline Value shuffle(ImplicitLocOpBuilder &b, Value lhs, Value rhs,
                     int64_t lanes, function_ref<int64_t(int64_t)> getSource) {
  return vector::ShuffleOp::create(
      b, lhs, rhs, llvm::map_to_vector(llvm::seq(lanes), getSource));
}

inline Value reinterpret(ImplicitLocOpBuilder &b, Value vector, Type element) {
  auto type = cast<VectorType>(vector.getType());
  int64_t bits = type.getNumElements() * type.getElementTypeBitWidth();
  return vector::BitCastOp::create(
      b, VectorType::get(bits / element.getIntOrFloatBitWidth(), element),
      vector);
}

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_LEGALIZE_LANES_H
