//===- Idioms.cpp - Simple things that lowerings spell out ----------------===//

#include "Idioms.h"

#include "Index.h"
#include "Support/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::symbolic;

using Numbers = std::vector<double>;

static std::optional<Numbers> readAttribute(Attribute attribute) {
  DenseElementsAttr dense = getDenseElements(attribute);
  if (!dense)
    return std::nullopt;

  Numbers elements;
  elements.reserve(dense.getNumElements());
  if (isa<FloatType>(dense.getElementType()))
    for (const APFloat &element : dense.getValues<APFloat>())
      elements.push_back(FloatAttr::getValueAsDouble(element));
  else if (dense.getElementType().isIntOrIndex())
    for (const APInt &element : dense.getValues<APInt>())
      elements.push_back(element.signedRoundToDouble());
  else
    return std::nullopt;
  return elements;
}

//===----------------------------------------------------------------------===//
// Gathers
//===----------------------------------------------------------------------===//

/// An integer at each point of a static loop nest, in order.
using Table = std::vector<int64_t>;

static Table tabulateLoop(linalg::LinalgOp op, unsigned loop) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  int64_t stride = computeStrides(ranges)[loop];
  Table table(computeProduct(ranges));
  for (auto [point, value] : llvm::enumerate(table))
    value = static_cast<int64_t>(point) / stride % ranges[loop];
  return table;
}

/// The elements of a constant `tensor`, at the indices that `getIndex` gives
/// for each of its axes.
static std::optional<Numbers>
gather(linalg::LinalgOp op, Value tensor,
       function_ref<std::optional<Table>(size_t axis)> getIndex) {
  std::optional<Numbers> elements = readConstant(tensor);
  if (!elements)
    return std::nullopt;
  Table offsets(computeProduct(op.getStaticLoopRanges()));
  for (auto [axis, size] :
       llvm::enumerate(cast<ShapedType>(tensor.getType()).getShape())) {
    std::optional<Table> indices = getIndex(axis);
    if (!indices)
      return std::nullopt;
    for (auto [offset, index] : llvm::zip_equal(offsets, *indices)) {
      if (index < 0 || index >= size)
        return std::nullopt;
      offset = offset * size + index;
    }
  }
  Numbers gathered(offsets.size());
  for (auto [element, offset] : llvm::zip_equal(gathered, offsets))
    element = (*elements)[offset];
  return gathered;
}

static std::optional<Table> tabulate(linalg::LinalgOp op, AffineExpr index) {
  if (auto loop = dyn_cast<AffineDimExpr>(index))
    return tabulateLoop(op, loop.getPosition());
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return Table(computeProduct(op.getStaticLoopRanges()), constant.getValue());
  bool isSum = index.getKind() == AffineExprKind::Add;
  if (!isSum && index.getKind() != AffineExprKind::Mul)
    return std::nullopt;
  auto binary = cast<AffineBinaryOpExpr>(index);
  std::optional<Table> lhs = tabulate(op, binary.getLHS());
  std::optional<Table> rhs = tabulate(op, binary.getRHS());
  if (!lhs || !rhs)
    return std::nullopt;
  for (auto [value, other] : llvm::zip_equal(*lhs, *rhs))
    value = isSum ? value + other : value * other;
  return lhs;
}

static std::optional<Numbers> gatherOperand(linalg::LinalgOp op,
                                            BlockArgument argument) {
  OpOperand *operand = op.getMatchingOpOperand(argument);
  AffineMap map = op.getMatchingIndexingMap(operand);
  return gather(op, operand->get(),
                [&](size_t axis) { return tabulate(op, map.getResult(axis)); });
}

/// Knows the ops with which a gather reverses an axis, or makes negative
/// indices count from the end.
static std::optional<Table> tabulate(linalg::LinalgOp op, Value scalar) {
  if (std::optional<int64_t> constant = getConstantIntValue(scalar))
    return Table(computeProduct(op.getStaticLoopRanges()), *constant);
  if (scalar.getParentBlock() != op.getBlock())
    return std::nullopt;
  if (auto argument = dyn_cast<BlockArgument>(scalar)) {
    // Tables that are themselves gathered would take exponential time.
    if (!matchPattern(op.getMatchingOpOperand(argument)->get(), m_Constant()))
      return std::nullopt;
    std::optional<Numbers> numbers = gatherOperand(op, argument);
    return numbers ? std::optional(Table(numbers->begin(), numbers->end()))
                   : std::nullopt;
  }
  if (auto index = scalar.getDefiningOp<linalg::IndexOp>())
    return tabulateLoop(op, index.getDim());

  Operation *step = scalar.getDefiningOp();
  auto compare = dyn_cast<arith::CmpIOp>(step);
  bool isLess = compare && compare.getPredicate() == arith::CmpIPredicate::slt;
  if (!isLess &&
      !(isa<arith::AddIOp, arith::IndexCastOp, arith::SelectOp, arith::SubIOp>(
            step) &&
        (scalar.getType().isIndex() || scalar.getType().isInteger(64))))
    return std::nullopt;
  SmallVector<Table, 3> in;
  for (Value operand : step->getOperands()) {
    std::optional<Table> table = tabulate(op, operand);
    if (!table)
      return std::nullopt;
    in.push_back(std::move(*table));
  }
  for (auto [point, value] : llvm::enumerate(in[0])) {
    if (isLess)
      value = value < in[1][point];
    else if (isa<arith::AddIOp>(step))
      value += in[1][point];
    else if (isa<arith::SubIOp>(step))
      value -= in[1][point];
    else if (isa<arith::SelectOp>(step))
      value = in[value ? 1 : 2][point];
  }
  return in[0];
}

/// What `op` yields, if it visits each element of one static result in order.
static Value getElement(linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || op.hasDynamicShape() ||
      !op.getIndexingMapsArray().back().isIdentity())
    return {};
  return op.getBlock()->getTerminator()->getOperand(0);
}

std::optional<Numbers> symbolic::readConstant(Value tensor) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (!type || !type.hasStaticShape())
    return std::nullopt;
  if (Attribute attribute; matchPattern(tensor, m_Constant(&attribute)))
    return readAttribute(attribute);
  if (isReshape(tensor.getDefiningOp()))
    return readConstant(tensor.getDefiningOp()->getOperand(0));

  auto op = tensor.getDefiningOp<linalg::LinalgOp>();
  Value element = op ? getElement(op) : Value();
  if (!element || element.getParentBlock() != op.getBlock())
    return std::nullopt;
  if (auto argument = dyn_cast<BlockArgument>(element))
    return gatherOperand(op, argument);
  auto extract = element.getDefiningOp<tensor::ExtractOp>();
  if (!extract)
    return std::nullopt;
  return gather(op, extract.getTensor(), [&](size_t axis) {
    return tabulate(op, extract.getIndices()[axis]);
  });
}

Value symbolic::matchGatherAsReshape(linalg::LinalgOp op) {
  Value element = getElement(op);
  auto extract = element ? element.getDefiningOp<tensor::ExtractOp>() : nullptr;
  if (!extract || extract.getTensor().getParentBlock() == op.getBlock())
    return {};
  RankedTensorType source = extract.getTensor().getType();
  if (!source.hasStaticShape() ||
      source.getNumElements() != computeProduct(op.getStaticLoopRanges()))
    return {};

  for (auto [index, size, stride] :
       llvm::zip_equal(extract.getIndices(), source.getShape(),
                       computeStrides(source.getShape()))) {
    std::optional<Table> table = tabulate(op, index);
    if (!table)
      return {};
    for (auto [point, place] : llvm::enumerate(*table))
      if (place != static_cast<int64_t>(point) / stride % size)
        return {};
  }
  return extract.getTensor();
}

//===----------------------------------------------------------------------===//
// Pairwise sums
//===----------------------------------------------------------------------===//

/// Whether `op` adds its only input, as it lies, to its only init.
static bool isAccumulation(linalg::LinalgOp op) {
  if (!isa_and_present<linalg::GenericOp>(op.getOperation()) ||
      op->getNumOperands() != 2 || op->getNumResults() != 1 ||
      !op.getIndexingMapsArray().front().isIdentity())
    return false;
  Block *body = op.getBlock();
  auto add =
      body->getTerminator()->getOperand(0).getDefiningOp<arith::AddFOp>();
  return add && std::ranges::is_permutation(
                    llvm::to_vector(add->getOperands()),
                    llvm::to_vector_of<Value>(body->getArguments()));
}

/// Whether `slice` covers `count` whole rows of `rows`, from the row `first`.
static bool coversRows(OffsetSizeAndStrideOpInterface slice, Value rows,
                       const Size &first, Value count) {
  if (!slice.hasUnitStride())
    return false;
  for (auto [axis, offset, size] :
       llvm::enumerate(slice.getMixedOffsets(), slice.getMixedSizes()))
    if (Size::of(offset) != (axis == 0 ? first : Size{0}) ||
        Size::of(size) != (axis == 0
                               ? Size::of(count)
                               : Size::of(rows, static_cast<int64_t>(axis))))
      return false;
  return true;
}

static bool isRows(Value value, Value rows, const Size &first, Value count) {
  auto slice = value.getDefiningOp<tensor::ExtractSliceOp>();
  return slice && slice.getSource() == rows && slice.getDroppedDims().none() &&
         coversRows(slice, rows, first, count);
}

/// Whether each turn of `loop` adds the last half of the rows to the first.
static bool foldsInHalf(scf::WhileOp loop) {
  if (!llvm::equal(loop.getConditionOp().getArgs(), loop.getBeforeArguments()))
    return false;
  Value rows = loop.getAfterArguments()[0], count = loop.getAfterArguments()[1];
  ValueRange next = loop.getYieldOp().getResults();
  auto folded = next[0].getDefiningOp<tensor::InsertSliceOp>();
  auto rest = next[1].getDefiningOp<arith::SubIOp>();
  if (!folded || folded.getDest() != rows || !rest || rest.getLhs() != count)
    return false;
  auto half = rest.getRhs().getDefiningOp<arith::DivUIOp>();
  auto sums = folded.getSource().getDefiningOp<linalg::LinalgOp>();
  return half && half.getLhs() == count &&
         isConstantIntValue(half.getRhs(), 2) && isAccumulation(sums) &&
         sums.getIndexingMapsArray().back().isIdentity() &&
         isRows(sums->getOperand(0), rows, Size::of(next[1]), half) &&
         isRows(sums->getOperand(1), rows, Size{0}, half) &&
         coversRows(folded, rows, Size{0}, half);
}

Value symbolic::matchPairwiseSum(linalg::LinalgOp op) {
  if (!isAccumulation(op) || op.getNumLoops() == 0 ||
      op.getIndexingMapsArray()[1] !=
          op.getIndexingMapsArray()[0].dropResult(0))
    return {};
  auto few = op->getOperand(0).getDefiningOp<tensor::ExtractSliceOp>();
  auto loop = few ? few.getSource().getDefiningOp<scf::WhileOp>() : nullptr;
  if (!loop || loop.getNumResults() != 2 ||
      !isRows(few, loop.getResult(0), Size{0}, loop.getResult(1)) ||
      !foldsInHalf(loop))
    return {};
  Value rows = loop.getInits()[0];
  return Size::of(loop.getInits()[1]) == Size::of(rows, 0) ? rows : Value();
}
