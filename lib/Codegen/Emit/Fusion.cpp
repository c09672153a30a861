//===- Fusion.cpp - A fusion as the code generators see it ----------------===//

#include "Codegen/Emit/Fusion.h"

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

int64_t Reduction::getBytes() const {
  int64_t bytes = 0;
  for (Type type : types)
    bytes += type.getIntOrFloatBitWidth() / 8;
  return bytes;
}

Bindings bindResults(ArrayRef<Value> results, ValueRange values) {
  Bindings bindings;
  for (auto [result, value] :
       llvm::zip_equal(results, values.take_back(results.size())))
    bindings[result] = value;
  return bindings;
}

Values Phase::getOperands() const {
  Values values = terms;
  if (mask)
    values.push_back(mask);
  return values;
}

static void join(Phase &phase, kernel::ReduceOp op) {
  phase.reduction.kind = op.getKind();
  if (phase.reduction.isMoments())
    phase.reduction.types.push_back(op.getType(0));
  llvm::append_range(phase.reduction.types, op.getResultTypes());
  llvm::append_range(phase.terms, op.getTerms());
  llvm::append_range(phase.results, op.getResults());
  phase.mask = op.getMask();
}

/// A reduction of a single value joins the first phase of its kind and type
/// that comes after all those that it uses.
void Fusion::findPhases() {
  DenseMap<Value, size_t> phasesNeeded;
  for (Operation &op : *body) {
    size_t needed = 0;
    for (Value operand : op.getOperands())
      needed = std::max(needed, phasesNeeded.lookup(operand));
    auto reduce = dyn_cast<kernel::ReduceOp>(op);
    if (reduce && reduce.getExtent() == kernel::Extent::Reduced) {
      while (needed < phases.size() &&
             (reduce.getNumResults() > 1 ||
              phases[needed].reduction.kind != reduce.getKind() ||
              phases[needed].reduction.types.front() != reduce.getType(0)))
        ++needed;
      phases.resize(std::max(phases.size(), ++needed));
      join(phases[needed - 1], reduce);
    } else if (reduce) {
      auto &phase =
          reduce.getExtent() == kernel::Extent::Group ? group : across;
      join(phase ? *phase : phase.emplace(), reduce);
    }
    for (Value result : op.getResults())
      phasesNeeded[result] = needed;
  }
}

static Index toIndex(int64_t known) {
  return ShapedType::isDynamic(known) ? Index() : Index(known);
}

/// Takes an offset and a step for each of `sizes` from the front of `list`.
static Strides takeStrides(ArrayRef<int64_t> &list, ArrayRef<Index> sizes) {
  Strides strides{toIndex(list.consume_front()), {}};
  while (strides.steps.size() < sizes.size())
    strides.steps.push_back(toIndex(list.consume_front()));
  for (const Index &step : llvm::reverse(strides.steps)) {
    if (!equal(step, product(sizes.take_back(strides.contiguous))).is(true))
      break;
    ++strides.contiguous;
  }
  return strides;
}

Fusion::Fusion(kernel::FusionOp op)
    : sizes(llvm::map_to_vector(op.getStaticSizes(), toIndex)),
      reduced(sizes.size()), isBatchInvariant(op.getBatchInvariant()),
      body(op.getBody()) {
  for (int64_t axis : op.getReduced())
    reduced.set(axis);
  findPhases();
  for (auto index : body->getOps<kernel::IndexOp>())
    indices.push_back(
        {Value(), llvm::to_vector(index.getAxes()), index, /*isIndex=*/true});

  unsigned index = 0;
  for (auto [buffer, scalar] : llvm::zip(op.getInputs(), body->getArguments()))
    inputs.push_back({buffer, op.getOperandAxes(index++), scalar});
  ArrayRef<int64_t> strides = op.getStaticStrides();
  for (int64_t input : op.getStrided())
    inputs[input].strides = takeStrides(strides, getSizes(inputs[input].axes));
  kernel::Dependents dependents(*body);
  for (auto [buffer, scalar] :
       llvm::zip(op.getOutputs(), body->getTerminator()->getOperands())) {
    Operand output{buffer, op.getOperandAxes(index++), scalar};
    if (isData(output))
      dataOutputs.push_back(output);
    else if (dependents.ofStatistics.contains(scalar))
      statisticOutputs.push_back(output);
    else if (dependents.ofKept.contains(scalar))
      acrossOutputs.push_back(output);
    else
      sideOutputs.push_back(output);
  }
}

Fusion::Fusion(KernelBuilder &b, kernel::FusionOp op) : Fusion(op) {
  auto fill = [&](MutableArrayRef<Index> list, ValueRange &dynamic) {
    for (Index &each : list)
      if (each.isUnknown())
        each = Index(b, std::exchange(dynamic, dynamic.drop_front()).front());
  };
  ValueRange dynamicSizes = op.getDynamicSizes();
  ValueRange dynamicStrides = op.getDynamicStrides();
  fill(sizes, dynamicSizes);
  for (int64_t input : op.getStrided()) {
    if (std::optional<Strides> &strides = inputs[input].strides) {
      fill(strides->offset, dynamicStrides);
      fill(strides->steps, dynamicStrides);
    }
  }
  for (Operand &operand : llvm::concat<Operand>(
           inputs, dataOutputs, statisticOutputs, acrossOutputs, sideOutputs)) {
    Index elements =
        product(operand.strides ? codegen::getSizes(b, operand.buffer)
                                : getSizes(operand.axes));
    OpFoldResult size = getAsOpFoldResult(elements.get(b));
    operand.buffer = memref::ReinterpretCastOp::create(
        b, operand.buffer, /*offset=*/b.getIndexAttr(0), ArrayRef(size),
        /*strides=*/ArrayRef<OpFoldResult>(b.getIndexAttr(1)));
  }
}

Fusion Fusion::getAcross() const {
  Fusion part = dropAcross();
  part.reduced.flip();
  part.isBatchInvariant = false;
  part.phases = {*across};
  part.statisticOutputs = acrossOutputs;
  part.dataOutputs.clear();
  part.sideOutputs.clear();
  return part;
}

Fusion Fusion::dropAcross() const {
  Fusion rest = *this;
  rest.across.reset();
  rest.acrossOutputs.clear();
  return rest;
}

Fusion Fusion::getForChoosing() const {
  Fusion part = *this;
  if (!isBatchInvariant)
    return part;
  part.inputs.clear();
  // Those that lack only the batch's axes would be data if it were of one.
  auto axes = llvm::to_vector(llvm::seq(getRank()));
  for (const Operand &input : getReducedInputs())
    if (!input.isIndex && llvm::all_of(axes, [&](int64_t axis) {
          return axis < reduced.find_first() ||
                 llvm::is_contained(input.axes, axis);
        }))
      part.inputs.push_back({input.buffer, axes, input.scalar});
  return part;
}

SmallVector<int64_t> Fusion::getReducedAxes() const {
  return llvm::to_vector_of<int64_t>(reduced.set_bits());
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

Index Fusion::getSpanSize() const {
  int64_t keptEnd = getKeptEnd();
  return keptEnd ? getVolume(keptEnd, getRank()) : 0;
}

bool Fusion::hasRuns() const {
  return reduced.any() && reduced.find_first() < getKeptEnd();
}

int64_t Fusion::getColumnAxis() const {
  int64_t last = getKeptEnd() - 1;
  bool inGroups =
      group && last == getRank() - 1 && last > 0 && !reduced.test(last - 1);
  return inGroups ? last - 1 : last;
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

int64_t Fusion::getElementBytes() const {
  int64_t bytes = 1;
  for (const Operand &operand : getData())
    bytes = std::max(bytes, operand.getElementBytes());
  return bytes;
}

const Operand *Fusion::findInput(Value scalar) const {
  for (const Operand &input : llvm::concat<const Operand>(inputs, indices))
    if (input.scalar == scalar)
      return &input;
  return nullptr;
}

Slice Fusion::getSlice(ArrayRef<Value> values,
                       function_ref<bool(Value)> isKnown) const {
  Slice slice;
  DenseSet<Operation *> needed;
  for (Values pending(llvm::reverse(values)); !pending.empty();) {
    Value value = pending.pop_back_val();
    if (value.getParentBlock() != body)
      continue;
    if (isa<BlockArgument>(value) ||
        isa<kernel::ReduceOp, kernel::IndexOp>(value.getDefiningOp()) ||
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
  SmallVector<Operand> found;
  for (const Operand &input : llvm::concat<const Operand>(inputs, indices))
    if (slice.leaves.contains(input.scalar))
      found.push_back(input);
  return found;
}

SmallVector<Operand> Fusion::getReducedInputs() const {
  return getInputsOf(getReducedValues());
}

SmallVector<Operand> Fusion::getAppliedInputs() const {
  return getInputsOf(getAppliedValues());
}

SmallVector<Operand> Fusion::getHeldInputs() const {
  Values reads = getScalars(getAppliedInputs());
  for (const Phase &phase : phases)
    reads.append(getScalars(getInputsOf(phase.getOperands())));
  return llvm::filter_to_vector(inputs, [&](const Operand &input) {
    return isData(input) && input.isVectorizable() &&
           llvm::count(reads, input.scalar) > 1;
  });
}

Values Fusion::getReducedValues() const {
  Values values;
  for (const Phase &phase : phases)
    values.append(phase.getOperands());
  return values;
}

Values Fusion::getResults() const {
  Values results;
  for (const Phase &phase : phases)
    results.append(phase.results);
  return results;
}

Values Fusion::getAppliedValues() const {
  Values values = getScalars(dataOutputs);
  if (across)
    values.append(across->terms);
  return values;
}

void chooseSchedules(
    kernel::FusionOp op,
    function_ref<SmallVector<kernel::Schedule>(const Fusion &)> choose) {
  auto getList = [&](const Fusion &part) {
    SmallVector<Attribute> list;
    for (const kernel::Schedule &schedule : choose(part.getForChoosing()))
      list.push_back(schedule.toAttribute(op.getContext()));
    return ArrayAttr::get(op.getContext(), list);
  };
  Fusion fusion(op);
  if (!op.getSchedules())
    op.setSchedulesAttr(getList(fusion));
  if (fusion.across && !op.getAcrossSchedules())
    op.setAcrossSchedulesAttr(getList(fusion.getAcross()));
}

LogicalResult checkSchedules(kernel::FusionOp op,
                             function_ref<std::optional<std::string>(
                                 const Fusion &, const kernel::Schedule &)>
                                 findProblem) {
  auto check = [&](Fusion part, ArrayAttr list) -> LogicalResult {
    if (!list)
      return op.emitOpError("has no schedules; choose them first");
    for (Attribute each : list) {
      auto schedule = kernel::Schedule::get(each);
      if (!schedule.acrossTasks)
        part = part.dropAcross();
      if (auto problem = findProblem(part, schedule))
        return op.emitOpError("cannot use ") << each << ": " << *problem;
    }
    return success();
  };
  Fusion fusion(op);
  if (failed(check(fusion, op.getSchedulesAttr())))
    return failure();
  return fusion.across ? check(fusion.getAcross(), op.getAcrossSchedulesAttr())
                       : success();
}

} // namespace mlir::norm::codegen
