//===- Index.cpp - Indices that survive reshapes --------------------------===//

#include "Index.h"

#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::symbolic;

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

/// Each level of products may double the factors to follow.
constexpr int kMaxProducts = 8;

static Size follow(OpFoldResult integer, int products);

/// What an assertion in the block of `tensor` says that an axis equals, or
/// null.
static Value findAsserted(Value tensor, int64_t axis) {
  auto isAssertion = [&](Operation *op) {
    return isa<cf::AssertOp>(op) && op->getBlock() == tensor.getParentBlock();
  };
  for (Operation *user : tensor.getUsers())
    if (auto dim = dyn_cast<tensor::DimOp>(user);
        dim && dim.getConstantIndex() == axis)
      for (Operation *reader : dim->getUsers())
        if (auto test = dyn_cast<arith::CmpIOp>(reader);
            test && test.getPredicate() == arith::CmpIPredicate::eq &&
            test.getRhs() != dim && llvm::any_of(test->getUsers(), isAssertion))
          return test.getRhs();
  return {};
}

static Size follow(Value tensor, int64_t axis, int products) {
  auto type = dyn_cast<RankedTensorType>(tensor.getType());
  if (type && !type.isDynamicDim(axis))
    return {type.getDimSize(axis)};
  if (auto op = tensor.getDefiningOp<DestinationStyleOpInterface>())
    return follow(op.getTiedOpOperand(cast<OpResult>(tensor))->get(), axis,
                  products);
  if (auto op = tensor.getDefiningOp<tensor::EmptyOp>())
    return follow(op.getDynamicSize(axis), products);
  if (auto op = tensor.getDefiningOp<tensor::CastOp>();
      op && op.getSource().getType().hasRank())
    return follow(op.getSource(), axis, products);
  if (auto op = tensor.getDefiningOp<tensor::ExpandShapeOp>())
    return follow(op.getMixedOutputShape()[axis], products);
  if (auto op = tensor.getDefiningOp<tensor::CollapseShapeOp>()) {
    ReassociationIndices parts = op.getReassociationIndices()[axis];
    products += parts.size() > 1;
    Size size;
    for (int64_t part : parts)
      size = size * (products > kMaxProducts
                         ? Size{1, {{op.getSrc(), part}}}
                         : follow(op.getSrc(), part, products));
    return size;
  }
  // A size that the type leaves open must stay so, for the views to verify.
  if (Value other =
          products < kMaxProducts ? findAsserted(tensor, axis) : Value())
    if (Size size = follow(other, products + 1); !size.isStatic())
      return size;
  return {1, {{tensor, axis}}};
}

static Size follow(OpFoldResult integer, int products) {
  if (std::optional<int64_t> constant = getConstantIntValue(integer))
    return {*constant};
  auto value = cast<Value>(integer);
  if (auto op = value.getDefiningOp<tensor::DimOp>())
    if (std::optional<int64_t> axis = op.getConstantIndex();
        axis && op.getSource().getType().hasRank() && *axis >= 0 &&
        *axis < op.getSource().getType().getRank())
      return follow(op.getSource(), *axis, products);
  if (auto op = value.getDefiningOp<arith::IndexCastOp>();
      op &&
      !(op.getType().isInteger() && op.getType().getIntOrFloatBitWidth() < 32))
    return follow(op.getIn(), products);

  Operation *op = value.getDefiningOp();
  if (isa_and_present<arith::MulIOp, arith::DivSIOp, arith::DivUIOp,
                      arith::FloorDivSIOp>(op) &&
      products < kMaxProducts) {
    Size lhs = follow(op->getOperand(0), products + 1);
    Size rhs = follow(op->getOperand(1), products + 1);
    if (isa<arith::MulIOp>(op))
      return lhs * rhs;
    if (std::optional<Size> quotient = lhs.divide(rhs))
      return *quotient;
  }
  return {1, {{value, -1}}};
}

Size Size::of(Value tensor, int64_t axis) { return follow(tensor, axis, 0); }
Size Size::of(OpFoldResult integer) { return follow(integer, 0); }

bool Size::operator==(const Size &other) const {
  return factor == other.factor &&
         std::ranges::is_permutation(unknowns, other.unknowns);
}

Size Size::operator*(const Size &other) const {
  Size product = {1, unknowns};
  llvm::MulOverflow(factor, other.factor, product.factor);
  product.unknowns.append(other.unknowns);
  return product;
}

std::optional<Size> Size::divide(const Size &divisor) const {
  if (divisor.factor <= 0 || factor % divisor.factor != 0)
    return std::nullopt;
  Size quotient = {factor / divisor.factor, unknowns};
  for (const Unknown &unknown : divisor.unknowns) {
    auto *match = llvm::find(quotient.unknowns, unknown);
    if (match == quotient.unknowns.end())
      return std::nullopt;
    quotient.unknowns.erase(match);
  }
  return quotient;
}

//===----------------------------------------------------------------------===//
// Lists of digits
//===----------------------------------------------------------------------===//

Digits symbolic::flatten(ArrayRef<Digit *> digits) {
  Digits flat;
  for (Digit *digit : digits)
    flat.append(digit->parts.empty() ? Digits{digit} : flatten(digit->parts));
  return flat;
}

Digits symbolic::flatten(const Index &index) {
  Digits flat;
  for (const Digits &axis : index)
    flat.append(flatten(axis));
  return flat;
}

Index symbolic::flattenAxes(const Index &index) {
  return llvm::map_to_vector<4>(
      index, [](const Digits &axis) { return flatten(axis); });
}

Size symbolic::getSize(ArrayRef<Digit *> digits) {
  Size size;
  for (Digit *digit : digits)
    size = size * digit->size;
  return size;
}

bool symbolic::isPermutation(ArrayRef<Digit *> lhs, ArrayRef<Digit *> rhs) {
  return std::ranges::is_permutation(lhs, rhs) &&
         SmallPtrSet<Digit *, 8>(llvm::from_range, lhs).size() == lhs.size();
}

Digits symbolic::intersect(ArrayRef<Digit *> digits, ArrayRef<Digit *> others) {
  return subtract(digits, subtract(digits, others));
}

Digits symbolic::subtract(ArrayRef<Digit *> digits, ArrayRef<Digit *> others) {
  return llvm::filter_to_vector<4>(
      digits, [&](Digit *digit) { return !llvm::is_contained(others, digit); });
}

//===----------------------------------------------------------------------===//
// Through ops
//===----------------------------------------------------------------------===//

Digits IndexSpace::createAxis(const Size &size) {
  if (size.isOne())
    return {};
  return {&digits.emplace_back(Digit{size})};
}

Index IndexSpace::createIndex(Value tensor) {
  Index index;
  for (int64_t axis : llvm::seq(cast<ShapedType>(tensor.getType()).getRank()))
    index.push_back(createAxis(Size::of(tensor, axis)));
  return index;
}

Size symbolic::getLoopSize(linalg::LinalgOp op, unsigned loop) {
  SmallVector<std::pair<Value, unsigned>> axes;
  op.mapIterationSpaceDimToAllOperandDims(loop, axes);
  // No operand's size is that of a loop that appears only in sums.
  if (axes.empty())
    return {1, {{op->getResult(0), -2 - int64_t{loop}}}};
  for (auto [tensor, axis] : axes)
    if (Size size = Size::of(tensor, axis); size.isStatic())
      return size;
  return Size::of(axes.front().first, axes.front().second);
}

Index IndexSpace::createLoops(linalg::LinalgOp op) {
  Index loops;
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    loops.push_back(createAxis(getLoopSize(op, loop)));
  return loops;
}

std::optional<Index> IndexSpace::bindLoops(linalg::LinalgOp op, unsigned result,
                                           const Index &index,
                                           Digits &reduced) {
  OpOperand *init = op.getDpsInitOperand(result);
  AffineMap map = op.getMatchingIndexingMap(init);
  Index loops(op.getNumLoops());
  if (!map.isProjectedPermutation(/*allowZeroInResults=*/true) ||
      !getOperandIndex(op, *init, loops))
    return std::nullopt;

  for (auto [loop, iterator] : llvm::enumerate(op.getIteratorTypesArray())) {
    if (std::optional<unsigned> axis =
            map.getResultPosition(getAffineDimExpr(loop, op.getContext()))) {
      loops[loop] = index[*axis];
      continue;
    }
    loops[loop] = createAxis(getLoopSize(op, loop));
    if (!loops[loop].empty() && iterator != utils::IteratorType::reduction)
      return std::nullopt;
    reduced.append(loops[loop]);
  }
  return loops;
}

std::optional<Index> symbolic::getOperandIndex(linalg::LinalgOp op,
                                               OpOperand &operand,
                                               const Index &loops) {
  Index index;
  for (auto [expr, size] :
       llvm::zip_equal(op.getMatchingIndexingMap(&operand).getResults(),
                       op.getShape(&operand))) {
    if (auto loop = dyn_cast<AffineDimExpr>(expr))
      index.push_back(loops[loop.getPosition()]);
    else if (expr == 0 && size == 1)
      index.emplace_back();
    else
      return std::nullopt;
  }
  return index;
}

std::optional<Index> IndexSpace::deal(ArrayRef<Digit *> joined, Value tensor,
                                      ArrayRef<int64_t> axes) {
  Digits rest = flatten(joined);
  SmallVector<Size> sizes = llvm::map_to_vector(
      axes, [&](int64_t axis) { return Size::of(tensor, axis); });
  auto takesDigits = [](const Size &size) { return !size.isOne(); };
  int64_t remaining = llvm::count_if(sizes, takesDigits);
  if (remaining == 0 && !rest.empty())
    return std::nullopt;

  Index index(axes.size());
  // The reshape vouches for the product, even where the sizes are unknown.
  if (rest.size() == 1 && remaining > 1) {
    for (auto [axis, size] : llvm::zip_equal(index, sizes))
      rest.front()->parts.append(axis = createAxis(size));
    return index;
  }

  for (auto [axis, size] : llvm::zip_equal(index, sizes)) {
    if (takesDigits(size) && --remaining == 0) {
      axis = rest;
      break;
    }
    while (takesDigits(size)) {
      if (rest.empty())
        return std::nullopt;
      Digit *digit = rest.front();
      if (std::optional<Size> missing = size.divide(digit->size)) {
        size = *missing;
        axis.push_back(digit);
        rest.erase(rest.begin());
      } else if (std::optional<Size> excess = digit->size.divide(size)) {
        digit->parts = {createAxis(size).front(), createAxis(*excess).front()};
        rest = flatten(rest);
      } else {
        return std::nullopt;
      }
    }
  }
  return index;
}

bool symbolic::isReshape(Operation *op) {
  return isa_and_present<tensor::CastOp, tensor::CollapseShapeOp,
                         tensor::ExpandShapeOp>(op) &&
         isa<RankedTensorType>(op->getOperand(0).getType()) &&
         isa<RankedTensorType>(op->getResult(0).getType());
}

std::optional<Index> IndexSpace::reshape(Operation *op, const Index &from,
                                         Value to) {
  size_t rank = cast<ShapedType>(to.getType()).getRank();
  if (rank == from.size())
    return from;
  auto collapse = dyn_cast<tensor::CollapseShapeOp>(op);
  SmallVector<ReassociationIndices> groups =
      collapse ? collapse.getReassociationIndices()
               : cast<tensor::ExpandShapeOp>(op).getReassociationIndices();
  if (groups.empty())
    return Index(rank);

  Index index;
  for (auto [axis, group] : llvm::enumerate(groups)) {
    if (rank < from.size()) {
      index.emplace_back();
      for (int64_t part : group)
        index.back().append(from[part]);
    } else if (std::optional<Index> parts = deal(from[axis], to, group)) {
      index.append(*parts);
    } else {
      return std::nullopt;
    }
  }
  return index;
}

//===----------------------------------------------------------------------===//
// Views
//===----------------------------------------------------------------------===//

/// The axes of `fine` that make up each axis of `coarse`.
static std::optional<SmallVector<ReassociationIndices>>
getGroups(const Index &coarse, const Index &fine) {
  SmallVector<ReassociationIndices> groups(coarse.size());
  int64_t next = 0, rank = std::ssize(fine);
  for (auto [axis, group] : llvm::zip_equal(coarse, groups)) {
    Digits taken;
    bool isLast = &group == &groups.back();
    while (next < rank &&
           (isLast || group.empty() || taken.size() < axis.size())) {
      taken.append(fine[next]);
      group.push_back(next++);
    }
    if (group.empty() || taken != axis)
      return std::nullopt;
  }
  if (flatten(coarse) != flatten(fine))
    return std::nullopt;
  return groups;
}

RankedTensorType symbolic::getType(Type elementType, const Index &index) {
  auto getExtent = [](const Digits &axis) {
    Size size = getSize(flatten(axis));
    return size.isStatic() ? size.factor : ShapedType::kDynamic;
  };
  return RankedTensorType::get(llvm::map_to_vector(index, getExtent),
                               elementType);
}

/// Null if one reshape is not enough.
static Value buildReshape(ImplicitLocOpBuilder &b, Value tensor,
                          const Index &from, const Index &to) {
  if (from == to)
    return tensor;
  RankedTensorType type = getType(getElementTypeOrSelf(tensor), to);
  if (auto groups = getGroups(to, from))
    return b.createOrFold<tensor::CollapseShapeOp>(type, tensor, *groups);
  if (auto groups = getGroups(from, to))
    return tensor::ExpandShapeOp::create(b, type, tensor, *groups);
  return {};
}

static Index dropUnitAxes(const Index &index) {
  return llvm::filter_to_vector<4>(
      index, [](const Digits &axis) { return !axis.empty(); });
}

/// Gives each digit an axis.
static Index spread(const Index &index) {
  return llvm::map_to_vector<4>(flatten(index),
                                [](Digit *digit) { return Digits{digit}; });
}

static Value buildTranspose(ImplicitLocOpBuilder &b, Value tensor,
                            const Index &from, const Index &to) {
  SmallVector<int64_t> order = llvm::map_to_vector(to, [&](const Digits &axis) {
    return int64_t{llvm::find(from, axis) - from.begin()};
  });
  Value empty = buildEmpty(b, tensor, order, getElementTypeOrSelf(tensor));
  return linalg::TransposeOp::create(b, tensor, empty, order)->getResult(0);
}

bool symbolic::canView(const Index &from, const Index &to) {
  // An expansion can infer only one dynamic size from an axis.
  auto isInferable = [](const Digits &axis) {
    return llvm::count_if(flatten(axis), [](Digit *digit) {
             return !digit->size.isStatic();
           }) <= 1;
  };
  return isPermutation(flatten(from), flatten(to)) &&
         (flattenAxes(from) == flattenAxes(to) ||
          llvm::all_of(from, isInferable));
}

Value symbolic::buildView(ImplicitLocOpBuilder &b, Value tensor,
                          const Index &from, const Index &to) {
  Index first = flattenAxes(from), last = flattenAxes(to);
  if (first == last)
    return tensor;
  tensor = b.createOrFold<tensor::CastOp>(
      getType(getElementTypeOrSelf(tensor), first), tensor);

  // Each step is one reshape, except the transpose in the middle. Take as many
  // at once as one op can.
  Index path[] = {first,        dropUnitAxes(first), spread(first),
                  spread(last), dropUnitAxes(last),  last};
  size_t end = std::size(path) - 1;
  for (size_t at = 0, next = end; at != end; --next) {
    Value view = buildReshape(b, tensor, path[at], path[next]);
    if (!view && next == at + 1)
      view = buildTranspose(b, tensor, path[at], path[next]);
    if (view) {
      tensor = view;
      at = std::exchange(next, end + 1);
    }
  }
  return tensor;
}
