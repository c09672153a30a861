//===- Tiling.cpp - Tiles along independent axes --------------------------===//

#include "LoopNest.h"
#include "Models.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/TilingInterface.h"
#include "norm/Dialect/Norm/ExternalModels/ExternalModels.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::models;

using Tile = LoopNest::Tile;

static bool isSameSize(OpFoldResult lhs, OpFoldResult rhs) {
  auto getDim = [](OpFoldResult size) {
    auto value = dyn_cast<Value>(size);
    return value ? value.getDefiningOp<tensor::DimOp>() : nullptr;
  };
  tensor::DimOp left = getDim(lhs), right = getDim(rhs);
  if (left && right && left.getSource() == right.getSource())
    return isEqualConstantIntOrValue(left.getIndex(), right.getIndex());
  return isEqualConstantIntOrValue(lhs, rhs);
}

/// Whether the op can compute `tile` by itself. The type of a group norm says
/// how many groups it has.
static bool isIndependent(const LoopNest &nest, const Tile &tile) {
  for (auto [coupling, offset] : llvm::zip_equal(nest.couplings, tile.offsets))
    if (coupling != LoopNest::Coupling::None && !isZeroInteger(offset))
      return false;
  return !nest.groupLoop ||
         getConstantIntValue(tile.sizes[*nest.groupLoop]).value_or(0) > 0;
}

static FailureOr<TilingResult> buildTile(OpBuilder &b, const LoopNest &nest,
                                         const Tile &tile) {
  if (!isIndependent(nest, tile))
    return failure();
  // A coupled loop runs in full, even if less is wanted or nothing proves that
  // the tile's size is the axis's.
  Tile full = tile;
  for (auto [coupling, size, whole] :
       llvm::zip_equal(nest.couplings, full.sizes, nest.getDomain(b).sizes))
    if (coupling != LoopNest::Coupling::None && !isSameSize(size, whole))
      size = whole;

  SmallVector<Value> slices = nest.buildSlices(b, full);
  int64_t groups =
      nest.groupLoop
          ? getConstantIntValue(tile.sizes[*nest.groupLoop]).value_or(0)
          : 0;
  Operation *part = nest.buildPart(b, slices, groups);
  TilingResult tiled = {{part}, part->getResults(), {}};
  for (auto [slice, operand] : llvm::zip_equal(slices, nest.op->getOperands()))
    if (slice != operand)
      tiled.generatedSlices.push_back(slice.getDefiningOp());

  if (full.sizes != tile.sizes) {
    Tile front = {
        SmallVector<OpFoldResult>(tile.sizes.size(), b.getIndexAttr(0)),
        tile.sizes};
    for (auto [value, result] :
         llvm::zip_equal(tiled.tiledValues, nest.results))
      value = buildSlice(b, value, nest.getTile(b, result, front));
  }
  return tiled;
}

/// The tile of the loops that computes `part` of a result.
static FailureOr<Tile> getTileFor(OpBuilder &b, const LoopNest &nest,
                                  unsigned number, const Tile &part) {
  const LoopNest::Tensor &result = nest.results[number];
  // No loop runs along the Fisher block.
  if (result.loops.size() != part.sizes.size())
    return failure();
  Tile tile = nest.getDomain(b);
  for (auto [axis, loop] : llvm::enumerate(result.loops)) {
    if (loop != nest.groupLoop || result.isPerGroup) {
      tile.offsets[loop] = part.offsets[axis];
      tile.sizes[loop] = part.sizes[axis];
      continue;
    }
    // A part of the channels may cut through a group.
    auto type = cast<ShapedType>(nest.op->getResult(number).getType());
    if (!isConstantIntValue(part.sizes[axis], type.getDimSize(axis)))
      return failure();
  }
  return tile;
}

namespace {
template <typename OpT>
struct TilingModel : TilingInterface::ExternalModel<TilingModel<OpT>, OpT> {
  SmallVector<utils::IteratorType> getLoopIteratorTypes(Operation *op) const {
    return LoopNest(op).getIteratorTypes();
  }

  SmallVector<Range> getIterationDomain(Operation *op, OpBuilder &b) const {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(op);
    return llvm::map_to_vector(
        LoopNest(op).getDomain(b).sizes, [&](OpFoldResult size) {
          return Range{b.getIndexAttr(0), size, b.getIndexAttr(1)};
        });
  }

  FailureOr<TilingResult>
  getTiledImplementation(Operation *op, OpBuilder &b,
                         ArrayRef<OpFoldResult> offsets,
                         ArrayRef<OpFoldResult> sizes) const {
    // Other ranks would not expect a message for each tile.
    if (isa<BatchNormFisherOp>(op) || !isPure(op))
      return failure();
    return buildTile(b, LoopNest(op),
                     {llvm::to_vector(offsets), llvm::to_vector(sizes)});
  }

  LogicalResult
  getResultTilePosition(Operation *op, OpBuilder &b, unsigned number,
                        ArrayRef<OpFoldResult> offsets,
                        ArrayRef<OpFoldResult> sizes,
                        SmallVector<OpFoldResult> &resultOffsets,
                        SmallVector<OpFoldResult> &resultSizes) const {
    LoopNest nest(op);
    Tile part =
        nest.getTile(b, nest.results[number],
                     {llvm::to_vector(offsets), llvm::to_vector(sizes)});
    resultOffsets = part.offsets;
    resultSizes = part.sizes;
    return success();
  }

  LogicalResult getIterationDomainTileFromResultTile(
      Operation *op, OpBuilder &b, unsigned number,
      ArrayRef<OpFoldResult> offsets, ArrayRef<OpFoldResult> sizes,
      SmallVectorImpl<OpFoldResult> &loopOffsets,
      SmallVectorImpl<OpFoldResult> &loopSizes) const {
    FailureOr<Tile> tile =
        getTileFor(b, LoopNest(op), number,
                   {llvm::to_vector(offsets), llvm::to_vector(sizes)});
    if (failed(tile))
      return failure();
    loopOffsets = tile->offsets;
    loopSizes = tile->sizes;
    return success();
  }

  FailureOr<TilingResult>
  generateResultTileValue(Operation *op, OpBuilder &b, unsigned number,
                          ArrayRef<OpFoldResult> offsets,
                          ArrayRef<OpFoldResult> sizes) const {
    Tile tile;
    if (failed(getIterationDomainTileFromResultTile(
            op, b, number, offsets, sizes, tile.offsets, tile.sizes)))
      return failure();
    FailureOr<TilingResult> tiled =
        getTiledImplementation(op, b, tile.offsets, tile.sizes);
    if (succeeded(tiled))
      tiled->tiledValues = {tiled->tiledValues[number]};
    return tiled;
  }
};
} // namespace

void norm::registerTilingInterfaceExternalModels(DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, NormDialect *) {
    context->loadDialect<affine::AffineDialect, linalg::LinalgDialect>();
    attachToLocalOps<TilingModel>(context);
    attachPartialReductionModels(context);
  });
}
