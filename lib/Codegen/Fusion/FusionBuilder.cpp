//===- FusionBuilder.cpp - The ops that become one fusion -----------------===//

#include "Codegen/Fusion/FusionBuilder.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::norm::codegen {

/// A fusion's weight counts each scalar op as 1, and each operand and result of
/// the linalg ops in it. It takes no more members once it is `kMaxWeight`, and
/// the producers of one member add at most `kMaxProducerWeight`.
static constexpr int64_t kMaxWeight = 320, kMaxProducerWeight = 160;

/// Each reduction takes its own loops, merges and shared memory.
static constexpr int64_t kMaxReductions = 4;

using kernel::Extent;

/// The operands whose elements the body reads.
static auto getReadOperands(linalg::GenericOp op) {
  return llvm::make_filter_range(
      op->getOpOperands(), [op](OpOperand &operand) mutable {
        return op.payloadUsesValueFromOperand(&operand);
      });
}

//===----------------------------------------------------------------------===//
// Shapes
//===----------------------------------------------------------------------===//

/// Finds the axes of each loop from the operands that the fusion has seen.
std::optional<Shape> FusionBuilder::inferLoops(linalg::GenericOp op) const {
  SmallVector<std::optional<Axes>> loops(op.getNumLoops());
  // A member's elements exist only where it computed them, so members bind.
  for (bool fromMembers : {true, false}) {
    for (OpOperand &operand : op->getOpOperands()) {
      // An input that is not read can still tell the loops' axes.
      bool isRead = op.payloadUsesValueFromOperand(&operand);
      bool binds =
          isRead && isMember(stripViews(operand.get()).getDefiningOp());
      if (binds != fromMembers || (!isRead && op.isDpsInit(&operand)))
        continue;
      std::optional<Shape> shape = space.getShape(operand.get());
      if (!shape && fromMembers)
        return std::nullopt;
      if (!shape)
        continue;
      for (auto [expr, axes] : llvm::zip(
               op.getMatchingIndexingMap(&operand).getResults(), *shape)) {
        auto loop = dyn_cast<AffineDimExpr>(expr);
        if (!loop)
          continue;
        std::optional<Axes> &known = loops[loop.getPosition()];
        if (!known)
          known = axes;
        else if (fromMembers && *known != axes)
          return std::nullopt;
      }
    }
  }

  Shape result;
  llvm::SmallBitVector taken(space.sizes.size());
  for (auto [axes, size] : llvm::zip(loops, op.getStaticLoopRanges())) {
    if (!axes && size != 1)
      return std::nullopt;
    for (int64_t axis : result.emplace_back(axes.value_or(Axes()))) {
      if (taken.test(axis))
        return std::nullopt;
      taken.set(axis);
    }
  }
  return result;
}

/// The shape of the inputs of one of norm's reductions, if the fusion has seen
/// one of them, and has computed none with another.
std::optional<Shape> FusionBuilder::findInputShape(Operation *op) const {
  std::optional<Shape> found;
  for (Value input : op->getOperands())
    if (!found)
      found = space.getShape(input);
  bool agree = llvm::all_of(op->getOperands(), [&](Value input) {
    return !isMember(stripViews(input).getDefiningOp()) ||
           space.getShape(input) == found;
  });
  return agree ? found : std::nullopt;
}

static bool usesAny(ArrayRef<Value> used, const DenseSet<Value> &tensors) {
  return llvm::any_of(used, [&](Value each) { return tensors.contains(each); });
}

/// How a further reduction of `used`, `along` some of its `loops`, fits in.
std::optional<Extent> FusionBuilder::findExtent(const Shape &loops,
                                                const Axes &along,
                                                ArrayRef<Value> used) const {
  if (!reduced || reductions >= kMaxReductions || !needGroups.empty() ||
      flatten(loops).size() != space.sizes.size() || usesAny(used, needKept))
    return std::nullopt;
  llvm::SmallBitVector axes = space.toSet(along);
  if (axes == *reduced)
    return Extent::Reduced;
  // Only contiguous panels have a schedule that gains from it.
  if (axes == ~*reduced && axes.any() &&
      axes.find_last() < reduced->find_first() &&
      !usesAny(used, needStatistics))
    return Extent::Kept;
  return std::nullopt;
}

/// The reductions over the kept axes are merged as one.
bool FusionBuilder::fitsAcross(ReductionKind kind, Type type) const {
  return kind != ReductionKind::ArgMax &&
         llvm::all_of(body->getOps<kernel::ReduceOp>(),
                      [&](kernel::ReduceOp op) {
                        return op.getExtent() != Extent::Kept ||
                               (op.getKind() == kind && op.getType(0) == type);
                      });
}

//===----------------------------------------------------------------------===//
// The body
//===----------------------------------------------------------------------===//

void FusionBuilder::record(Value tensor, const Shape &shape, Value scalar) {
  space.shapes.try_emplace(tensor, shape);
  computed.push_back({tensor, flatten(shape), scalar});
}

Value FusionBuilder::getIndex(const Axes &axes) {
  if (axes.empty())
    return arith::ConstantIntOp::create(inBody, loc, 0, 64);
  return kernel::IndexOp::create(inBody, loc, inBody.getI64Type(), axes);
}

IRMapping FusionBuilder::cloneBody(linalg::GenericOp op, const Shape &loops) {
  weight +=
      op->getNumOperands() + std::ssize(op.getBody()->getOperations()) - 1;
  IRMapping mapping;
  for (OpOperand &operand : getReadOperands(op))
    mapping.map(
        op.getMatchingBlockArgument(&operand),
        getElement(operand.get(),
                   project(op.getMatchingIndexingMap(&operand), loops)));
  for (Operation &inner : op.getBody()->without_terminator()) {
    auto index = dyn_cast<linalg::IndexOp>(inner);
    if (!index) {
      inBody.clone(inner, mapping);
      continue;
    }
    Value number = getIndex(loops[index.getDim()]);
    mapping.map(index.getResult(), arith::IndexCastOp::create(
                                       inBody, loc, index.getType(), number));
  }
  return mapping;
}

void FusionBuilder::inlineBody(linalg::GenericOp op, const Shape &loops) {
  IRMapping mapping = cloneBody(op, loops);
  for (auto [result, yielded] : llvm::zip(
           op->getResults(), op.getBody()->getTerminator()->getOperands()))
    record(result, project(op.getIndexingMapMatchingResult(result), loops),
           mapping.lookupOrDefault(yielded));
}

Value FusionBuilder::getElement(Value tensor, const Shape &shape) {
  if (!isa<TensorType>(tensor.getType()))
    return tensor;
  Value source = stripViews(tensor);
  Axes axes = flatten(shape);
  if (!isMember(source.getDefiningOp()))
    space.shapes.try_emplace(tensor, shape);
  for (const Element &element : llvm::concat<Element>(computed, inputs))
    if (element.tensor == source && element.axes == axes)
      return element.scalar;

  Operation *op = tensor.getDefiningOp();
  if (auto merged = dyn_cast_if_present<tensor::CollapseShapeOp>(op)) {
    if (std::optional<Shape> parts = space.expand(
            shape, merged.getSrcType(), merged.getReassociationIndices()))
      return getElement(merged.getSrc(), *parts);
  } else if (auto expand = dyn_cast_if_present<tensor::ExpandShapeOp>(op)) {
    return getElement(expand.getSrc(),
                      collapse(shape, expand.getReassociationIndices()));
  } else if (isView(op)) {
    return getElement(op->getOperand(0), shape);
  }

  if (SplatElementsAttr splat; matchPattern(source, m_Constant(&splat)))
    return arith::ConstantOp::create(inBody, loc,
                                     splat.getSplatValue<TypedAttr>());
  if (isa_and_present<tensor::SplatOp>(op) ||
      (isa_and_present<tensor::FromElementsOp>(op) &&
       op->getNumOperands() == 1))
    return op->getOperand(0);
  if (auto producer = dyn_cast_if_present<linalg::GenericOp>(op);
      producer && weight < weightLimit && isElementwise(producer)) {
    auto result = cast<OpResult>(tensor);
    inlineBody(producer,
               project(inversePermutation(
                           producer.getIndexingMapMatchingResult(result)),
                       shape));
    return ArrayRef(computed)
        .take_back(op->getNumResults())[result.getResultNumber()]
        .scalar;
  }
  Value scalar = body->addArgument(getElementTypeOrSelf(source), loc);
  inputs.push_back({source, axes, scalar});
  if (std::optional<Placement> placement = findPlacement(tensor))
    slices[scalar] = {*placement, shape};
  return scalar;
}

/// An element of `tensor` in the type of its statistics.
Value FusionBuilder::getTerm(Value tensor, const Shape &shape) {
  return convertScalarToDtype(inBody, loc, getElement(tensor, shape),
                              getStatisticsType(getElementTypeOrSelf(tensor)),
                              /*isUnsignedCast=*/false);
}

void FusionBuilder::noteReduction(Operation *op, ValueRange results,
                                  Extent extent) {
  isBatchInvariant |=
      extent == Extent::Reduced &&
      NormDialect::BatchInvariantAttrHelper(op->getContext()).isAttrPresent(op);
  (extent == Extent::Reduced ? needStatistics
   : extent == Extent::Group ? needGroups
                             : needKept)
      .insert_range(results);
  ++reductions;
}

void FusionBuilder::inlineReduction(linalg::GenericOp op, const Shape &loops,
                                    Extent extent) {
  IRMapping mapping = cloneBody(op, loops);
  ImplicitLocOpBuilder b(op.getLoc(), inBody);
  Value rank = getIndex(
      flatten(pick(loops, getReducedLoops(op, *op.getDpsInitOperand(0)))));
  for (const Combiner &combiner : findCombiners(op))
    for (auto [output, scalar] : llvm::zip(
             combiner.outputs, combiner.emit(b, op, mapping, rank, extent))) {
      OpResult result = op->getResult(output);
      record(result, project(op.getIndexingMapMatchingResult(result), loops),
             scalar);
    }
  noteReduction(op, op.getResults(), extent);
}

void FusionBuilder::inlineMoments(MomentsOp op, const Shape &shape) {
  Shape along = pick(shape, op.getAxes());
  Value value = getTerm(op.getInput(), shape), mask;
  if (op.getMask()) {
    assert(op.getCount().use_empty() && "a mask is counted apart");
    mask = getElement(op.getMask(), along);
  } else {
    OpBuilder b(op);
    record(op.getCount(), {},
           b.createOrFold<arith::IndexCastOp>(
               loc, b.getI64Type(), space.getVolume(b, loc, flatten(along))));
  }
  auto moments = kernel::ReduceOp::create(
      inBody, loc, TypeRange{value.getType(), value.getType()},
      ReductionKind::Moments, value, mask);
  Shape kept = pick(shape, op.getKeptAxes());
  record(op.getMean(), kept, moments.getResult(0));
  record(op.getM2(), kept, moments.getResult(1));
  noteReduction(op, {op.getMean(), op.getM2()}, Extent::Reduced);
}

void FusionBuilder::inlineSums(SumOp op, const Shape &shape, Extent extent) {
  for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults())) {
    Value term = getTerm(input, shape);
    auto sum = kernel::ReduceOp::create(inBody, loc, term.getType(),
                                        ReductionKind::Sum, term,
                                        /*mask=*/Value(), extent);
    record(result, pick(shape, op.getKeptAxes()), sum.getResult(0));
  }
  noteReduction(op, op.getResults(), extent);
}

//===----------------------------------------------------------------------===//
// Growing
//===----------------------------------------------------------------------===//

FusionBuilder::FusionBuilder(Operation *seed, bool allowGroups)
    : loc(seed->getLoc()), allowGroups(allowGroups), inBody(seed->getContext()),
      weightLimit(kMaxProducerWeight) {
  inBody.setInsertionPointToStart(body.get());
  members.insert(seed);
  OpBuilder outside(seed);
  auto reduce = [&](const Shape &shape, ArrayRef<int64_t> dims) {
    reduced = space.toSet(flatten(pick(shape, dims)));
  };
  if (auto moments = dyn_cast<MomentsOp>(seed)) {
    Shape shape = space.adopt(outside, loc, moments.getInput());
    reduce(shape, moments.getAxes());
    inlineMoments(moments, shape);
    return;
  }
  if (auto sum = dyn_cast<SumOp>(seed)) {
    Shape shape = space.adopt(outside, loc, sum.getInputs().front());
    reduce(shape, sum.getAxes());
    inlineSums(sum, shape, Extent::Reduced);
    return;
  }
  auto op = cast<linalg::GenericOp>(seed);
  OpOperand *init = op.getDpsInitOperand(0);
  SmallVector<int64_t> along = getReducedLoops(op, *init);
  OpOperand *full = along.empty() ? init : findFullInput(op);
  Shape loops = project(inversePermutation(op.getMatchingIndexingMap(full)),
                        space.adopt(outside, loc, full->get()));
  if (along.empty()) {
    inlineBody(op, loops);
    return;
  }
  reduce(loops, along);
  inlineReduction(op, loops, Extent::Reduced);
}

bool FusionBuilder::absorb(Operation *op, Availability isAvailable) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (weight >= kMaxWeight ||
      !((generic && isElementwise(generic)) || isReduction(op)))
    return false;
  SetVector<Value> used;
  getUsedValuesDefinedAbove(op->getRegions(), used);
  for (OpOperand &operand : op->getOpOperands())
    if (!generic || generic.payloadUsesValueFromOperand(&operand))
      used.insert(stripViews(operand.get()));
  if (!llvm::all_of(used, [&](Value value) {
        return isMember(value.getDefiningOp()) || isAvailable(value);
      }))
    return false;
  weightLimit = weight + kMaxProducerWeight;
  bool absorbed =
      TypeSwitch<Operation *, bool>(op)
          .Case<linalg::GenericOp, MomentsOp, SumOp>(
              [&](auto each) { return absorb(each, used.getArrayRef()); });
  if (absorbed)
    members.insert(op);
  return absorbed;
}

bool FusionBuilder::absorb(linalg::GenericOp op, ArrayRef<Value> used) {
  std::optional<Shape> loops = inferLoops(op);
  if (!loops)
    return false;
  if (SmallVector<int64_t> along =
          getReducedLoops(op, *op.getDpsInitOperand(0));
      !along.empty()) {
    std::optional<Extent> extent =
        findExtent(*loops, flatten(pick(*loops, along)), used);
    SmallVector<Combiner, 1> combiners = findCombiners(op);
    auto fits = [&](const Combiner &each) {
      return fitsAcross(each.kind, each.getWideType()) &&
             each.kind == combiners.front().kind &&
             each.getWideType() == combiners.front().getWideType();
    };
    if (!extent || (extent == Extent::Kept && !llvm::all_of(combiners, fits)))
      return false;
    inlineReduction(op, *loops, *extent);
    return true;
  }

  // What needs a reduction is stored per element, or once for each result.
  llvm::SmallBitVector axes = space.toSet(flatten(*loops));
  bool needsStatistics = usesAny(used, needStatistics);
  if (usesAny(used, needKept) ? needsStatistics || axes != reduced
                              : needsStatistics && !usesAny(used, needGroups) &&
                                    !axes.all() && ~axes != reduced)
    return false;
  inlineBody(op, *loops);
  for (DenseSet<Value> *need : {&needStatistics, &needGroups, &needKept})
    if (usesAny(used, *need))
      need->insert_range(op->getResults());
  return true;
}

bool FusionBuilder::absorb(MomentsOp op, ArrayRef<Value> used) {
  std::optional<Shape> shape = op.getMask() ? std::nullopt : findInputShape(op);
  if (!shape || findExtent(*shape, flatten(pick(*shape, op.getAxes())), used) !=
                    Extent::Reduced)
    return false;
  inlineMoments(op, *shape);
  return true;
}

bool FusionBuilder::absorb(SumOp op, ArrayRef<Value> used) {
  std::optional<Shape> shape = findInputShape(op);
  if (!shape)
    return false;
  if (llvm::all_of(used,
                   [&](Value input) {
                     return needStatistics.contains(input) &&
                            !needGroups.contains(input);
                   }) &&
      absorbSumOfStatistics(op, *shape))
    return true;
  std::optional<Extent> extent =
      findExtent(*shape, flatten(pick(*shape, op.getAxes())), used);
  if (!extent ||
      (extent == Extent::Kept &&
       !fitsAcross(ReductionKind::Sum, getElementTypeOrSelf(op.getResult(0)))))
    return false;
  inlineSums(op, *shape, *extent);
  return true;
}

/// Over no axis of this space, or over groups.
bool FusionBuilder::absorbSumOfStatistics(SumOp op, const Shape &shape) {
  Axes summed = flatten(pick(shape, op.getAxes()));
  if (summed.empty()) {
    for (auto [input, result] : llvm::zip(op.getInputs(), op.getResults()))
      record(result, pick(shape, op.getKeptAxes()), getTerm(input, shape));
    needStatistics.insert_range(op.getResults());
    return true;
  }
  auto seed = dyn_cast<SumOp>(members.front());
  llvm::SmallBitVector kept = ~*reduced;
  if (!allowGroups || !seed || (reductions > 1 && needGroups.empty()) ||
      flatten(shape).size() != kept.count() ||
      summed != Axes{kept.find_last()} ||
      getElementTypeOrSelf(op.getResult(0)) !=
          getElementTypeOrSelf(seed.getResult(0)))
    return false;
  inlineSums(op, shape, Extent::Group);
  return true;
}

bool FusionBuilder::canStore(ArrayRef<Element> outputs) const {
  kernel::Dependents dependents(*body);
  return dependents.ofGroups.empty() ||
         llvm::none_of(outputs, [&](const Element &output) {
           return (isFull(output) ? dependents.ofStatistics
                                  : dependents.ofGroups)
               .contains(output.scalar);
         });
}

bool FusionBuilder::isInput(Value tensor) const {
  return llvm::any_of(
      inputs, [&](const Element &input) { return getBuffer(input) == tensor; });
}

Value FusionBuilder::getBuffer(const Element &input) const {
  auto slice = slices.find(input.scalar);
  return slice == slices.end() ? input.tensor : slice->second.first.source;
}

} // namespace mlir::norm::codegen
