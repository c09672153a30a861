//===- CheckSupported.cpp - Refusing what cannot be compiled --------------===//

#include "Codegen/Legalize/Float8.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/Bufferization/IR/Bufferization.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_CHECKSUPPORTEDPASS
#include "Codegen/Passes.h.inc"

static LogicalResult checkSignature(func::FuncOp function) {
  if (function.isExternal())
    return function.emitOpError("has no body, so it cannot be compiled");
  if (!function.getBody().hasOneBlock())
    return function.emitOpError(
        "has several blocks; use the scf dialect for control flow");
  auto isTensor = [](Type type) {
    auto tensor = dyn_cast<RankedTensorType>(type);
    return tensor && tensor.getElementType().isIntOrFloat();
  };
  for (Type type : function.getArgumentTypes())
    if (!isTensor(type) && !type.isIntOrIndexOrFloat() &&
        !isa<CommunicatorType>(type))
      return function.emitOpError("takes ")
             << type << "; use ranked tensors, scalars and communicators";
  for (Type type : function.getResultTypes())
    if (!isTensor(type))
      return function.emitOpError("returns ")
             << type << "; use ranked tensors of integers or floats";
  return success();
}

static LogicalResult checkType(Operation *op, Type type) {
  Type element = getElementTypeOrSelf(type);
  if (isa<FloatType, ComplexType>(element) && !isFloat8(element) &&
      !isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(element))
    return op->emitOpError("computes in ")
           << element
           << "; use f16, bf16, f32 or f64, or store f8E4M3FN or f8E5M2";
  if (!element.isInteger())
    return success();
  unsigned width = element.getIntOrFloatBitWidth();
  if (width == 0 || width > 64)
    return op->emitOpError("computes in ")
           << element << "; use integers of 1 to 64 bits";
  // A vector of the others is packed, and a buffer of them is not.
  if (isa<TensorType>(type) && !llvm::is_contained({1, 8, 16, 32, 64}, width))
    return emitError(op->getLoc(), "this op would store a tensor of ")
           << element << "; extend it to i8, i16, i32 or i64";
  return success();
}

/// The 8-bit floats are converted and moved, and nothing else.
static LogicalResult checkFloat8(Operation *op) {
  auto types = llvm::concat<Type>(op->getOperandTypes(), op->getResultTypes());
  auto found = llvm::find_if(types, isFloat8);
  if (found == types.end())
    return success();
  Type element = getElementTypeOrSelf(*found);
  if (auto truncation = dyn_cast<arith::TruncFOp>(op)) {
    constexpr auto kEven = arith::RoundingMode::to_nearest_even;
    if (auto mode = truncation.getRoundingmode().value_or(kEven); mode != kEven)
      return op->emitOpError("rounds ")
             << stringifyRoundingMode(mode) << ", but " << element
             << " only rounds to_nearest_even; drop the rounding mode";
  }
  bool computes =
      isa_and_present<arith::ArithDialect, math::MathDialect, NormDialect>(
          op->getDialect());
  // Upstream folds a truncation into a conversion from an integer.
  if (computes &&
      !isa<arith::BitcastOp, arith::ConstantOp, arith::ExtFOp, arith::SelectOp,
           arith::SIToFPOp, arith::TruncFOp, arith::UIToFPOp>(op))
    return op->emitOpError("computes in ")
           << element << ", which is only stored; use 'arith.extf' first";
  return success();
}

static WalkResult checkOp(Operation *op) {
  if (op->hasTrait<OpTrait::SymbolTable>())
    return op->emitOpError(
        "is inside another module; compile each module by itself");
  if (auto function = dyn_cast<func::FuncOp>(op))
    return checkSignature(function);
  if (isa_and_present<linalg::LinalgDialect>(op->getDialect()) &&
      !isa<linalg::LinalgOp, linalg::IndexOp, linalg::YieldOp>(op))
    return op->emitOpError(
        "is not supported; decompose it into linalg.generic first");
  if (isa<arith::ScalingExtFOp, arith::ScalingTruncFOp>(op))
    return op->emitOpError(
        "is not supported; multiply or divide by the scale, and convert");
  if (auto merge = dyn_cast<AllReduceOp>(op);
      merge && merge.getScope() &&
      merge.getScopeAttr().getKind() != ScopeKind::Lane)
    return op->emitOpError("merges threads outside a kernel; reduce tensors "
                           "with 'norm.moments', 'norm.sum' or linalg");
  // An op that the user wrote computes what goes into it.
  if (isa<tensor::EmptyOp, bufferization::AllocTensorOp>(op))
    return WalkResult::advance();
  for (Type type : op->getResultTypes())
    if (failed(checkType(op, type)))
      return WalkResult::interrupt();
  return checkFloat8(op);
}

namespace {
struct CheckSupportedPass : impl::CheckSupportedPassBase<CheckSupportedPass> {
  void runOnOperation() override {
    if (getOperation().getBody()->walk(checkOp).wasInterrupted())
      return signalPassFailure();
    markAllAnalysesPreserved();
  }
};
} // namespace

} // namespace mlir::norm::codegen
