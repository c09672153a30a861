//===- Estimates.cpp - Ops that ask for speed with `afn` ------------------===//

#include "Codegen/Legalize/Estimates.h"
#include "Codegen/Legalize/Functions.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

#include <functional>
#include <numbers>

namespace mlir::norm::codegen {

static Number callOnLanes(StringRef intrinsic, const Number &x) {
  ImplicitLocOpBuilder &b = x.getBuilder();
  auto call = [&](Value lane) -> Value {
    return LLVM::CallIntrinsicOp::create(b, lane.getType(),
                                         b.getStringAttr(intrinsic), lane)
        .getResult(0);
  };
  auto type = dyn_cast<VectorType>(x.get().getType());
  if (!type)
    return {b, call(x.get())};
  ValueRange lanes = vector::ToElementsOp::create(b, x.get()).getElements();
  return {b, vector::FromElementsOp::create(b, type,
                                            llvm::map_to_vector(lanes, call))};
}

/// The forms that flush subnormals are one instruction, and the others four.
static Number divideOnGPU(const Number &x, const Number &y) {
  return x * callOnLanes("llvm.nvvm.rcp.approx.ftz.f", y);
}

std::optional<Number> estimate(Operation *op, ArrayRef<Number> operands,
                               bool gpu) {
  const Number &x = operands.front();
  if (!x.getElementType().isF32())
    return std::nullopt;
  if (isa<math::ErfOp>(op))
    return gpu ? estimateErf(x, divideOnGPU) : estimateErf(x, std::divides());
  if (!gpu)
    return std::nullopt;
  if (isa<math::ExpOp>(op))
    return callOnLanes("llvm.nvvm.ex2.approx.ftz.f32",
                       x * std::numbers::log2e_v<Real>);
  if (isa<math::RsqrtOp>(op))
    return callOnLanes("llvm.nvvm.rsqrt.approx.f", x);
  if (!isa<arith::DivFOp>(op))
    return std::nullopt;
  if (matchPattern(op->getOperand(1), m_Constant()))
    return x * (1 / operands[1]);
  return divideOnGPU(x, operands[1]);
}

} // namespace mlir::norm::codegen
