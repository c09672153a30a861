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

std::optional<std::vector<double>> symbolic::readConstant(Value tensor) {
  Attribute attribute;
  if (!matchPattern(tensor, m_Constant(&attribute)))
    return std::nullopt;
  DenseElementsAttr dense = getDenseElements(attribute);
  if (!dense)
    return std::nullopt;

  std::vector<double> elements;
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

/// An integer at each point of a loop nest, in order.
using Table = std::vector<int64_t>;

static std::optional<Table> tabulateInput(linalg::LinalgOp op,
                                          OpOperand *input) {
  SmallVector<int64_t> ranges = op.getStaticLoopRanges();
  AffineMap map = op.getMatchingIndexingMap(input);
  std::optional<std::vector<double>> elements = readConstant(input->get());
  if (!elements || !map.isProjectedPermutation(/*allowZeroInResults=*/true))
    return std::nullopt;

  SmallVector<int64_t> loopStrides = computeStrides(ranges);
  Table offsets(computeProduct(ranges));
  for (auto [expr, stride] :
       llvm::zip_equal(map.getResults(), computeStrides(op.getShape(input))))
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      for (auto [point, offset] : llvm::enumerate(offsets))
        offset += static_cast<int64_t>(point) /
                  loopStrides[loop.getPosition()] % ranges[loop.getPosition()] *
                  stride;
  for (int64_t &offset : offsets)
    offset = static_cast<int64_t>((*elements)[offset]);
  return offsets;
}

/// Knows the ops with which a gather makes negative indices count from the end.
static std::optional<Table> tabulate(linalg::LinalgOp op, Value scalar) {
  if (std::optional<int64_t> constant = getConstantIntValue(scalar))
    return Table(computeProduct(op.getStaticLoopRanges()), *constant);
  if (scalar.getParentBlock() != op.getBlock())
    return std::nullopt;
  if (auto argument = dyn_cast<BlockArgument>(scalar))
    return tabulateInput(op, op.getMatchingOpOperand(argument));

  Operation *step = scalar.getDefiningOp();
  auto compare = dyn_cast<arith::CmpIOp>(step);
  bool isLess = compare && compare.getPredicate() == arith::CmpIPredicate::slt;
  if (!isLess &&
      !(isa<arith::AddIOp, arith::IndexCastOp, arith::SelectOp>(step) &&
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
    else if (isa<arith::SelectOp>(step))
      value = in[value ? 1 : 2][point];
  }
  return in[0];
}

Value symbolic::matchGatherAsReshape(linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || op.hasDynamicShape() ||
      !op.getIndexingMapsArray().back().isIdentity())
    return {};
  auto extract = op.getBlock()
                     ->getTerminator()
                     ->getOperand(0)
                     .getDefiningOp<tensor::ExtractOp>();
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
