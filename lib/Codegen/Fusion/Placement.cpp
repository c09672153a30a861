//===- Placement.cpp - Where a slice's elements lie -----------------------===//

#include "Codegen/Fusion/Placement.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/ValueBoundsOpInterface.h"

namespace mlir::norm::codegen {

static Placement getDensePlacement(OpBuilder &b, Location loc, Value tensor) {
  Placement dense{stripViews(tensor), b.getIndexAttr(0), {}};
  SmallVector<OpFoldResult> inner;
  for (int64_t dim :
       llvm::reverse(llvm::seq(cast<ShapedType>(tensor.getType()).getRank()))) {
    dense.strides.insert(dense.strides.begin(), multiply(b, loc, inner));
    inner.push_back(getSize(b, loc, tensor, dim));
  }
  return dense;
}

bool followsOn(OpBuilder &b, Location loc, OpFoldResult outer,
               OpFoldResult inner, OpFoldResult size) {
  return ValueBoundsConstraintSet::compare(outer, ValueBoundsConstraintSet::EQ,
                                           multiply(b, loc, {inner, size}));
}

/// Joined dimensions have the stride of the innermost, if there is no gap.
static std::optional<Placement> place(tensor::CollapseShapeOp op,
                                      const Placement &source) {
  OpBuilder b(op);
  Placement joined{source.source, source.offset, {}};
  for (const ReassociationIndices &group : op.getReassociationIndices()) {
    OpFoldResult stride;
    for (int64_t dim : group) {
      OpFoldResult size = getSize(b, op.getLoc(), op.getSrc(), dim);
      if (isOneInteger(size))
        continue;
      if (stride &&
          !followsOn(b, op.getLoc(), stride, source.strides[dim], size))
        return std::nullopt;
      stride = source.strides[dim];
    }
    joined.strides.push_back(stride ? stride : b.getIndexAttr(1));
  }
  return joined;
}

static Placement place(tensor::ExpandShapeOp op, const Placement &source) {
  OpBuilder b(op);
  SmallVector<OpFoldResult> sizes = op.getMixedOutputShape();
  Placement split{source.source, source.offset, {}};
  split.strides.assign(sizes.size(), b.getIndexAttr(1));
  for (auto [stride, group] :
       llvm::zip_equal(source.strides, op.getReassociationIndices())) {
    SmallVector<OpFoldResult> inner = {stride};
    for (int64_t dim : llvm::reverse(group)) {
      split.strides[dim] = multiply(b, op.getLoc(), inner);
      inner.push_back(sizes[dim]);
    }
  }
  return split;
}

std::optional<Placement> findPlacement(Value tensor) {
  if (Operation *op = tensor.getDefiningOp(); isView(op)) {
    std::optional<Placement> source = findPlacement(op->getOperand(0));
    if (auto merged = dyn_cast<tensor::CollapseShapeOp>(op); merged && source)
      return place(merged, *source);
    if (auto split = dyn_cast<tensor::ExpandShapeOp>(op); split && source)
      return place(split, *source);
    return source;
  }
  if (auto view = tensor.getDefiningOp<kernel::ViewOp>()) {
    Builder b(view);
    return Placement{
        stripViews(view.getSource()),
        getMixedValues(view.getStaticOffsets(), view.getOffsets(), b).front(),
        getMixedValues(view.getStaticStrides(), view.getStrides(), b)};
  }
  auto slice = tensor.getDefiningOp<tensor::ExtractSliceOp>();
  if (!slice)
    return std::nullopt;
  OpBuilder b(slice);
  Location loc = slice.getLoc();
  std::optional<Placement> whole = findPlacement(slice.getSource());
  if (!whole)
    whole = getDensePlacement(b, loc, slice.getSource());
  Value offset = getValueOrCreateConstantIndexOp(b, loc, whole->offset);
  SmallVector<OpFoldResult> strides;
  for (auto [dim, stride, start, step] : llvm::enumerate(
           whole->strides, slice.getMixedOffsets(), slice.getMixedStrides())) {
    offset = b.createOrFold<arith::AddIOp>(loc, offset,
                                           multiply(b, loc, {start, stride}));
    if (!slice.getDroppedDims().test(dim))
      strides.push_back(multiply(b, loc, {step, stride}));
  }
  return Placement{whole->source, offset, strides};
}

Placement Placement::along(OpBuilder &b, Location loc, const Space &space,
                           const Shape &shape) const {
  Placement result{source, offset, {}};
  for (auto [stride, axes] : llvm::zip_equal(strides, shape))
    for (size_t place : llvm::seq(axes.size())) {
      Value inner =
          space.getVolume(b, loc, Axes(ArrayRef(axes).drop_front(place + 1)));
      result.strides.push_back(multiply(b, loc, {stride, inner}));
    }
  return result;
}

} // namespace mlir::norm::codegen
