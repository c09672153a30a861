//===- Normalizations.cpp - What all normalizations share -----------------===//

#include "Normalizations.h"

#include "mlir/Dialect/Tensor/IR/Tensor.h"

#include <cmath>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::detail;

SmallVector<int64_t> Normalization::getReducedAxes() const {
  return getOtherAxes(getRank(input), axes.statistics);
}

AxisRoles NormalizedAxes::getRoles() const {
  AxisRoles roles;
  int64_t rank = getRank(input);
  for (int64_t axis : llvm::seq(rank)) {
    bool isNormalized = axes ? llvm::is_contained(*axes, axis)
                             : axis >= first.value_or(rank - 1);
    (isNormalized ? roles.parameters : roles.statistics).push_back(axis);
  }
  return roles;
}

//===----------------------------------------------------------------------===//
// Constraints
//===----------------------------------------------------------------------===//

LogicalResult ChannelGroups::verify(Operation *op) const {
  if (rank < 2)
    return op->emitOpError() << "the input has rank " << rank
                             << ", but needs a batch axis and a channel axis; "
                                "use rank 2 or more";
  if (axis < 1 || axis >= rank)
    return op->emitOpError()
           << "channel_axis is " << axis << ", but the input has rank " << rank
           << " and axis 0 is the batch; use an axis from 1 to " << rank - 1;
  if (groups < 1)
    return op->emitOpError() << "cannot split the channels into " << groups
                             << " groups; use 1 or more";
  return success();
}

LogicalResult NormalizedAxes::verify(Operation *op) const {
  int64_t rank = getRank(input);
  if (rank == 0)
    return op->emitOpError("the input has rank 0, but needs an axis to "
                           "normalize; use rank 1 or more");
  if (first && axes)
    return op->emitOpError() << "has both first_axis(" << *first
                             << ") and axes([" << *axes << "]); keep one";
  if (first && (*first < 0 || *first >= rank))
    return op->emitOpError()
           << "first_axis is " << *first << ", but the input has rank " << rank
           << "; use an axis from 0 to " << rank - 1;
  if (axes && axes->empty())
    return op->emitOpError()
           << "axes is empty, but needs an axis to normalize; "
           << "use axes from 0 to " << rank - 1;
  return axes ? verifyAxes(op, "axes", *axes, input) : success();
}

static ShapeRule getStatisticsRule(const Normalization &n) {
  return {
      {"the input", n.input},
      n.axes.statistics,
      {{"mean", n.mean}, {n.mean ? "variance" : "mean_square", n.variance}}};
}

static ShapeRule getParameterRule(const Normalization &n) {
  return {{"the input", n.input},
          n.axes.parameters,
          {{"scale", n.scale}, {"bias", n.bias}}};
}

static ShapeRule getMaskRule(const Normalization &n) {
  return {{"the input", n.input}, n.getReducedAxes(), {{"mask", n.mask}}};
}

static LogicalResult verifyStatisticRanks(Operation *op,
                                          const Normalization &n) {
  ShapeRule rule = getStatisticsRule(n);
  if (!n.axes.groups)
    return rule.verifyRanks(op);
  for (auto [name, tensor] : rule.operands)
    if (tensor && getRank(tensor) != 2)
      return op->emitOpError()
             << name << " has rank " << getRank(tensor)
             << ", but needs rank 2; give it the shape samples by groups";
  return success();
}

LogicalResult norm::detail::verifyNormalization(NormalizationOpInterface op) {
  Normalization n = op.getNormalization();
  if (failed(verifyStatisticRanks(op, n)) ||
      failed(getParameterRule(n).verifyRanks(op)) ||
      failed(getMaskRule(n).verifyRanks(op)))
    return failure();
  if (!std::isfinite(n.epsilon) || n.epsilon < 0)
    return op->emitOpError()
           << "epsilon is " << n.epsilon << "; use a finite value of 0 or more";
  return success();
}

SmallVector<SizeRequirement>
norm::detail::listSizeRequirements(const Normalization &n) {
  ShapeRule statistics = getStatisticsRule(n);
  // One requirement per axis of the input, so that two static sizes that
  // contradict each other are found even if the input's is dynamic.
  SmallVector<SizeRequirement> requirements =
      ShapeRule::getSame({"the input", n.input},
                         {{"the output's gradient", n.outputGrad}})
          .getSizeRequirements();
  for (const ShapeRule &rule :
       {statistics, getParameterRule(n), getMaskRule(n)})
    for (const SizeRequirement &more : rule.getSizeRequirements())
      llvm::append_range(requirements[more.axes.front().axis].axes,
                         llvm::drop_begin(more.axes));
  if (!n.axes.groups)
    return requirements;

  requirements[n.axes.parameters.front()].groups = *n.axes.groups;
  for (auto [name, tensor] : statistics.operands)
    if (tensor)
      requirements.push_back(
          {{{name, tensor, 1}}, *n.axes.groups, /*onePerGroup=*/true});
  return requirements;
}

//===----------------------------------------------------------------------===//
// Results
//===----------------------------------------------------------------------===//

SmallVector<Type> norm::detail::inferTypes(Value input, const AxisRoles &axes,
                                           ArrayRef<ResultRole> results) {
  RankedTensorType statistics = inferStatistics(input, axes.statistics);
  if (axes.groups) {
    SmallVector<int64_t> shape(statistics.getShape());
    shape.push_back(std::max<int64_t>(*axes.groups, 0));
    statistics = statistics.clone(shape);
  }
  return llvm::map_to_vector(results, [&](ResultRole role) -> Type {
    switch (role) {
    case ResultRole::Data:
      return input.getType();
    case ResultRole::Statistic:
      return statistics;
    case ResultRole::Parameter:
      return inferStatistics(input, axes.parameters);
    case ResultRole::Count:
      return getCountType(input.getContext());
    }
    llvm_unreachable("unknown role");
  });
}

ReifiedRankedShapedTypeDims
norm::detail::reifyShapes(OpBuilder &b, NormalizationOpInterface op,
                          ArrayRef<ResultRole> results) {
  Normalization n = op.getNormalization();
  ReifiedRankedShapedTypeDims shapes;
  for (ResultRole role : results) {
    SmallVector<OpFoldResult> &shape = shapes.emplace_back();
    if (role == ResultRole::Data) {
      shape = tensor::getMixedSizes(b, op.getLoc(), n.input);
    } else if (role == ResultRole::Parameter) {
      shape = reifyAxes(b, op.getLoc(), n.input, n.axes.parameters);
    } else if (role == ResultRole::Statistic) {
      shape = reifyAxes(b, op.getLoc(), n.input, n.axes.statistics);
      if (n.axes.groups)
        shape.push_back(b.getIndexAttr(*n.axes.groups));
    }
  }
  return shapes;
}
