//===- CreateFusion.cpp - From a grown program to its op ------------------===//

#include "Codegen/Fusion/FusionBuilder.h"

#include "mlir/Dialect/Bufferization/IR/Bufferization.h"

namespace mlir::norm::codegen {

namespace {
/// The fusion's axes. Each joins some neighbours that nothing tells apart.
struct MergedAxes {
  void add(int64_t axis, bool startsAnother, bool isReduced) {
    if (startsAnother) {
      if (isReduced)
        reduced.push_back(std::ssize(parts));
      startingAt[axis] = std::ssize(parts);
      parts.emplace_back();
    }
    parts.back().push_back(axis);
  }

  SmallVector<int64_t> renumber(const Axes &axes) const {
    SmallVector<int64_t> merged;
    for (int64_t axis : axes)
      if (auto found = startingAt.find(axis); found != startingAt.end())
        merged.push_back(found->second);
    return merged;
  }

  /// Appends the offset, and then the stride of each axis's innermost part.
  void appendStrides(SmallVectorImpl<OpFoldResult> &strides, const Axes &axes,
                     const Placement &placement) const {
    strides.push_back(placement.offset);
    for (auto [axis, stride] : llvm::zip(axes, placement.strides)) {
      if (!startingAt.contains(axis))
        strides.pop_back();
      strides.push_back(stride);
    }
  }

  Shape parts;
  SmallVector<int64_t> reduced;
  DenseMap<int64_t, int64_t> startingAt;
};
} // namespace

/// Whether each operand has `axis` right after the one before it, or neither.
static bool continues(int64_t axis, ArrayRef<FusionBuilder::Element> operands) {
  return llvm::all_of(operands, [&](const FusionBuilder::Element &operand) {
    const auto *outer = llvm::find(operand.axes, axis - 1);
    const auto *inner = llvm::find(operand.axes, axis);
    if (outer == operand.axes.end() || inner == operand.axes.end())
      return outer == inner;
    return inner == outer + 1;
  });
}

FusionBuilder::Placements FusionBuilder::placeSlices(OpBuilder &b) const {
  Placements placements;
  for (auto [number, input] : llvm::enumerate(inputs))
    if (auto slice = slices.find(input.scalar); slice != slices.end()) {
      const auto &[placement, shape] = slice->second;
      placements[static_cast<int64_t>(number)] =
          placement.along(b, loc, space, shape);
    }
  return placements;
}

llvm::SmallBitVector
FusionBuilder::findGaps(OpBuilder &b, const Placements &placements) const {
  llvm::SmallBitVector gaps(space.sizes.size());
  for (const auto &[number, placement] : placements)
    for (auto [place, axis] : llvm::enumerate(inputs[number].axes))
      if (place > 0 && !followsOn(b, loc, placement.strides[place - 1],
                                  placement.strides[place], space.sizes[axis]))
        gaps.set(axis);
  return gaps;
}

/// Without a reduction, an axis counts as reduced if no small operand has it.
/// Schedules then hold those operands in registers, as they do statistics.
llvm::SmallBitVector FusionBuilder::findReducedAxes() const {
  if (reduced)
    return *reduced;
  llvm::SmallBitVector axes(space.sizes.size(), true);
  for (const Element &input : inputs)
    if (!isFull(input))
      axes.reset(space.toSet(input.axes));
  return axes;
}

Operation *FusionBuilder::createFusion(OpBuilder &b,
                                       ArrayRef<Element> outputs) {
  kernel::YieldOp::create(
      inBody, loc,
      llvm::map_to_vector(outputs, [](const Element &e) { return e.scalar; }));
  for (Operation &op : llvm::make_early_inc_range(llvm::reverse(*body)))
    if (isOpTriviallyDead(&op))
      op.erase();
  llvm::erase_if(inputs, [](const Element &e) { return e.scalar.use_empty(); });
  body->eraseArguments([](BlockArgument arg) { return arg.use_empty(); });
  SmallVector<Element> operands = inputs;
  llvm::append_range(operands, outputs);
  size_t buffers = operands.size();
  for (auto index : body->getOps<kernel::IndexOp>())
    operands.push_back({Value(), Axes(index.getAxes()), index});

  llvm::SmallBitVector isReduced = findReducedAxes();
  Placements placements = placeSlices(b);
  llvm::SmallBitVector hasGapBefore = findGaps(b, placements);
  int64_t groupAxis = needGroups.empty() ? -1 : (~isReduced).find_last();
  MergedAxes merged;
  for (int64_t axis : llvm::seq(std::ssize(space.sizes)))
    merged.add(axis,
               axis == 0 || isReduced.test(axis) != isReduced.test(axis - 1) ||
                   axis == groupAxis || hasGapBefore.test(axis) ||
                   !continues(axis, operands),
               isReduced.test(axis));

  auto mergedSizes = llvm::map_to_vector(merged.parts, [&](const Axes &axes) {
    return getAsOpFoldResult(space.getVolume(b, loc, axes));
  });
  SmallVector<Attribute> operandAxes;
  for (const Element &operand : operands) {
    SmallVector<int64_t> axes = merged.renumber(operand.axes);
    if (operand.tensor)
      operandAxes.push_back(b.getI64ArrayAttr(axes));
    else
      operand.scalar.getDefiningOp<kernel::IndexOp>().setAxes(axes);
  }
  SmallVector<int64_t> strided;
  SmallVector<OpFoldResult> mergedStrides;
  for (const auto &[number, placement] : placements) {
    strided.push_back(number);
    merged.appendStrides(mergedStrides, inputs[number].axes, placement);
    if (mergedSizes.empty())
      mergedStrides.push_back(b.getIndexAttr(1));
  }
  if (mergedSizes.empty()) {
    mergedSizes.push_back(b.getIndexAttr(1));
    operandAxes.assign(buffers, b.getI64ArrayAttr({0}));
  }

  SmallVector<Value> inits;
  for (const Element &output : outputs) {
    auto type = cast<RankedTensorType>(output.tensor.getType());
    SmallVector<Value> dynamicSizes;
    for (auto [dim, axes] : llvm::enumerate(space.shapes.at(output.tensor)))
      if (type.isDynamicDim(dim))
        dynamicSizes.push_back(space.getVolume(b, loc, axes));
    inits.push_back(
        bufferization::AllocTensorOp::create(b, loc, type, dynamicSizes));
  }

  Value values = space.getVolume(
      b, loc, llvm::to_vector_of<int64_t, 4>(isReduced.set_bits()));
  bool isPromised = isBatchInvariant && getConstantIntValue(values).value_or(
                                            0) <= kernel::kMaxInvariantValues;
  (void)foldDynamicIndexList(mergedStrides, /*onlyNonNegative=*/true);
  auto [staticSizes, dynamicSizes] = decomposeMixedValues(mergedSizes);
  auto [staticStrides, dynamicStrides] = decomposeMixedValues(mergedStrides);
  auto fusion = kernel::FusionOp::create(
      b, loc, TypeRange(inits),
      llvm::map_to_vector(inputs,
                          [&](const Element &e) { return getBuffer(e); }),
      inits, dynamicSizes, dynamicStrides, staticSizes, merged.reduced,
      b.getArrayAttr(operandAxes), strided, staticStrides, isPromised,
      /*schedules=*/nullptr, /*across_schedules=*/nullptr);
  fusion.getRegion().push_back(body.release());
  return fusion;
}

} // namespace mlir::norm::codegen
