//===- LowerLaneScopes.cpp - Merges among the lanes of a vector -----------===//

#include "Codegen/Emit/Partial.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERLANESCOPESPASS
#include "Codegen/Passes.h.inc"

static int64_t getLanes(Value vector) {
  return cast<VectorType>(vector.getType()).getNumElements();
}

static Value getHalf(KernelBuilder &b, Value vector, bool upper) {
  int64_t half = getLanes(vector) / 2;
  return slice(b, vector, upper ? half : 0, half);
}

static Value sumLanes(KernelBuilder &b, Value vector) {
  while (getLanes(vector) > 1) {
    Value lower = getHalf(b, vector, /*upper=*/false);
    vector =
        arith::AddFOp::create(b, lower, getHalf(b, vector, /*upper=*/true));
  }
  return extract(b, vector, 0);
}

/// Lanes of equal counts are like the rows of a tile: two passes about the
/// first do it, with no division.
static Partial mergeEqualLanes(KernelBuilder &b, const Partial &moments) {
  VectorType type = moments.getType();
  auto scale = [&](Value scalar, double factor) {
    return arith::MulFOp::create(
        b, scalar,
        arith::ConstantOp::create(b, b.getFloatAttr(scalar.getType(), factor)));
  };
  auto lanes = static_cast<double>(type.getNumElements());
  Value first = extract(b, moments.getMean(), 0);
  Value delta =
      arith::SubFOp::create(b, moments.getMean(), broadcast(b, first, type));
  Value shift = scale(sumLanes(b, delta), 1 / lanes);
  delta = arith::SubFOp::create(b, delta, broadcast(b, shift, type));
  Value weighted =
      arith::MulFOp::create(b, delta, broadcast(b, moments.getCount(), type));
  return Partial::getMoments(
      scale(moments.getCount(), lanes), arith::AddFOp::create(b, first, shift),
      sumLanes(b, math::FmaOp::create(b, weighted, delta, moments.getM2())));
}

static Partial mergeHalves(KernelBuilder &b, Partial partial) {
  if (!isa<VectorType>(partial.values.front().getType()))
    return mergeEqualLanes(b, partial);
  while (partial.getType().getNumElements() > 1) {
    Partial lower =
        partial.map([&](Value v) { return getHalf(b, v, /*upper=*/false); });
    partial = merge(b, lower, partial.map([&](Value v) {
      return getHalf(b, v, /*upper=*/true);
    }));
  }
  return partial;
}

namespace {
struct LowerLaneScopesPass
    : impl::LowerLaneScopesPassBase<LowerLaneScopesPass> {
  void runOnOperation() override {
    getOperation()->walk([&](AllReduceOp op) {
      ScopeAttr scope = op.getScopeAttr();
      if (!scope || scope.getKind() != ScopeKind::Lane)
        return;
      Partial partial{op.getKind(), op.getInputs()};
      auto type = dyn_cast<VectorType>(partial.values.back().getType());
      if (!type || !llvm::isPowerOf2_64(type.getNumElements())) {
        op.emitOpError("needs vectors of a power of two of lanes");
        return signalPassFailure();
      }
      KernelBuilder b(op);
      partial = mergeHalves(b, partial);
      for (auto [result, merged] : llvm::zip(op.getResults(), partial.values))
        result.replaceAllUsesWith(broadcast(b, merged, result.getType()));
      op.erase();
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
