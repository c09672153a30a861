//===- KernelOps.cpp - The code generators' ops ---------------------------===//

#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Kernel/IR/Verdict.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/IR/Matchers.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Interfaces/ViewLikeInterface.h"
#include "llvm/ADT/SmallBitVector.h"

using namespace mlir;
using namespace mlir::norm::kernel;
using norm::ReductionKind;

#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/KernelOps.cpp.inc"

/// Upstream calls some of these pure, but a padded lane would divide by zero.
static bool mayTrap(Operation *op) {
  if (!isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::DivSIOp,
           arith::DivUIOp, arith::FloorDivSIOp, arith::RemSIOp, arith::RemUIOp>(
          op))
    return false;
  APInt divisor;
  return !matchPattern(op->getOperand(1), m_ConstantInt(&divisor)) ||
         divisor.isZero() || divisor.isAllOnes();
}

bool mlir::norm::kernel::isLanewise(Operation *op) {
  auto isScalar = [](Type type) { return type.isIntOrIndexOrFloat(); };
  return isPure(op) && !mayTrap(op) &&
         llvm::all_of(op->getResultTypes(), isScalar) &&
         llvm::all_of(op->getOperandTypes(), isScalar) &&
         (op->hasTrait<OpTrait::ConstantLike>() ||
          OpTrait::hasElementwiseMappableTraits(op));
}

static bool usesAny(Operation &op, const DenseSet<Value> &values) {
  return llvm::any_of(op.getOperands(),
                      [&](Value value) { return values.contains(value); });
}

Dependents::Dependents(Block &body) {
  for (Operation &op : body) {
    auto reduce = dyn_cast<ReduceOp>(op);
    auto runsOver = [&](Extent extent) {
      return reduce && reduce.getExtent() == extent;
    };
    if (runsOver(Extent::Group) || usesAny(op, ofGroups))
      ofGroups.insert_range(op.getResults());
    if (runsOver(Extent::Kept) || usesAny(op, ofKept))
      ofKept.insert_range(op.getResults());
    if (reduce ? runsOver(Extent::Reduced) : usesAny(op, ofStatistics))
      ofStatistics.insert_range(op.getResults());
  }
}

using Effects = SmallVectorImpl<MemoryEffects::EffectInstance>;

static void getBufferEffects(DestinationStyleOpInterface op, Effects &effects) {
  for (OpOperand &operand : op->getOpOperands()) {
    if (!isa<MemRefType>(operand.get().getType()))
      continue;
    if (op.isDpsInit(&operand))
      effects.emplace_back(MemoryEffects::Write::get(), &operand);
    else
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  }
}

static LogicalResult verifyContiguous(Operation *op) {
  for (Type type : op->getOperandTypes())
    if (auto memref = dyn_cast<MemRefType>(type);
        memref && !memref.getLayout().isIdentity())
      return op->emitOpError("needs contiguous buffers, but has ") << type;
  return success();
}

//===----------------------------------------------------------------------===//
// FusionOp
//===----------------------------------------------------------------------===//

SmallVector<int64_t> FusionOp::getOperandAxes(unsigned index) {
  return llvm::map_to_vector(
      cast<ArrayAttr>(getAxes()[index]).getAsRange<IntegerAttr>(),
      [](IntegerAttr axis) { return axis.getInt(); });
}

void FusionOp::getEffects(Effects &effects) {
  getBufferEffects(*this, effects);
}

/// Returns nothing if an axis is out of range or repeated.
static std::optional<llvm::SmallBitVector> getAxisSet(ArrayRef<int64_t> axes,
                                                      int64_t rank) {
  llvm::SmallBitVector set(rank);
  for (int64_t axis : axes) {
    if (axis < 0 || axis >= rank || set.test(axis))
      return std::nullopt;
    set.set(axis);
  }
  return set;
}

static LogicalResult verifyStrides(FusionOp op) {
  if (!getAxisSet(op.getStrided(), std::ssize(op.getInputs())))
    return op.emitOpError("needs distinct inputs in strided");
  unsigned count = 0;
  for (int64_t input : op.getStrided())
    count += 1 + op.getOperandAxes(input).size();
  return verifyListOfOperandsOrIntegers(
      op, "stride", count, op.getStaticStrides(), op.getDynamicStrides());
}

LogicalResult FusionOp::verify() {
  int64_t rank = std::ssize(getStaticSizes());
  if (rank == 0 || llvm::any_of(getStaticSizes(), [](int64_t size) {
        return size < 0 && ShapedType::isStatic(size);
      }))
    return emitOpError("needs at least one size, and none negative");
  if (failed(verifyListOfOperandsOrIntegers(
          *this, "size", rank, getStaticSizes(), getDynamicSizes())))
    return failure();
  size_t operands = getInputs().size() + getOutputs().size();
  if (getAxes().size() != operands)
    return emitOpError("has ") << operands << " inputs and outputs, but "
                               << getAxes().size() << " lists of axes";
  if (!getAxisSet(getReduced(), rank) ||
      llvm::any_of(llvm::seq(operands), [&](unsigned index) {
        return !getAxisSet(getOperandAxes(index), rank);
      }))
    return emitOpError("needs lists of distinct axes below ") << rank;
  if (failed(verifyStrides(*this)))
    return failure();
  for (unsigned index : llvm::seq(operands)) {
    auto type = cast<ShapedType>(getOperand(index).getType());
    auto space = type.clone(
        llvm::map_to_vector(getOperandAxes(index), [&](int64_t axis) {
          return getStaticSizes()[axis];
        }));
    if (type.hasStaticShape() && space.hasStaticShape() &&
        !llvm::is_contained(getStrided(), index) &&
        type.getNumElements() != space.getNumElements())
      return emitOpError("operand ")
             << index << " has " << type.getNumElements()
             << " elements, but its axes have " << space.getNumElements();
  }
  for (ArrayAttr list : {getSchedulesAttr(), getAcrossSchedulesAttr()})
    if (list && list.empty())
      return emitOpError("has an empty list of schedules");
  return verifyContiguous(*this);
}

LogicalResult ReduceOp::verify() {
  SmallVector<Type> types(getTerms().getTypes());
  bool isMoments = getKind() == ReductionKind::Moments;
  if (!norm::canMerge(getKind(), types) ||
      (types.size() != 1 && getKind() != ReductionKind::ArgMax))
    return emitOpError("cannot reduce ")
           << types << " by " << stringifyEnum(getKind());
  if (isMoments)
    types.push_back(types.front());
  if (!llvm::equal(types, getResultTypes()))
    return emitOpError("needs the result types ") << types;
  if (getMask() && !isMoments)
    return emitOpError("can have a mask only for moments");
  if (getExtent() != Extent::Reduced && getNumResults() != 1)
    return emitOpError("can take ")
           << stringifyEnum(getKind()) << " only over the reduced axes";
  return success();
}

static LogicalResult verifyReductions(FusionOp op,
                                      const Dependents &dependents) {
  bool hasGroups = !dependents.ofGroups.empty();
  if (hasGroups && (dependents.ofStatistics.empty() ||
                    op.getReduced().size() == op.getStaticSizes().size()))
    return op.emitOpError("has groups, so it needs sums and a kept axis");
  // The reductions over groups, or over the kept axes, are merged as one.
  ReduceOp model;
  for (auto each : op.getOps<ReduceOp>()) {
    Extent extent = each.getExtent();
    bool canUseStatistics =
        extent == (hasGroups ? Extent::Group : Extent::Reduced);
    if (usesAny(*each, dependents.ofGroups) ||
        usesAny(*each, dependents.ofKept) ||
        (usesAny(*each, dependents.ofStatistics) && !canUseStatistics))
      return each.emitOpError("depends on a reduction that cannot precede it");
    if (hasGroups &&
        (each.getKind() != ReductionKind::Sum || extent == Extent::Kept))
      return each.emitOpError("cannot share a fusion with groups");
    if (!hasGroups && extent == Extent::Reduced)
      continue;
    if (!model)
      model = each;
    if (each.getKind() != model.getKind() ||
        each.getType(0) != model.getType(0))
      return each.emitOpError("needs the kind and type of those before it");
  }
  return success();
}

LogicalResult FusionOp::verifyRegions() {
  auto elementTypes = [](ValueRange values) {
    return llvm::map_to_vector(
        values, [](Value value) { return getElementTypeOrSelf(value); });
  };
  auto yield =
      getBody()->empty() ? YieldOp() : dyn_cast<YieldOp>(getBody()->back());
  if (!yield ||
      !llvm::equal(getBody()->getArgumentTypes(), elementTypes(getInputs())) ||
      !llvm::equal(yield.getOperandTypes(), elementTypes(getOutputs())))
    return emitOpError("needs a body that takes an element of each input and "
                       "yields one of each output");
  int64_t rank = std::ssize(getStaticSizes());
  for (Operation &op : getBody()->without_terminator()) {
    if (!isa<ReduceOp, IndexOp>(op) && !isLanewise(&op))
      return op.emitOpError(
          "cannot be in a fusion, which needs pure elementwise ops on scalars");
    if (auto index = dyn_cast<IndexOp>(op);
        index && !getAxisSet(index.getAxes(), rank))
      return op.emitOpError("needs distinct axes below ") << rank;
  }
  Dependents dependents(*getBody());
  if (failed(verifyReductions(*this, dependents)))
    return failure();

  std::optional<llvm::SmallBitVector> reduced = getAxisSet(getReduced(), rank);
  for (auto [index, value] : llvm::enumerate(yield.getValues())) {
    SmallVector<int64_t> axes = getOperandAxes(getInputs().size() + index);
    bool isData = std::ssize(axes) == rank;
    if (dependents.ofStatistics.contains(value) && !isData &&
        getAxisSet(axes, rank)->flip() != reduced)
      return emitOpError("output ")
             << index
             << " depends on a reduction, so it needs every axis or just those "
                "not reduced";
    if (dependents.ofKept.contains(value) &&
        (getAxisSet(axes, rank) != reduced || isData ||
         dependents.ofStatistics.contains(value)))
      return emitOpError("output ")
             << index
             << " depends on a reduction over the kept axes, so it needs just "
                "the reduced axes, and no other reduction";
    if (!dependents.ofGroups.empty() &&
        (isData ? dependents.ofStatistics : dependents.ofGroups)
            .contains(value))
      return emitOpError("output ")
             << index << " has " << (isData ? "every axis" : "not every axis")
             << ", so it can use " << (isData ? "only" : "no") << " group sums";
  }
  return success();
}

//===----------------------------------------------------------------------===//
// ViewOp
//===----------------------------------------------------------------------===//

LogicalResult ViewOp::verify() {
  if (getType().getShape() != getStaticSizes())
    return emitOpError("has sizes that differ from those of ") << getType();
  unsigned rank = getStaticSizes().size();
  return success(succeeded(verifyListOfOperandsOrIntegers(
                     *this, "offset", 1, getStaticOffsets(), getOffsets())) &&
                 succeeded(verifyListOfOperandsOrIntegers(
                     *this, "size", rank, getStaticSizes(), getSizes())) &&
                 succeeded(verifyListOfOperandsOrIntegers(
                     *this, "stride", rank, getStaticStrides(), getStrides())));
}

LogicalResult ViewOp::reifyResultShapes(OpBuilder &b,
                                        ReifiedRankedShapedTypeDims &shapes) {
  shapes.push_back(getMixedValues(getStaticSizes(), getSizes(), b));
  return success();
}

//===----------------------------------------------------------------------===//
// ExchangeOp and SendOp
//===----------------------------------------------------------------------===//

/// Tells a list of layers from one layer whose own location is fused.
static Attribute getLayersTag(Location loc) {
  return StringAttr::get(loc.getContext(), "norm.layers");
}

Location mlir::norm::kernel::joinLayers(Location first, Location second) {
  return FusedLoc::get({first, second}, getLayersTag(first),
                       first.getContext());
}

SmallVector<Location> mlir::norm::kernel::getLayers(Location message) {
  if (auto fused = dyn_cast<FusedLoc>(message);
      fused && fused.getMetadata() == getLayersTag(message) &&
      !fused.getLocations().empty())
    return llvm::to_vector(fused.getLocations());
  return {message};
}

template <typename Op>
static LogicalResult verifyMessage(Op op) {
  if (op.getContents().count("{}") != op.getSizes().size())
    return op.emitOpError("needs a size for each {} of its contents");
  return verifyContiguous(op);
}

LogicalResult SendOp::verify() { return verifyMessage(*this); }

void ExchangeOp::getEffects(Effects &effects) {
  // The other ranks wait for it, even if nothing here uses its results.
  effects.emplace_back(MemoryEffects::Read::get());
  effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult ExchangeOp::verify() {
  unsigned verdict = getVerdictSize(*this);
  if (getOutputs().size() <= verdict)
    return emitOpError("needs something to send");
  for (Value word : getOutputs().take_front(verdict))
    if (cast<ShapedType>(word.getType()).getRank() != 0)
      return emitOpError("needs two outputs of rank 0 first, for its verdict");
  if (getGathers() && (getOutputs().size() - verdict) % 3 != 0)
    return emitOpError("gathers only a count, means and m2s together");
  return verifyMessage(*this);
}

//===----------------------------------------------------------------------===//
// ParallelOp
//===----------------------------------------------------------------------===//

LogicalResult ParallelOp::verifySymbolUses(SymbolTableCollection &symbols) {
  if (getTasks().empty())
    return emitOpError("needs the tasks of at least one stage");
  auto worker = symbols.lookupNearestSymbolFrom<FunctionOpInterface>(
      *this, getWorkerAttr());
  SmallVector<Type> expected(kWorkerIndices, IndexType::get(getContext()));
  llvm::append_range(expected, getArgs().getTypes());
  if (!worker || worker.getArgumentTypes() != ArrayRef(expected))
    return emitOpError("needs ")
           << getWorkerAttr() << " to be a function of " << expected;
  return success();
}

//===----------------------------------------------------------------------===//
// CheckOp
//===----------------------------------------------------------------------===//

LogicalResult CheckOp::canonicalize(CheckOp op, PatternRewriter &rewriter) {
  if (!matchPattern(op.getHolds(), m_One()))
    return failure();
  rewriter.eraseOp(op);
  return success();
}
