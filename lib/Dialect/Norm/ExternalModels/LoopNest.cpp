//===- LoopNest.cpp - A norm op as loops over its input -------------------===//

#include "LoopNest.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::models;

using Coupling = LoopNest::Coupling;
using Tensor = LoopNest::Tensor;

static int64_t getRank(Value tensor) {
  return cast<ShapedType>(tensor.getType()).getRank();
}

static Coupling getCoupling(Operation *op, const Normalization &n,
                            bool ofStatistics, bool ofParameters) {
  if (isa<BatchNormFisherOp>(op) || n.communicator)
    return Coupling::Full;
  if (ofStatistics || isa<BatchNormInferenceOp, BatchNormInferenceGradOp>(op))
    return n.outputGrad && !ofParameters ? Coupling::Sum : Coupling::None;
  return Coupling::Statistics;
}

static void describe(LoopNest &nest, const Normalization &n,
                     const Tensor &data) {
  Tensor statistic = {n.axes.statistics, /*isPerGroup=*/true};
  Tensor parameter = {n.axes.parameters}, mask = {n.getReducedAxes()};
  if (n.axes.groups) {
    nest.groups = *n.axes.groups;
    nest.groupLoop = n.axes.parameters.front();
    statistic.loops.push_back(n.axes.parameters.front());
  }
  for (int64_t loop : data.loops)
    nest.couplings.push_back(
        getCoupling(nest.op, n, llvm::is_contained(statistic.loops, loop),
                    llvm::is_contained(parameter.loops, loop)));

  // In the order of the operands, since one value may have several roles.
  for (const auto &[value, tensor] : {std::pair(n.outputGrad, data),
                                      {n.input, data},
                                      {n.mean, statistic},
                                      {n.variance, statistic},
                                      {n.scale, parameter},
                                      {n.bias, parameter},
                                      {n.mask, mask}})
    if (value)
      nest.operands.push_back(tensor);

  if (isa<BatchNormFisherOp>(nest.op))
    return;
  if (n.outputGrad)
    nest.results = {data, parameter, parameter};
  else
    nest.results = {data, statistic, statistic};
}

LoopNest::LoopNest(Operation *op) : op(op) {
  int64_t rank = getRank(op->getOperand(0));
  Tensor data = {llvm::to_vector(llvm::seq(rank))};
  auto reduce = [&](ArrayRef<int64_t> axes, Coupling coupling) {
    couplings.assign(rank, Coupling::None);
    for (int64_t axis : axes)
      couplings[axis] = coupling;
    return Tensor{getOtherAxes(rank, axes)};
  };

  if (auto normalization = dyn_cast<NormalizationOpInterface>(op)) {
    describe(*this, normalization.getNormalization(), data);
  } else if (auto moments = dyn_cast<MomentsOp>(op)) {
    Tensor kept = reduce(moments.getAxes(), Coupling::Statistics);
    operands = {data, {llvm::to_vector(moments.getAxes())}};
    results = {{}, kept, kept};
  } else if (auto sum = dyn_cast<SumOp>(op)) {
    operands.assign(op->getNumOperands(), data);
    results.assign(op->getNumResults(), reduce(sum.getAxes(), Coupling::Sum));
  } else {
    // The running and the batch's statistics, of an update.
    couplings.assign(rank, Coupling::None);
    operands.assign(4, data);
    results.assign(2, data);
  }
  // Counts, factors, communicators and the Fisher block run along no loop.
  operands.resize(op->getNumOperands());
  results.resize(op->getNumResults());
}

SmallVector<utils::IteratorType> LoopNest::getIteratorTypes() const {
  return llvm::map_to_vector(couplings, [](Coupling coupling) {
    return coupling == Coupling::None ? utils::IteratorType::parallel
                                      : utils::IteratorType::reduction;
  });
}

LoopNest::Tile LoopNest::getDomain(OpBuilder &b) const {
  Tile domain;
  domain.sizes = tensor::getMixedSizes(b, op->getLoc(), op->getOperand(0));
  domain.offsets.assign(domain.sizes.size(), b.getIndexAttr(0));
  if (groupLoop)
    domain.sizes[*groupLoop] = b.getIndexAttr(groups);
  return domain;
}

LoopNest::Tile LoopNest::getTile(OpBuilder &b, const Tensor &tensor,
                                 const Tile &tile) const {
  Tile part;
  for (int64_t loop : tensor.loops) {
    auto convert = [&](OpFoldResult place) {
      if (loop != groupLoop || tensor.isPerGroup)
        return place;
      AffineExpr group, channels;
      bindSymbols(b.getContext(), group, channels);
      return affine::makeComposedFoldedAffineApply(
          b, op->getLoc(), group * channels.floorDiv(groups),
          {place,
           tensor::getMixedSize(b, op->getLoc(), op->getOperand(0), loop)});
    };
    part.offsets.push_back(convert(tile.offsets[loop]));
    part.sizes.push_back(convert(tile.sizes[loop]));
  }
  return part;
}

Value models::buildSlice(OpBuilder &b, Value tensor,
                         const LoopNest::Tile &tile) {
  if (tile.sizes.empty())
    return tensor;
  SmallVector<OpFoldResult> strides(tile.sizes.size(), b.getIndexAttr(1));
  return tensor::ExtractSliceOp::create(b, tensor.getLoc(), tensor,
                                        tile.offsets, tile.sizes, strides);
}

SmallVector<Value> LoopNest::buildSlices(OpBuilder &b, const Tile &tile) const {
  SmallVector<Value> slices;
  for (auto [value, tensor] : llvm::zip_equal(op->getOperands(), operands))
    slices.push_back(buildSlice(b, value, getTile(b, tensor, tile)));
  return slices;
}

Operation *LoopNest::buildPart(OpBuilder &b, ValueRange parts,
                               int64_t partGroups) const {
  Operation *part = op->clone();
  part->setOperands(parts);
  if (groupLoop)
    part->setAttr("groups", b.getI64IntegerAttr(partGroups));
  SmallVector<Type> types;
  // Inference cannot fail: it is the verifier that finds faults.
  (void)cast<InferTypeOpInterface>(part).inferReturnTypes(
      b.getContext(), part->getLoc(), parts, part->getRawDictionaryAttrs(),
      part->getPropertiesStorage(), part->getRegions(), types);
  for (auto [result, type] : llvm::zip_equal(part->getResults(), types))
    result.setType(type);
  return b.insert(part);
}
