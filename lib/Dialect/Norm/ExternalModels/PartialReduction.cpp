//===- PartialReduction.cpp - Tiles along reduced axes --------------------===//
//
// A tile is reduced by the op itself, and merged into a slot of f64
// accumulators. Those have the axes of the result, and then one per tiled loop.
// Parallel tiles take a slot each, and sequential ones share the first: the
// interface does not say which it will be when it asks for the accumulators.
//
//===----------------------------------------------------------------------===//

#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "LoopNest.h"
#include "Models.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/TilingInterface.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::models;

using Tile = LoopNest::Tile;

static SmallVector<Value> mergeSums(ImplicitLocOpBuilder &b, ValueRange total,
                                    ValueRange part) {
  SmallVector<Value> sums;
  for (auto [lhs, rhs] : llvm::zip_equal(total, part))
    sums.push_back(arith::AddFOp::create(b, lhs, rhs));
  return sums;
}

/// Chan's formula on a count, a mean and m2. Either side may be empty.
static SmallVector<Value> mergeMoments(ImplicitLocOpBuilder &b,
                                       ValueRange total, ValueRange part) {
  Value count = arith::AddFOp::create(b, total[0], part[0]);
  Value share = arith::DivFOp::create(b, part[0],
                                      buildDivisor(b, count, count.getType()));
  Value gap = arith::SubFOp::create(b, part[1], total[1]);
  Value step = arith::MulFOp::create(b, gap, share);
  Value between =
      arith::MulFOp::create(b, arith::MulFOp::create(b, step, total[0]), gap);
  Value within = arith::AddFOp::create(b, total[2], part[2]);
  return {count, arith::AddFOp::create(b, total[1], step),
          arith::AddFOp::create(b, within, between)};
}

/// Merges `parts` into `totals`. Each runs along the outermost loops.
static linalg::GenericOp buildMerge(ImplicitLocOpBuilder &b, Operation *op,
                                    ValueRange parts, ValueRange totals) {
  auto getRank = [](Value tensor) {
    return cast<ShapedType>(tensor.getType()).getRank();
  };
  int64_t numLoops = std::max(getRank(parts.back()), getRank(totals.back()));
  SmallVector<AffineMap> maps;
  for (Value tensor : llvm::concat<Value>(parts, totals))
    maps.push_back(
        b.getMultiDimIdentityMap(numLoops).getSliceMap(0, getRank(tensor)));
  SmallVector<utils::IteratorType> iterators(getRank(totals.back()),
                                             utils::IteratorType::parallel);
  iterators.resize(numLoops, utils::IteratorType::reduction);

  return linalg::GenericOp::create(
      b, totals.getTypes(), parts, totals, maps, iterators,
      [&](OpBuilder &nested, Location loc, ValueRange in) {
        ImplicitLocOpBuilder b(loc, nested);
        SmallVector<Value> part =
            llvm::map_to_vector(in.take_front(parts.size()), [&](Value value) {
              return buildConvert(b, value, b.getF64Type());
            });
        auto merge = isa<MomentsOp>(op) ? mergeMoments : mergeSums;
        linalg::YieldOp::create(b, merge(b, in.drop_front(parts.size()), part));
      });
}

static SmallVector<Value> buildZeros(ImplicitLocOpBuilder &b, Operation *op,
                                     ArrayRef<OpFoldResult> sizes) {
  Value zero = buildConstant(b, b.getF64Type(), 0);
  return llvm::map_to_vector(op->getResults(), [&](Value) -> Value {
    Value empty = tensor::EmptyOp::create(b, sizes, b.getF64Type());
    return linalg::FillOp::create(b, zero, empty).getResult(0);
  });
}

static Tile getSlot(OpBuilder &b, const LoopNest &nest, const Tile &tile,
                    ArrayRef<OpFoldResult> slot) {
  Tile part = nest.getTile(b, nest.results.back(), tile);
  llvm::append_range(part.offsets, slot);
  part.sizes.append(slot.size(), b.getIndexAttr(1));
  return part;
}

namespace {
template <typename OpT>
struct PartialReductionModel
    : PartialReductionOpInterface::ExternalModel<PartialReductionModel<OpT>,
                                                 OpT> {
  FailureOr<SmallVector<Value>> generateInitialTensorForPartialReduction(
      Operation *op, OpBuilder &builder, Location loc,
      ArrayRef<OpFoldResult> sizes, const SetVector<unsigned> &tiled) const {
    ImplicitLocOpBuilder b(loc, builder);
    LoopNest nest(op);
    SmallVector<OpFoldResult> shape =
        nest.getTile(b, nest.results.back(), nest.getDomain(b)).sizes;
    for (unsigned loop : tiled)
      shape.push_back(sizes[loop]);
    return buildZeros(b, op, shape);
  }

  FailureOr<TilingResult> tileToPartialReduction(
      Operation *op, OpBuilder &builder, Location loc, ReductionTilingStrategy,
      ValueRange accumulators, ArrayRef<OpFoldResult> offsets,
      ArrayRef<OpFoldResult> sizes, const SetVector<unsigned> &,
      ArrayRef<OpFoldResult> slot) const {
    ImplicitLocOpBuilder b(loc, builder);
    LoopNest nest(op);
    Tile tile = {llvm::to_vector(offsets), llvm::to_vector(sizes)};
    SmallVector<Value> slices = nest.buildSlices(b, tile);
    Operation *part = nest.buildPart(b, slices, /*partGroups=*/0);
    SmallVector<Value> totals =
        llvm::map_to_vector(accumulators, [&](Value all) {
          return buildSlice(b, all, getSlot(b, nest, tile, slot));
        });
    linalg::GenericOp merge = buildMerge(b, op, part->getResults(), totals);

    TilingResult tiled = {{part}, merge.getResults(), {}};
    for (Value slice : llvm::concat<Value>(slices, totals))
      if (auto extract = slice.getDefiningOp<tensor::ExtractSliceOp>())
        tiled.generatedSlices.push_back(extract);
    return tiled;
  }

  LogicalResult getPartialResultTilePosition(
      Operation *op, OpBuilder &b, unsigned, ReductionTilingStrategy,
      ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes,
      const SetVector<unsigned> &, ArrayRef<OpFoldResult> slot,
      SmallVector<OpFoldResult> &resultOffsets,
      SmallVector<OpFoldResult> &resultSizes) const {
    Tile part =
        getSlot(b, LoopNest(op),
                {llvm::to_vector(offsets), llvm::to_vector(sizes)}, slot);
    resultOffsets = part.offsets;
    resultSizes = part.sizes;
    return success();
  }

  FailureOr<MergeResult> mergeReductions(Operation *op, OpBuilder &builder,
                                         Location loc, ValueRange accumulators,
                                         const SetVector<unsigned> &) const {
    ImplicitLocOpBuilder b(loc, builder);
    LoopNest nest(op);
    SmallVector<Value> zeros = buildZeros(
        b, op, nest.getTile(b, nest.results.back(), nest.getDomain(b)).sizes);
    linalg::GenericOp merge = buildMerge(b, op, accumulators, zeros);

    MergeResult merged = {{merge}, {}};
    auto moments = dyn_cast<MomentsOp>(op);
    for (auto [old, total] :
         llvm::zip_equal(op->getResults(), merge.getResults()))
      merged.replacements.push_back(
          moments && old == moments.getCount()
              ? buildCount(b, moments.getInput(), moments.getAxes(),
                           moments.getMask())
              : buildCast(b, total, getElementTypeOrSelf(old)));
    return merged;
  }
};
} // namespace

void models::attachPartialReductionModels(MLIRContext *context) {
  attach<PartialReductionModel, MomentsOp, SumOp>(context);
}
