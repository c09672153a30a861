//===- Deviations.cpp - Moments from one pass -----------------------------===//

#include "Codegen/CPU/Deviations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/TypeUtilities.h"

namespace mlir::norm::codegen {

bool takesPlainMoments(const Phase &phase) {
  return phase.reduction.isMoments() && !phase.mask;
}

Reduction getSums(const Phase &phase, int64_t size) {
  return {ReductionKind::Sum,
          SmallVector<Type>(size, phase.reduction.types.front())};
}

Value toFloat(KernelBuilder &b, const Index &n, Value like) {
  return b.createOrFold<arith::SIToFPOp>(
      getElementTypeOrSelf(like),
      b.createOrFold<arith::IndexCastOp>(b.getI64Type(), n.get(b)));
}

Value divide(KernelBuilder &b, Value vector, const Index &count) {
  Value reciprocal = b.createOrFold<arith::DivFOp>(
      toFloat(b, 1, vector), toFloat(b, max(count, 1), vector));
  return arith::MulFOp::create(b, vector,
                               broadcast(b, reciprocal, vector.getType()));
}

Partial getMoments(KernelBuilder &b, Value center, const Index &count,
                   const Partial &sums) {
  Value shift = divide(b, sums.values[0], count);
  Value m2 = math::FmaOp::create(b, arith::NegFOp::create(b, shift),
                                 sums.values[0], sums.values[1]);
  Partial moments = Partial::getMoments(toFloat(b, count, center), center, m2);
  moments.meanError = shift;
  return moments;
}

Value clampM2(KernelBuilder &b, Value m2) {
  Value zero = buildZero(b, m2.getType());
  return arith::SelectOp::create(
      b, arith::CmpFOp::create(b, arith::CmpFPredicate::OLT, m2, zero), zero,
      m2);
}

} // namespace mlir::norm::codegen
