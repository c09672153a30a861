//===- Fusion.cpp - A fusion as the code generators see it ----------------===//

#include "Common/Fusion.h"

#include "mlir/Dialect/MemRef/IR/MemRef.h"

namespace mlir::norm::codegen {

bool packsLikeArray(Type type) {
  return type.isIntOrFloat() && type.getIntOrFloatBitWidth() >= 8 &&
         llvm::isPowerOf2_32(type.getIntOrFloatBitWidth());
}

bool Operand::isVectorizable() const {
  return packsLikeArray(scalar.getType());
}

int64_t Operand::getElementBytes() const {
  return llvm::bit_ceil(
      llvm::divideCeil(scalar.getType().getIntOrFloatBitWidth(), 8U));
}

Values getScalars(ArrayRef<Operand> operands) {
  return llvm::map_to_vector(operands,
                             [](const Operand &each) { return each.scalar; });
}

Fusion::Fusion(kernel::FusionOp op, const Index &dynamicSize)
    : reduced(op.getStaticSizes().size()), body(op.getBody()) {
  for (int64_t size : op.getStaticSizes())
    sizes.push_back(ShapedType::isDynamic(size) ? dynamicSize : Index(size));
  for (int64_t axis : op.getReduced())
    reduced.set(axis);
  for (auto moments : body->getOps<kernel::MomentsOp>()) {
    reducedValue = moments.getValue();
    mean = moments.getMean();
    m2 = moments.getM2();
  }

  unsigned index = 0;
  for (auto [buffer, scalar] : llvm::zip(op.getInputs(), body->getArguments()))
    inputs.push_back({buffer, op.getOperandAxes(index++), scalar});
  DenseSet<Value> dependents = op.getMomentDependents();
  for (auto [buffer, scalar] :
       llvm::zip(op.getOutputs(), body->getTerminator()->getOperands())) {
    Operand output{buffer, op.getOperandAxes(index++), scalar};
    if (isData(output))
      dataOutputs.push_back(output);
    else if (dependents.contains(scalar))
      statisticOutputs.push_back(output);
    else
      sideOutputs.push_back(output);
  }
}

Fusion::Fusion(KernelBuilder &b, kernel::FusionOp op) : Fusion(op) {
  auto dynamicSize = op.getDynamicSizes().begin();
  for (Index &size : sizes)
    if (size.isUnknown())
      size = Index(b, *dynamicSize++);
  for (Operand &operand : llvm::concat<Operand>(
           inputs, dataOutputs, statisticOutputs, sideOutputs)) {
    OpFoldResult size =
        getAsOpFoldResult(product(getSizes(operand.axes)).get(b));
    operand.buffer = memref::ReinterpretCastOp::create(
        b, operand.buffer, /*offset=*/b.getIndexAttr(0), ArrayRef(size),
        /*strides=*/ArrayRef<OpFoldResult>(b.getIndexAttr(1)));
  }
}

SmallVector<int64_t> Fusion::getKeptAxes() const {
  return llvm::filter_to_vector(
      llvm::seq(getRank()), [&](int64_t axis) { return !reduced.test(axis); });
}

int64_t Fusion::getKeptEnd() const { return (~reduced).find_last() + 1; }

SmallVector<Index> Fusion::getSizes(ArrayRef<int64_t> axes) const {
  return llvm::map_to_vector(axes, [&](int64_t axis) { return sizes[axis]; });
}

Index Fusion::getVolume(int64_t begin, int64_t end) const {
  return product(ArrayRef(sizes).slice(begin, end - begin));
}

int64_t Fusion::getSpan() const {
  int64_t keptEnd = getKeptEnd();
  return keptEnd ? getVolume(keptEnd, getRank()).getConstant().value_or(0) : 0;
}

bool Fusion::hasRuns() const {
  return reduced.any() && reduced.find_first() < getKeptEnd();
}

int64_t Fusion::countData(ArrayRef<Operand> operands) const {
  return llvm::count_if(operands,
                        [&](const Operand &each) { return isData(each); });
}

SmallVector<Operand> Fusion::getData() const {
  SmallVector<Operand> data = llvm::filter_to_vector(
      inputs, [&](const Operand &input) { return isData(input); });
  llvm::append_range(data, dataOutputs);
  return data;
}

const Operand *Fusion::findInput(Value scalar) const {
  const auto *found = llvm::find_if(
      inputs, [&](const Operand &input) { return input.scalar == scalar; });
  return found == inputs.end() ? nullptr : found;
}

Slice Fusion::getSlice(ArrayRef<Value> values,
                       function_ref<bool(Value)> isKnown) const {
  Slice slice;
  DenseSet<Operation *> needed;
  for (Values pending(llvm::reverse(values)); !pending.empty();) {
    Value value = pending.pop_back_val();
    if (value.getParentBlock() != body)
      continue;
    if (isa<BlockArgument>(value) || value == mean || value == m2 ||
        (isKnown && isKnown(value)))
      slice.leaves.insert(value);
    else if (needed.insert(value.getDefiningOp()).second)
      llvm::append_range(pending,
                         llvm::reverse(value.getDefiningOp()->getOperands()));
  }
  for (Operation &op : *body)
    if (needed.contains(&op))
      slice.ops.push_back(&op);
  return slice;
}

SmallVector<Operand> Fusion::getInputsOf(ArrayRef<Value> values) const {
  Slice slice = getSlice(values);
  return llvm::filter_to_vector(inputs, [&](const Operand &input) {
    return slice.leaves.contains(input.scalar);
  });
}

SmallVector<Operand> Fusion::getReducedInputs() const {
  return reducedValue ? getInputsOf(reducedValue) : SmallVector<Operand>();
}

SmallVector<Operand> Fusion::getAppliedInputs() const {
  return getInputsOf(getScalars(dataOutputs));
}

SmallVector<Operand> Fusion::getHeldInputs() const {
  Values applied = getScalars(getAppliedInputs());
  return llvm::filter_to_vector(getReducedInputs(), [&](const Operand &input) {
    return isData(input) && input.isVectorizable() &&
           llvm::is_contained(applied, input.scalar);
  });
}

FloatType Fusion::getStatisticsType() const {
  return cast<FloatType>(mean.getType());
}

} // namespace mlir::norm::codegen
