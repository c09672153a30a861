//===- Space.cpp - A fusion's axes, through reshapes ----------------------===//

#include "Codegen/Fusion/Space.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"

namespace mlir::norm::codegen {

bool isView(Operation *op) {
  return isa_and_present<tensor::ExpandShapeOp, tensor::CollapseShapeOp,
                         tensor::CastOp>(op) &&
         isa<RankedTensorType>(op->getOperand(0).getType());
}

Value stripViews(Value tensor) {
  while (isView(tensor.getDefiningOp()))
    tensor = tensor.getDefiningOp()->getOperand(0);
  return tensor;
}

Value multiply(OpBuilder &b, Location loc, ArrayRef<OpFoldResult> factors) {
  Value result = arith::ConstantIndexOp::create(b, loc, 1);
  for (OpFoldResult factor : factors)
    result = b.createOrFold<arith::MulIOp>(
        loc, result, getValueOrCreateConstantIndexOp(b, loc, factor));
  return result;
}

OpFoldResult getSize(OpBuilder &b, Location loc, Value tensor, int64_t dim) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (!type.isDynamicDim(dim))
    return b.getIndexAttr(type.getDimSize(dim));
  Operation *op = tensor.getDefiningOp();
  if (auto styled = dyn_cast_if_present<DestinationStyleOpInterface>(op))
    return getSize(b, loc,
                   styled.getTiedOpOperand(cast<OpResult>(tensor))->get(), dim);
  if (auto expand = dyn_cast_if_present<tensor::ExpandShapeOp>(op))
    return expand.getMixedOutputShape()[dim];
  if (auto view = dyn_cast_if_present<kernel::ViewOp>(op))
    return view.getSizes()[type.getDynamicDimIndex(dim)];
  if (auto collapse = dyn_cast_if_present<tensor::CollapseShapeOp>(op))
    return getAsOpFoldResult(multiply(
        b, loc,
        llvm::map_to_vector(collapse.getReassociationIndices()[dim],
                            [&](int64_t part) {
                              return getSize(b, loc, collapse.getSrc(), part);
                            })));
  if (isView(op))
    return getSize(b, loc, op->getOperand(0), dim);
  return tensor::getMixedSize(b, loc, tensor, dim);
}

Axes flatten(ArrayRef<Axes> shape) {
  Axes flat;
  for (const Axes &axes : shape)
    llvm::append_range(flat, axes);
  return flat;
}

Shape pick(ArrayRef<Axes> shape, ArrayRef<int64_t> dims) {
  return llvm::map_to_vector(dims, [&](int64_t dim) { return shape[dim]; });
}

Shape collapse(ArrayRef<Axes> shape, ArrayRef<ReassociationIndices> groups) {
  return llvm::map_to_vector(groups, [&](ReassociationIndicesRef group) {
    return flatten(shape.slice(group.front(), group.size()));
  });
}

Shape project(AffineMap map, ArrayRef<Axes> loops) {
  return llvm::map_to_vector(map.getResults(), [&](AffineExpr expr) {
    auto loop = dyn_cast<AffineDimExpr>(expr);
    return loop ? loops[loop.getPosition()] : Axes();
  });
}

Shape Space::adopt(OpBuilder &b, Location loc, Value tensor) {
  Shape shape(cast<ShapedType>(tensor.getType()).getRank());
  for (int64_t dim : llvm::seq(std::ssize(shape))) {
    OpFoldResult size = getSize(b, loc, tensor, dim);
    if (isOneInteger(size))
      continue;
    shape[dim].push_back(std::ssize(sizes));
    sizes.push_back(size);
  }
  return shape;
}

llvm::SmallBitVector Space::toSet(const Axes &axes) const {
  llvm::SmallBitVector set(sizes.size());
  for (int64_t axis : axes)
    set.set(axis);
  return set;
}

Value Space::getVolume(OpBuilder &b, Location loc, const Axes &axes) const {
  return multiply(b, loc, llvm::map_to_vector(axes, [&](int64_t axis) {
                    return sizes[axis];
                  }));
}

std::optional<Shape>
Space::expand(const Shape &shape, ShapedType into,
              ArrayRef<ReassociationIndices> groups) const {
  Shape result(into.getRank());
  for (auto [axes, group] : llvm::zip(shape, groups)) {
    ArrayRef<int64_t> left = axes, dims = group;
    // Static dimensions take axes from either end, and a dynamic one the rest.
    auto take = [&](int64_t dim, bool front) {
      // Whatever axes are left, their product with 0 would match.
      if (into.getDimSize(dim) == 0)
        return false;
      int64_t size = 1;
      size_t count = 0;
      while (size != into.getDimSize(dim)) {
        if (count == left.size())
          return false;
        std::optional<int64_t> factor = getConstantIntValue(
            sizes[left[front ? count : left.size() - 1 - count]]);
        if (!factor)
          return false;
        size *= *factor;
        ++count;
      }
      result[dim] =
          Axes(front ? left.take_front(count) : left.take_back(count));
      left = front ? left.drop_front(count) : left.drop_back(count);
      return true;
    };
    while (dims.size() > 1 && !into.isDynamicDim(dims.front()))
      if (!take(dims.consume_front(), /*front=*/true))
        return std::nullopt;
    while (dims.size() > 1)
      if (into.isDynamicDim(dims.back()) ||
          !take(dims.consume_back(), /*front=*/false))
        return std::nullopt;
    result[dims.front()] = Axes(left);
  }
  return result;
}

std::optional<Shape> Space::getShape(Value tensor) const {
  if (auto known = shapes.find(tensor); known != shapes.end())
    return known->second;
  Operation *op = tensor.getDefiningOp();
  std::optional<Shape> source =
      isView(op) ? getShape(op->getOperand(0)) : std::nullopt;
  if (!source)
    return std::nullopt;
  if (auto merged = dyn_cast<tensor::CollapseShapeOp>(op))
    return collapse(*source, merged.getReassociationIndices());
  if (auto split = dyn_cast<tensor::ExpandShapeOp>(op))
    return expand(*source, split.getResultType(),
                  split.getReassociationIndices());
  return source;
}

} // namespace mlir::norm::codegen
