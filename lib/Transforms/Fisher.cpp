//===- Fisher.cpp - The decomposition of K-FAC's block --------------------===//

#include "Steps.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "mlir/IR/TypeUtilities.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::decompose;

/// Stacks two tensors along a new axis 1. `tensor.concat` would not do, since
/// it fails to bufferize if a size is statically 0.
static Value buildStack(ImplicitLocOpBuilder &b, Value first, Value second) {
  SmallVector<OpFoldResult> sizes = tensor::getMixedSizes(b, b.getLoc(), first);
  sizes.insert(sizes.begin() + 1, b.getIndexAttr(2));
  Value empty = tensor::EmptyOp::create(b, sizes, getElementTypeOrSelf(first));
  SmallVector<int64_t> loops = getOtherAxes(std::ssize(sizes), {1});
  return buildGeneric(
      b, {{first, loops}, {second, loops}}, empty,
      [](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
        Value isSecond = buildExceeds(b, linalg::IndexOp::create(b, 1), 0);
        return arith::SelectOp::create(b, isSecond, in[1], in[0]);
      });
}

/// Views a tensor as one row per index of its first axis.
static Value buildRows(ImplicitLocOpBuilder &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  if (type.getRank() == 2)
    return tensor;
  if (type.getRank() == 1)
    return tensor::ExpandShapeOp::create(
        b, type.clone({type.getDimSize(0), 1}), tensor,
        ArrayRef<ReassociationIndices>{{0, 1}});
  auto rest = llvm::to_vector<2>(llvm::seq<int64_t>(1, type.getRank()));
  return tensor::CollapseShapeOp::create(
      b, tensor, ArrayRef<ReassociationIndices>{{0}, rest});
}

LogicalResult decompose::decomposeFisher(BatchNormFisherOp op,
                                         PatternRewriter &rewriter) {
  Steps steps(op, rewriter);
  ImplicitLocOpBuilder &b = steps.b;
  steps.takeStatistics(steps.buildMoments());
  SmallVector<int64_t> perSample = {0};
  llvm::append_range(perSample, op.getFeatureAxes());
  SmallVector<LoopOperand> sums =
      steps.buildGradientSums(steps.buildInvStd(), perSample);

  // The loss scale goes before the products, which it could make overflow.
  Value samples = b.createOrFold<arith::IndexCastOp>(
      b.getI64Type(), b.createOrFold<tensor::DimOp>(op.getInput(), 0));
  SmallVector<Value> halves;
  for (const auto &[parameter, sum] :
       {std::pair(Parameters::Scale, sums[1]), {Parameters::Bias, sums[0]}}) {
    if (!bitEnumContainsAll(op.getWrt(), parameter))
      continue;
    Value half = steps.map({sum, samples, op.getLossScale()},
                           [](const Arithmetic &m, ValueRange in) {
                             return m.mul(in[0], m.div(in[1], in[2]));
                           });
    halves.push_back(half);
  }
  Value rows =
      buildRows(b, halves.size() == 1 ? halves.front()
                                      : buildStack(b, halves[0], halves[1]));

  Value products = steps.map(
      {{rows, {0, 1}}, {rows, {0, op.getDiagonal() ? 1 : 2}}},
      [](const Arithmetic &m, ValueRange in) { return m.mul(in[0], in[1]); });
  Value total = SumOp::create(b, products, ArrayRef<int64_t>{0}).getResult(0);
  steps.replaceOp(
      steps.map({total, samples}, [](const Arithmetic &m, ValueRange in) {
        return m.average(in[0], in[1]);
      }));
  return success();
}
