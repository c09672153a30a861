//===- PairwiseSum.cpp - Long sums without a wider type -------------------===//
//
// The terms are stored as rows, and a loop adds the last half of the rows to
// the first until few are left. Unlike a tree of blocked reductions, that is
// the same short IR for every length, dynamic ones included.
//
//===----------------------------------------------------------------------===//

#include "PairwiseSum.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include <utility>

using namespace mlir;
using namespace mlir::norm;

bool norm::hasAtMost(ShapedType type, ArrayRef<int64_t> axes, int64_t limit) {
  uint64_t length = 1;
  for (int64_t axis : axes) {
    if (type.isDynamicDim(axis))
      return false;
    length = llvm::SaturatingMultiply<uint64_t>(length, type.getDimSize(axis));
  }
  return std::cmp_less_equal(length, limit);
}

bool norm::needsPairwiseSum(ShapedType type, ArrayRef<int64_t> axes) {
  // An axis of static size 0 cannot be sliced, and leaves nothing to add.
  return !llvm::is_contained(type.getShape(), 0) &&
         !hasAtMost(type, axes, kMaxChain);
}

/// Stores the terms with all of `axes` joined into axis 0.
static Value buildRows(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                       ArrayRef<int64_t> axes, Type type, ScalarBody term) {
  const LoopOperand &first = inputs.front();
  int64_t rank = std::ssize(first.loops);
  SmallVector<int64_t> order(axes);
  order.append(getOtherAxes(rank, axes));
  Value empty = buildEmpty(b, first.tensor, order, type);
  Value terms = buildGeneric(b, inputs, {empty, order}, term);
  if (axes.size() == 1)
    return terms;

  SmallVector<ReassociationIndices> joined(1);
  for (int64_t axis : llvm::seq(rank)) {
    if (axis >= std::ssize(axes))
      joined.emplace_back();
    joined.back().push_back(axis);
  }
  return tensor::CollapseShapeOp::create(b, terms, joined);
}

static tensor::ExtractSliceOp buildSlice(ImplicitLocOpBuilder &b, Value rows,
                                         OpFoldResult first, Value count) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), rows);
  SmallVector<OpFoldResult> offsets(sizes.size(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(sizes.size(), b.getIndexAttr(1));
  offsets.front() = first;
  sizes.front() = count;
  return tensor::ExtractSliceOp::create(b, rows, offsets, sizes, strides);
}

static Value buildAdd(ImplicitLocOpBuilder &b, ValueRange in) {
  return arith::AddFOp::create(b, in[0], in[1]);
}

/// Adds the last half of `count` rows to the first half. Returns the rows and
/// how many of them still count; an odd one in the middle does.
static SmallVector<Value> buildFold(ImplicitLocOpBuilder &b, Value rows,
                                    Value count) {
  Value half =
      arith::DivUIOp::create(b, count, arith::ConstantIndexOp::create(b, 2));
  Value rest = arith::SubIOp::create(b, count, half);
  Value back = buildSlice(b, rows, rest, half);
  tensor::ExtractSliceOp front = buildSlice(b, rows, b.getIndexAttr(0), half);
  Value sums = buildGeneric(b, {back}, front.getResult(), buildAdd);
  Value folded = tensor::InsertSliceOp::create(
      b, sums, rows, front.getMixedOffsets(), front.getMixedSizes(),
      front.getMixedStrides());
  return {folded, rest};
}

Value norm::buildPairwiseSum(ImplicitLocOpBuilder &b,
                             ArrayRef<LoopOperand> inputs,
                             ArrayRef<int64_t> axes, Type type,
                             ScalarBody term) {
  Value rows = buildRows(b, inputs, axes, type, term);
  Value count = b.createOrFold<tensor::DimOp>(rows, 0);
  auto loop = scf::WhileOp::create(
      b, TypeRange{rows.getType(), count.getType()}, ValueRange{rows, count},
      [](OpBuilder &nested, Location loc, ValueRange state) {
        ImplicitLocOpBuilder b(loc, nested);
        scf::ConditionOp::create(b, buildExceeds(b, state[1], kMaxChain),
                                 state);
      },
      [](OpBuilder &nested, Location loc, ValueRange state) {
        ImplicitLocOpBuilder b(loc, nested);
        scf::YieldOp::create(b, buildFold(b, state[0], state[1]));
      });
  Value few =
      buildSlice(b, loop.getResult(0), b.getIndexAttr(0), loop.getResult(1));
  return buildReduction(b, {few}, {0}, b.getZeroAttr(type), buildAdd);
}
