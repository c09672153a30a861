//===- LinalgBuilders.cpp - Formulas as linalg.generic ops ----------------===//

#include "norm/Dialect/Norm/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;

static int64_t getRank(Value tensor) {
  return cast<RankedTensorType>(tensor.getType()).getRank();
}

LoopOperand::LoopOperand(Value tensor, ArrayRef<int64_t> loops)
    : tensor(tensor), loops(loops) {}

LoopOperand::LoopOperand(Value tensor)
    : tensor(tensor), loops(llvm::to_vector(llvm::seq(getRank(tensor)))) {}

Value norm::buildEmpty(ImplicitLocOpBuilder &b, Value tensor,
                       ArrayRef<int64_t> axes, Type elementType) {
  SmallVector<OpFoldResult> sizes =
      llvm::map_to_vector(axes, [&](int64_t axis) {
        return tensor::getMixedSize(b, b.getLoc(), tensor, axis);
      });
  return tensor::EmptyOp::create(b, sizes, elementType);
}

Value norm::buildGeneric(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                         const LoopOperand &init, ScalarBody body) {
  int64_t numLoops = getRank(inputs.front().tensor);
  AffineMap loopNest = b.getMultiDimIdentityMap(numLoops);
  auto getMap = [&](const LoopOperand &operand) {
    return loopNest.getSubMap(llvm::to_vector_of<unsigned>(operand.loops));
  };
  SmallVector<AffineMap> maps = llvm::map_to_vector(inputs, getMap);
  maps.push_back(getMap(init));

  SmallVector<utils::IteratorType> iterators(numLoops,
                                             utils::IteratorType::reduction);
  for (int64_t loop : init.loops)
    iterators[loop] = utils::IteratorType::parallel;

  SmallVector<Value> tensors = llvm::map_to_vector(
      inputs, [](const LoopOperand &input) { return input.tensor; });
  auto generic = linalg::GenericOp::create(
      b, init.tensor.getType(), tensors, init.tensor, maps, iterators,
      [&](OpBuilder &nested, Location loc, ValueRange elements) {
        ImplicitLocOpBuilder scalar(loc, nested);
        linalg::YieldOp::create(scalar, body(scalar, elements));
      });
  return generic.getResult(0);
}

Value norm::buildElementwise(ImplicitLocOpBuilder &b,
                             ArrayRef<LoopOperand> inputs, Type elementType,
                             ScalarBody body) {
  const LoopOperand &first = inputs.front();
  Value empty = buildEmpty(b, first.tensor, first.loops, elementType);
  return buildGeneric(b, inputs, empty, body);
}

Value norm::buildReduction(ImplicitLocOpBuilder &b,
                           ArrayRef<LoopOperand> inputs, ArrayRef<int64_t> axes,
                           TypedAttr identity, ScalarBody body) {
  Value first = inputs.front().tensor;
  SmallVector<int64_t> kept = getOtherAxes(getRank(first), axes);
  Value empty = buildEmpty(b, first, kept, identity.getType());
  Value start = arith::ConstantOp::create(b, identity);
  Value init = linalg::FillOp::create(b, start, empty).getResult(0);
  return buildGeneric(b, inputs, {init, kept}, body);
}

Value norm::buildCast(ImplicitLocOpBuilder &b, Value tensor, Type type) {
  if (cast<ShapedType>(tensor.getType()).getElementType() == type)
    return tensor;
  return buildElementwise(b, {tensor}, type,
                          [&](ImplicitLocOpBuilder &b, ValueRange in) {
                            return buildConvert(b, in[0], type);
                          });
}

Value norm::buildConstant(ImplicitLocOpBuilder &b, Type type, double value) {
  if (isa<FloatType>(type))
    return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
  return arith::ConstantOp::create(
      b, b.getIntegerAttr(type, static_cast<int64_t>(value)));
}

Value norm::buildConvert(ImplicitLocOpBuilder &b, Value scalar, Type type) {
  return convertScalarToDtype(b, b.getLoc(), scalar, type,
                              /*isUnsignedCast=*/false);
}

Value norm::buildExceeds(ImplicitLocOpBuilder &b, Value count, int64_t bound) {
  Value limit =
      arith::ConstantOp::create(b, b.getIntegerAttr(count.getType(), bound));
  return arith::CmpIOp::create(b, arith::CmpIPredicate::sgt, count, limit);
}

Value norm::buildDivisor(ImplicitLocOpBuilder &b, Value count, Type type) {
  Value one = buildConstant(b, count.getType(), 1);
  return buildConvert(b, arith::MaxSIOp::create(b, count, one), type);
}
