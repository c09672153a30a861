//===- Sharding.cpp - Norm ops on a grid of devices -----------------------===//

#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "LoopNest.h"
#include "Models.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Shard/Interfaces/ShardingInterface.h"
#include "mlir/IR/IRMapping.h"
#include "norm/Dialect/Norm/ExternalModels/ExternalModels.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::models;

using Coupling = LoopNest::Coupling;
using shard::GridAxis;
using shard::GridOp;
using shard::Sharding;

/// Whether devices can share `loop` along the `axes` of `grid`.
static bool canShard(const LoopNest &nest, size_t loop, GridOp grid,
                     ArrayRef<GridAxis> axes) {
  if (axes.empty())
    return true;
  if (nest.couplings[loop] == Coupling::Full)
    return false;
  if (nest.groupLoop != static_cast<int64_t>(loop))
    return true;
  int64_t devices = shard::collectiveProcessGroupSize(axes, grid);
  return devices > 0 && nest.groups % devices == 0;
}

static ArrayRef<GridAxis> getGridAxes(const Sharding &sharding, size_t axis) {
  ArrayRef<shard::GridAxesAttr> split = sharding.getSplitAxes();
  return axis < split.size() ? split[axis].asArrayRef() : ArrayRef<GridAxis>();
}

/// The input decides how the loops are shared. Annotations that were written by
/// hand may disagree with it.
static LogicalResult checkShardings(const LoopNest &nest, GridOp grid,
                                    ArrayRef<Sharding> operands,
                                    ArrayRef<Sharding> results) {
  const Sharding &input = operands.front();
  for (size_t loop : llvm::seq(nest.couplings.size()))
    if (!canShard(nest, loop, grid, getGridAxes(input, loop)) ||
        (nest.groupLoop == static_cast<int64_t>(loop) &&
         !getGridAxes(input, loop).empty() &&
         !input.getStaticShardedDimsOffsets().empty()))
      return nest.op->emitOpError()
             << "cannot be sharded along axis " << loop
             << ", since devices would share a statistic; shard another axis";

  auto check = [&](StringRef kind, ArrayRef<Sharding> shardings,
                   ArrayRef<LoopNest::Tensor> tensors) -> LogicalResult {
    for (auto [number, sharding, tensor] :
         llvm::enumerate(shardings, tensors)) {
      if (!sharding.getStaticHaloSizes().empty())
        return nest.op->emitOpError()
               << "would count the halo of " << kind << " " << number
               << " twice; shard it without one";
      for (auto [axis, loop] : llvm::enumerate(tensor.loops))
        if (sharding && getGridAxes(sharding, axis) != getGridAxes(input, loop))
          return nest.op->emitOpError()
                 << "needs axis " << axis << " of " << kind << " " << number
                 << " sharded like axis " << loop
                 << " of the input; run --sharding-propagation first";
    }
    return success();
  };
  return success(succeeded(check("operand", operands, nest.operands)) &&
                 succeeded(check("result", results, nest.results)));
}

/// Upstream drops the rest of an axis that the devices do not divide, and gives
/// no value for a change of sharding that it does not know.
static LogicalResult checkParts(Operation *op, GridOp grid,
                                const Sharding &input, ArrayRef<Value> parts) {
  if (llvm::is_contained(parts, Value()))
    return op->emitOpError(
        "has an operand that cannot be resharded; for uneven pieces, annotate "
        "every value with the same sharded_dims_offsets, since "
        "--sharding-propagation drops them");
  if (!input.getStaticShardedDimsOffsets().empty())
    return success();
  for (auto [axis, size] : llvm::enumerate(
           cast<ShapedType>(op->getOperand(0).getType()).getShape())) {
    ArrayRef<GridAxis> axes = getGridAxes(input, axis);
    int64_t devices =
        axes.empty() ? 1 : shard::collectiveProcessGroupSize(axes, grid);
    if (size > 0 && devices > 0 && size % devices != 0)
      return op->emitOpError()
             << "cannot share the " << size << " elements on axis " << axis
             << " of the input evenly among " << devices
             << " devices; give the pieces with sharded_dims_offsets";
  }
  return success();
}

static Value buildCommunicator(ImplicitLocOpBuilder &b, GridOp grid,
                               SmallVector<int64_t> axes) {
  if (std::ssize(axes) == grid.getRank())
    return WorldOp::create(b);
  llvm::sort(axes);
  return SubgridOp::create(b, grid.getSymName(), axes);
}

/// The count of all devices together, which `whole` has not been told.
static Value buildGlobalCount(ImplicitLocOpBuilder &b, BatchNormGradOp whole,
                              const Normalization &part, Value communicator) {
  SmallVector<int64_t> axes = part.getReducedAxes();
  RankedTensorType type = whole.getInput().getType();
  if (!part.mask && llvm::none_of(axes, [&](int64_t axis) {
        return type.isDynamicDim(axis);
      }))
    return buildCount(b, whole.getInput(), axes);
  Value local =
      buildCast(b, buildCount(b, part.input, axes, part.mask), b.getF64Type());
  Value total = AllReduceOp::create(b, ReductionKind::Sum, local, communicator)
                    .getResult(0);
  return buildCast(b, total, b.getI64Type());
}

/// Replaces `part`, which knows only its device, by ops whose statistics are
/// those of `whole`.
static SmallVector<Value> synchronize(ImplicitLocOpBuilder &b, Operation *whole,
                                      Operation *part, Value communicator) {
  if (isa<MomentsOp>(part))
    return AllReduceOp::create(b, ReductionKind::Moments, part->getResults(),
                               communicator)
        .getResults();

  Normalization n = cast<NormalizationOpInterface>(part).getNormalization();
  IRRewriter rewriter(b);
  return TypeSwitch<Operation *, Operation *>(part)
      .Case([&](BatchNormOp) {
        rewriter.eraseOp(part);
        return SyncBatchNormOp::create(b, n.input, communicator, n.scale,
                                       n.bias, n.mask, n.axes.statistics,
                                       n.epsilon, n.epsilonMode);
      })
      .Case([&](BatchNormGradOp) {
        rewriter.eraseOp(part);
        Value count =
            buildGlobalCount(b, cast<BatchNormGradOp>(whole), n, communicator);
        return SyncBatchNormGradOp::create(
            b, n.outputGrad, n.input, communicator, n.mean, n.variance, count,
            n.scale, n.bias, n.mask, n.axes.statistics, n.epsilon,
            n.epsilonMode);
      })
      .Case<GroupNormOp, GroupNormGradOp, LayerNormOp, LayerNormGradOp,
            RMSNormOp, RMSNormGradOp>([&](auto op) {
        rewriter.moveOpAfter(op, communicator.getDefiningOp());
        rewriter.modifyOpInPlace(
            op, [&] { op.getCommunicatorMutable().assign(communicator); });
        return op;
      })
      .DefaultUnreachable("no other op has statistics of its own")
      ->getResults();
}

static LogicalResult partitionOp(Operation *op, ArrayRef<Value> parts,
                                 ArrayRef<Sharding> operands,
                                 ArrayRef<Sharding> results, IRMapping &mapping,
                                 SymbolTableCollection &symbols,
                                 OpBuilder &builder) {
  LoopNest nest(op);
  const Sharding &input = operands.front();
  GridOp grid = shard::getGridOrNull(op, input.getGridAttr(), symbols);
  if (failed(checkShardings(nest, grid, operands, results)) ||
      failed(checkParts(op, grid, input, parts)))
    return failure();

  int64_t groups = nest.groups;
  // The axes of the grid along which devices share statistics, and along which
  // each has a term of a sum or of the parameters' gradients.
  SmallVector<int64_t> merged, summed;
  auto normalization = dyn_cast<NormalizationOpInterface>(op);
  bool isGradient =
      normalization && normalization.getNormalization().outputGrad;
  for (auto [loop, coupling] : llvm::enumerate(nest.couplings)) {
    ArrayRef<GridAxis> axes = getGridAxes(input, loop);
    if (coupling == Coupling::Statistics)
      llvm::append_range(merged, axes);
    if ((isGradient || isa<SumOp>(op)) &&
        !llvm::is_contained(nest.results.back().loops, loop))
      llvm::append_range(summed, axes);
    if (!axes.empty() && nest.groupLoop == static_cast<int64_t>(loop))
      groups /= shard::collectiveProcessGroupSize(axes, grid);
  }

  ImplicitLocOpBuilder b(op->getLoc(), builder);
  Operation *part = nest.buildPart(b, parts, groups);
  SmallVector<Value> shares = part->getResults();
  Value ranks;
  if (!merged.empty()) {
    ranks = buildCommunicator(b, grid, merged);
    shares = synchronize(b, op, part, ranks);
  }
  // Nothing would erase a collective whose sums are not used.
  if (!summed.empty() && !op->getResults().drop_front(isGradient).use_empty()) {
    if (summed != merged)
      ranks = buildCommunicator(b, grid, summed);
    auto sums = AllReduceOp::create(
        b, ReductionKind::Sum, ArrayRef(shares).drop_front(isGradient), ranks);
    llvm::copy(sums.getResults(), shares.begin() + isGradient);
  }
  mapping.map(op->getResults(), shares);
  return success();
}

static SmallVector<AffineMap> getMaps(Operation *op) {
  LoopNest nest(op);
  SmallVector<AffineMap> maps;
  for (const LoopNest::Tensor &tensor :
       llvm::concat<LoopNest::Tensor>(nest.operands, nest.results))
    maps.push_back(AffineMap::getMultiDimMapWithTargets(
        nest.couplings.size(), llvm::to_vector_of<unsigned>(tensor.loops),
        op->getContext()));
  return maps;
}

/// Upstream's choice, less the loops that cannot be shared. Their operands are
/// then gathered.
static FailureOr<shard::ShardingOption>
chooseSharding(Operation *op, ArrayRef<Sharding> operands,
               ArrayRef<Sharding> results) {
  if (!isPure(op))
    return op->emitOpError("already spans ranks, so it cannot be sharded; "
                           "remove its 'over' clause");
  FailureOr<shard::ShardingOption> option =
      shard::detail::defaultGetShardingOption(op, operands, results);
  if (failed(option) || option->empty)
    return option;
  LoopNest nest(op);
  auto grid = SymbolTable::lookupNearestSymbolFrom<GridOp>(op, option->grid);
  for (auto [loop, axes] : llvm::enumerate(option->shardingArray))
    if (!canShard(nest, loop, grid, axes))
      axes.clear();
  return option;
}

namespace {
template <typename OpT>
struct ShardingModel
    : shard::ShardingInterface::ExternalModel<ShardingModel<OpT>, OpT> {
  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    return LoopNest(op).getIteratorTypes();
  }

  SmallVector<shard::ReductionKind>
  getReductionLoopIteratorKinds(Operation *op) const {
    SmallVector<shard::ReductionKind> kinds;
    for (Coupling coupling : LoopNest(op).couplings)
      if (coupling != Coupling::None)
        kinds.push_back(coupling == Coupling::Sum
                            ? shard::ReductionKind::Sum
                            : shard::ReductionKind::Generic);
    return kinds;
  }

  SmallVector<AffineMap> getIndexingMaps(Operation *op) const {
    return getMaps(op);
  }

  FailureOr<shard::ShardingOption>
  getShardingOption(Operation *op, ArrayRef<Sharding> operands,
                    ArrayRef<Sharding> results) const {
    return chooseSharding(op, operands, results);
  }

  LogicalResult partition(Operation *op, ArrayRef<Value> parts,
                          ArrayRef<Sharding> operands,
                          ArrayRef<Sharding> results, IRMapping &mapping,
                          SymbolTableCollection &symbols, OpBuilder &b) const {
    return partitionOp(op, parts, operands, results, mapping, symbols, b);
  }
};
} // namespace

void norm::registerShardingInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, NormDialect *) {
    context->loadDialect<linalg::LinalgDialect>();
    attachToLocalOps<ShardingModel>(context);
  });
}
