//===- LinalgBuilders.cpp - Formulas as linalg.generic ops ----------------===//

#include "Dialect/Norm/Utils/LinalgBuilders.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include <limits>

using namespace mlir;
using namespace mlir::norm;

static int64_t getRank(Value tensor) {
  auto type = tensor ? dyn_cast<RankedTensorType>(tensor.getType()) : nullptr;
  return type ? type.getRank() : 0;
}

LoopOperand::LoopOperand(Value tensor, ArrayRef<int64_t> loops)
    : tensor(tensor), loops(tensor ? loops : ArrayRef<int64_t>()) {}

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

/// The loops that any of the `inputs` runs along, and `others`, in order.
static SmallVector<int64_t> getLoops(ArrayRef<LoopOperand> inputs,
                                     ArrayRef<int64_t> others = {}) {
  SmallVector<int64_t> loops(others);
  for (const LoopOperand &input : inputs)
    llvm::append_range(loops, input.loops);
  llvm::sort(loops);
  loops.erase(llvm::unique(loops), loops.end());
  return loops;
}

Value norm::buildGeneric(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                         const LoopOperand &init, ScalarBody body) {
  SmallVector<int64_t> loops = getLoops(inputs, init.loops);
  auto getPosition = [&](int64_t loop) -> unsigned {
    return llvm::find(loops, loop) - loops.begin();
  };
  auto getMap = [&](const LoopOperand &operand) {
    return b.getMultiDimIdentityMap(loops.size())
        .getSubMap(llvm::map_to_vector(operand.loops, getPosition));
  };
  SmallVector<Value> tensors;
  SmallVector<AffineMap> maps;
  for (const LoopOperand &input : inputs) {
    if (input.tensor) {
      tensors.push_back(input.tensor);
      maps.push_back(getMap(input));
    }
  }
  maps.push_back(getMap(init));

  SmallVector<utils::IteratorType> iterators(loops.size(),
                                             utils::IteratorType::reduction);
  for (int64_t loop : init.loops)
    iterators[getPosition(loop)] = utils::IteratorType::parallel;

  auto generic = linalg::GenericOp::create(
      b, init.tensor.getType(), tensors, init.tensor, maps, iterators,
      [&](OpBuilder &nested, Location loc, ValueRange arguments) {
        SmallVector<Value> elements(arguments);
        for (auto [i, input] : llvm::enumerate(inputs))
          if (!input.tensor)
            elements.insert(elements.begin() + i, Value());
        ImplicitLocOpBuilder scalar(loc, nested);
        linalg::YieldOp::create(scalar, body(scalar, elements));
      });
  return generic.getResult(0);
}

Value norm::buildElementwise(ImplicitLocOpBuilder &b,
                             ArrayRef<LoopOperand> inputs, Type elementType,
                             ScalarBody body) {
  SmallVector<int64_t> loops = getLoops(inputs);
  SmallVector<OpFoldResult> sizes =
      llvm::map_to_vector(loops, [&](int64_t loop) {
        const LoopOperand *input =
            llvm::find_if(inputs, [&](const LoopOperand &in) {
              return llvm::is_contained(in.loops, loop);
            });
        return tensor::getMixedSize(b, b.getLoc(), input->tensor,
                                    llvm::find(input->loops, loop) -
                                        input->loops.begin());
      });
  Value empty = tensor::EmptyOp::create(b, sizes, elementType);
  return buildGeneric(b, inputs, {empty, loops}, body);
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
  if (isa<FloatType>(count.getType()))
    return buildConvert(b, arith::MaximumFOp::create(b, count, one), type);
  return buildConvert(b, arith::MaxSIOp::create(b, count, one), type);
}

Value norm::buildPooledM2(ImplicitLocOpBuilder &b, ValueRange sums,
                          Value ranks) {
  Type type = b.getF64Type();
  Value count = sums[0], total = sums[1], squares = sums[2], within = sums[3];
  Value mean = arith::DivFOp::create(b, total, buildDivisor(b, count, type));
  Value between =
      arith::SubFOp::create(b, squares, arith::MulFOp::create(b, total, mean));

  // Even one rank's products are rounded.
  ranks = buildConvert(b, ranks, type);
  ranks = arith::MaximumFOp::create(b, ranks, buildConstant(b, type, 2));
  Value error = arith::MulFOp::create(
      b, ranks,
      buildConstant(b, type, 2 * std::numeric_limits<double>::epsilon()));
  Value isNoise =
      arith::CmpFOp::create(b, arith::CmpFPredicate::OLE, between,
                            arith::MulFOp::create(b, error, squares));
  return arith::SelectOp::create(b, isNoise, within,
                                 arith::AddFOp::create(b, within, between));
}

Value norm::buildVolume(ImplicitLocOpBuilder &b, Value tensor,
                        ArrayRef<int64_t> axes) {
  Value volume = arith::ConstantIndexOp::create(b, 1);
  for (int64_t axis : axes)
    volume = b.createOrFold<arith::MulIOp>(
        volume, b.createOrFold<tensor::DimOp>(tensor, axis));
  return volume;
}

Value norm::buildMaskCount(ImplicitLocOpBuilder &b, Value mask, Type type) {
  LoopOperand operand(mask);
  return buildReduction(b, operand, operand.loops, b.getZeroAttr(type),
                        [&](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                          return arith::AddIOp::create(
                              b, in[1], arith::ExtUIOp::create(b, type, in[0]));
                        });
}

Value norm::buildCount(ImplicitLocOpBuilder &b, Value tensor,
                       ArrayRef<int64_t> axes, Value mask) {
  if (mask)
    return buildMaskCount(b, mask, b.getI64Type());
  Value count = b.createOrFold<arith::IndexCastOp>(
      b.getI64Type(), buildVolume(b, tensor, axes));
  return b.createOrFold<tensor::FromElementsOp>(
      RankedTensorType::get({}, b.getI64Type()), count);
}
