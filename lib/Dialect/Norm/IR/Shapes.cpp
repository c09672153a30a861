//===- Shapes.cpp - Inferring and checking shapes -------------------------===//

#include "Shapes.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::detail;

FloatType norm::getStatisticsType(Type dataElementType) {
  Builder b(dataElementType.getContext());
  return dataElementType.isF64() ? b.getF64Type() : b.getF32Type();
}

SmallVector<int64_t> norm::getOtherAxes(int64_t rank, ArrayRef<int64_t> axes) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t axis) {
    return !llvm::is_contained(axes, axis);
  });
}

int64_t norm::detail::getRank(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  return type ? type.getRank() : 0;
}

RankedTensorType norm::detail::inferStatistics(Value input,
                                               ArrayRef<int64_t> axes) {
  SmallVector<int64_t> shape;
  for (int64_t axis : axes)
    if (axis >= 0 && axis < getRank(input))
      shape.push_back(cast<ShapedType>(input.getType()).getDimSize(axis));
  return RankedTensorType::get(shape,
                               getStatisticsType(getElementTypeOrSelf(input)));
}

Type norm::detail::getCountType(MLIRContext *context) {
  return RankedTensorType::get({}, IntegerType::get(context, 64));
}

SmallVector<OpFoldResult> norm::detail::reifyAxes(OpBuilder &b, Location loc,
                                                  Value tensor,
                                                  ArrayRef<int64_t> axes) {
  return llvm::map_to_vector(axes, [&](int64_t axis) {
    return tensor::getMixedSize(b, loc, tensor, axis);
  });
}

LogicalResult norm::detail::verifyAxes(Operation *op, StringRef name,
                                       ArrayRef<int64_t> axes, Value input) {
  int64_t rank = getRank(input);
  for (int64_t axis : axes) {
    if (axis >= 0 && axis < rank)
      continue;
    InFlightDiagnostic error = op->emitOpError()
                               << name << " has axis " << axis
                               << ", but the input has rank " << rank;
    if (rank == 0)
      return error << "; use " << name << "([])";
    return error << "; use axes from 0 to " << rank - 1;
  }
  if (!llvm::is_sorted(axes) || llvm::adjacent_find(axes) != axes.end())
    return op->emitOpError() << name << " [" << axes << "] do not increase; "
                             << "list each axis once, in increasing order";
  return success();
}

ShapeRule ShapeRule::getSame(NamedOperand source,
                             ArrayRef<NamedOperand> operands) {
  return {source, llvm::to_vector(llvm::seq(getRank(source.tensor))),
          llvm::to_vector(operands)};
}

LogicalResult ShapeRule::verifyRanks(Operation *op) const {
  for (auto [name, tensor] : operands)
    if (tensor && getRank(tensor) != std::ssize(axes))
      return op->emitOpError()
             << name << " has rank " << getRank(tensor) << ", but needs rank "
             << axes.size() << "; give it the shape of axes [" << ArrayRef(axes)
             << "] of " << source.name;
  return success();
}

SmallVector<SizeRequirement> ShapeRule::getSizeRequirements() const {
  SmallVector<SizeRequirement> requirements;
  for (auto [position, axis] : llvm::enumerate(axes)) {
    SmallVector<OperandAxis> equal = {{source.name, source.tensor, axis}};
    for (auto [name, tensor] : operands)
      if (tensor)
        equal.push_back({name, tensor, static_cast<int64_t>(position)});
    requirements.push_back({std::move(equal)});
  }
  return requirements;
}
