//===- SimplifySizes.cpp - Sizes as importers write them ------------------===//

#include "SimplifySizes.h"

#include "Index.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

namespace mlir::norm {
#define GEN_PASS_DEF_SIMPLIFYSIZESPASS
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm::symbolic;

using Predicate = arith::CmpIPredicate;
using Groups = SmallVector<ReassociationIndices>;

//===----------------------------------------------------------------------===//
// Signs
//===----------------------------------------------------------------------===//

static bool holdsAnySize(Value value) {
  return value.getType().isIndex() || value.getType().isInteger(64);
}

/// Whether `value` is a product of different axes of one tensor, and perhaps of
/// a small constant. The limit on a tensor's elements keeps that from wrapping.
static bool isProductOfAxes(Value value) {
  SmallVector<Value> factors = {value};
  SetVector<Size::Unknown> axes;
  bool hasConstant = false;
  while (!factors.empty()) {
    Value factor = factors.pop_back_val();
    Operation *op = factor.getDefiningOp();
    if (!holdsAnySize(factor))
      return false;
    if (std::optional<int64_t> constant = getConstantIntValue(factor)) {
      if (!llvm::isUInt<15>(*constant) || std::exchange(hasConstant, true))
        return false;
    } else if (isa_and_present<arith::IndexCastOp, arith::MulIOp>(op)) {
      llvm::append_range(factors, op->getOperands());
    } else if (auto dim = dyn_cast_if_present<tensor::DimOp>(op);
               !dim || !dim.getConstantIndex() ||
               !axes.insert({dim.getSource(), *dim.getConstantIndex()}) ||
               axes.front().first != dim.getSource()) {
      return false;
    }
  }
  return true;
}

/// Whether `value` has been the size of a new tensor by the time of `test`.
static bool isEarlierSize(Value value, Operation *test) {
  if (!holdsAnySize(value))
    return false;
  if (auto cast = value.getDefiningOp<arith::IndexCastOp>();
      cast && isEarlierSize(cast.getIn(), test))
    return true;
  auto isEarlierTensor = [&](Operation *user) {
    return isa<tensor::EmptyOp>(user) && user->getBlock() == test->getBlock() &&
           user->isBeforeInBlock(test);
  };
  return llvm::any_of(value.getUsers(), [&](Operation *user) {
    return isEarlierTensor(user) ||
           (isa<arith::IndexCastOp>(user) &&
            llvm::any_of(user->getUsers(), isEarlierTensor));
  });
}

/// The outcome of `size < 0`, `size >= 0`, `size == -1` and their like.
static std::optional<bool> testSign(Value condition) {
  auto test = condition.getDefiningOp<arith::CmpIOp>();
  std::optional<int64_t> bound =
      test ? getConstantIntValue(test.getRhs()) : std::nullopt;
  if (!bound || *bound > 0 ||
      !(isProductOfAxes(test.getLhs()) || isEarlierSize(test.getLhs(), test)))
    return std::nullopt;
  auto outcome = [&](uint64_t size) {
    return arith::applyCmpPredicate(test.getPredicate(), APInt(64, size),
                                    APInt(64, *bound, /*isSigned=*/true));
  };
  return outcome(0) == outcome(1) ? std::optional(outcome(0)) : std::nullopt;
}

static void simplify(IRRewriter &rewriter, arith::CmpIOp op) {
  std::optional<bool> outcome = testSign(op);
  if (!outcome)
    return;
  for (OpOperand &use :
       llvm::to_vector_of<std::reference_wrapper<OpOperand>>(op->getUses()))
    if (auto select = dyn_cast<arith::SelectOp>(use.getOwner());
        select && use.getOperandNumber() == 0)
      rewriter.replaceAllUsesWith(select, select.getOperand(*outcome ? 1 : 2));
  rewriter.replaceOpWithNewOp<arith::ConstantOp>(
      op, rewriter.getBoolAttr(*outcome));
}

//===----------------------------------------------------------------------===//
// Reshapes
//===----------------------------------------------------------------------===//

/// The result's sizes, as integers of any type. A static size is an attribute.
static std::optional<SmallVector<OpFoldResult>>
getShape(IRRewriter &rewriter, tensor::ReshapeOp op, RankedTensorType type) {
  auto listed = op.getShape().getDefiningOp<tensor::FromElementsOp>();
  DenseIntElementsAttr constants;
  if (!listed && !matchPattern(op.getShape(), m_Constant(&constants)))
    return std::nullopt;
  SmallVector<OpFoldResult> shape;
  for (auto [axis, size] : llvm::enumerate(type.getShape())) {
    if (ShapedType::isStatic(size))
      shape.push_back(rewriter.getIndexAttr(size));
    else if (listed)
      shape.push_back(getValueOrCreateCastToIndexLike(rewriter, op.getLoc(),
                                                      rewriter.getIndexType(),
                                                      listed.getOperand(axis)));
    else
      shape.push_back(arith::ConstantIndexOp::create(
                          rewriter, op.getLoc(),
                          constants.getValues<APInt>()[axis].getSExtValue())
                          .getResult());
  }
  return shape;
}

static Size multiply(ArrayRef<Size> sizes) {
  return llvm::product_of(sizes, Size());
}

/// Cuts both shapes into as many runs of axes as can be shown to be equal.
static std::pair<Groups, Groups> matchAxes(ArrayRef<Size> from,
                                           ArrayRef<Size> to) {
  std::pair<Groups, Groups> groups;
  size_t lastI = 0, lastJ = 0;
  auto cut = [&](size_t i, size_t j) {
    groups.first.push_back(llvm::to_vector<2>(llvm::seq<int64_t>(lastI, i)));
    groups.second.push_back(llvm::to_vector<2>(llvm::seq<int64_t>(lastJ, j)));
    lastI = i;
    lastJ = j;
  };
  auto mayAgree = [](const Size &lhs, const Size &rhs) {
    return lhs.unknowns != rhs.unknowns || lhs.factor == rhs.factor;
  };
  for (size_t i = 1; i < from.size(); ++i) {
    for (size_t j = lastJ + 1; j < to.size() && i > lastI; ++j) {
      Size run = multiply(from.slice(lastI, i - lastI));
      Size otherRun = multiply(to.slice(lastJ, j - lastJ));
      Size rest = multiply(from.drop_front(i));
      Size otherRest = multiply(to.drop_front(j));
      // An empty tensor's other sizes may change.
      if ((run == otherRun && mayAgree(rest, otherRest)) ||
          (rest == otherRest && mayAgree(run, otherRun)))
        cut(i, j);
    }
  }
  cut(from.size(), to.size());
  return groups;
}

static void simplify(IRRewriter &rewriter, tensor::ReshapeOp op) {
  auto source = dyn_cast<RankedTensorType>(op.getSource().getType());
  auto type = dyn_cast<RankedTensorType>(op.getType());
  if (!source || !type || !source.getRank() || !type.getRank() ||
      source.getEncoding() || type.getEncoding())
    return;
  std::optional<SmallVector<OpFoldResult>> shape = getShape(rewriter, op, type);
  if (!shape)
    return;
  auto [joined, split] =
      matchAxes(llvm::map_to_vector(llvm::seq(source.getRank()),
                                    [&](int64_t axis) {
                                      return Size::of(op.getSource(), axis);
                                    }),
                llvm::map_to_vector(
                    *shape, [](OpFoldResult size) { return Size::of(size); }));
  RankedTensorType between =
      tensor::CollapseShapeOp::inferCollapsedType(type, split);
  if (!tensor::CastOp::areCastCompatible(
          tensor::CollapseShapeOp::inferCollapsedType(source, joined), between))
    return;

  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value tensor = op.getSource();
  if (std::cmp_less(joined.size(), source.getRank()))
    tensor = tensor::CollapseShapeOp::create(b, tensor, joined);
  if (tensor.getType() != between)
    tensor = tensor::CastOp::create(b, between, tensor);
  // Even where it splits nothing, an expansion has its sizes checked.
  if (between != type || llvm::any_of(llvm::enumerate(*shape), [&](auto size) {
        return Size::of(size.value()) != Size::of(tensor, size.index());
      }))
    tensor = tensor::ExpandShapeOp::create(b, type, tensor, split, *shape);
  rewriter.replaceOp(op, tensor);
}

//===----------------------------------------------------------------------===//
// Broadcasts
//===----------------------------------------------------------------------===//

/// What `index` is in an indexing map, for an axis of that `size`, or null.
static AffineExpr matchIndex(linalg::GenericOp op, Value index,
                             const Size &size) {
  if (isZeroInteger(index) && size.isOne())
    return getAffineConstantExpr(0, op.getContext());
  // `size == 1 ? 0 : i` is i, if i is less than the size.
  if (auto select = index.getDefiningOp<arith::SelectOp>()) {
    auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
    if (!test || test.getPredicate() != Predicate::eq ||
        !isOneInteger(test.getRhs()) || Size::of(test.getLhs()) != size ||
        !isZeroInteger(select.getTrueValue()))
      return {};
    index = select.getFalseValue();
  }
  auto loop = index.getDefiningOp<linalg::IndexOp>();
  if (!loop || loop->getParentOp() != op ||
      getLoopSize(op, loop.getDim()) != size)
    return {};
  return getAffineDimExpr(loop.getDim(), op.getContext());
}

static void simplify(IRRewriter &rewriter, tensor::ExtractOp extract) {
  Value tensor = extract.getTensor();
  if (tensor.getDefiningOp<tensor::FromElementsOp>())
    if (SmallVector<Value> element;
        succeeded(rewriter.tryFold(extract, element)) && !element.empty())
      return rewriter.replaceOp(extract, element);

  auto op = dyn_cast<linalg::GenericOp>(extract->getParentOp());
  if (!op || !op.hasPureTensorSemantics() ||
      tensor.getParentBlock() == op.getBody())
    return;
  SmallVector<AffineExpr> indices;
  for (auto [axis, index] : llvm::enumerate(extract.getIndices()))
    if (!indices.emplace_back(matchIndex(
            op, index, Size::of(tensor, static_cast<int64_t>(axis)))))
      return;

  unsigned position = op.getNumDpsInputs();
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  maps.insert(maps.begin() + position,
              AffineMap::get(op.getNumLoops(), 0, indices, op.getContext()));
  op.getInputsMutable().append(tensor);
  op.setIndexingMapsAttr(rewriter.getAffineMapArrayAttr(maps));
  rewriter.replaceOp(extract, op.getBody()->insertArgument(
                                  position, extract.getType(), op.getLoc()));
}

void mlir::norm::symbolic::simplifySizes(Operation *root) {
  IRRewriter rewriter(root->getContext());
  root->walk([&](Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<arith::CmpIOp, tensor::ExtractOp, tensor::ReshapeOp>(
            [&](auto typed) {
              rewriter.setInsertionPoint(op);
              simplify(rewriter, typed);
            });
  });
}

namespace {
struct SimplifySizesPass
    : norm::impl::SimplifySizesPassBase<SimplifySizesPass> {
  void runOnOperation() override { simplifySizes(getOperation()); }
};
} // namespace
