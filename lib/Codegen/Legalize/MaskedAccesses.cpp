//===- MaskedAccesses.cpp - Short vectors without masks -------------------===//

#include "Codegen/Legalize/MaskedAccesses.h"
#include "Codegen/Emit/Index.h"
#include "Codegen/Legalize/Lanes.h"
#include "Codegen/Legalize/Number.h"

#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::norm::codegen {

//===----------------------------------------------------------------------===//
// A static number of lanes
//===----------------------------------------------------------------------===//

/// The number of lanes that `mask` is known to start with, and have no others.
static std::optional<int64_t> getPrefix(Value mask) {
  auto constant = mask.getDefiningOp<vector::ConstantMaskOp>();
  if (!constant || constant.getMaskDimSizes().size() != 1 ||
      constant.getMaskDimSizes().front() == 0)
    return std::nullopt;
  return constant.getMaskDimSizes().front();
}

static LogicalResult shortenLoad(vector::MaskedLoadOp op,
                                 PatternRewriter &rewriter) {
  std::optional<int64_t> count = getPrefix(op.getMask());
  if (!count)
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  VectorType type = op.getVectorType();
  int64_t lanes = type.getNumElements();
  Value loaded =
      vector::LoadOp::create(b, VectorType::get(*count, type.getElementType()),
                             op.getBase(), op.getIndices());
  Value padded = shuffle(b, loaded, loaded, lanes,
                         [&](int64_t i) { return i < *count ? i : -1; });
  rewriter.replaceOp(
      op, shuffle(b, padded, op.getPassThru(), lanes,
                  [&](int64_t i) { return i < *count ? i : lanes + i; }));
  return success();
}

static LogicalResult shortenStore(vector::MaskedStoreOp op,
                                  PatternRewriter &rewriter) {
  std::optional<int64_t> count = getPrefix(op.getMask());
  if (!count)
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Value value = op.getValueToStore();
  rewriter.replaceOpWithNewOp<vector::StoreOp>(
      op, shuffle(b, value, value, *count, [](int64_t i) { return i; }),
      op.getBase(), op.getIndices());
  return success();
}

//===----------------------------------------------------------------------===//
// A dynamic number of lanes
//===----------------------------------------------------------------------===//

namespace {
/// An access as one *piece* for each bit of its count, the largest first. LLVM
/// would branch for each lane, as AVX2 has no masks for narrow elements.
template <typename OpT>
struct Pieces {
  static bool match(OpT op) {
    VectorType type = op.getVectorType();
    return type.getRank() == 1 && op.getIndices().size() == 1 &&
           llvm::isPowerOf2_64(type.getNumElements()) &&
           llvm::is_contained({8U, 16U}, type.getElementTypeBitWidth()) &&
           op.getMask().template getDefiningOp<vector::CreateMaskOp>();
  }

  Pieces(ImplicitLocOpBuilder &b, OpT op)
      : lanes(op.getVectorType().getNumElements()),
        first(b, op.getIndices().front()),
        count(b, op.getMask().getDefiningOp()->getOperand(0)) {
    count = count.apply<arith::MaxSIOp>(0).apply<arith::MinSIOp>(lanes);
  }

  Value has(int64_t size) const { return unequal(count & size, 0).get(); }
  Value getIndex(int64_t size) const {
    return (first + (count & -2 * size)).get();
  }

  int64_t lanes;
  Number first, count;
};
} // namespace

/// Each piece goes in front of the smaller ones and their padding.
static LogicalResult loadInPieces(vector::MaskedLoadOp op,
                                  PatternRewriter &rewriter) {
  SplatElementsAttr padding;
  if (!Pieces<vector::MaskedLoadOp>::match(op) ||
      !matchPattern(op.getPassThru(), m_Constant(&padding)))
    return failure();
  KernelBuilder b(op);
  b.setListener(rewriter.getListener());
  Pieces pieces(b, op);
  VectorType type = op.getVectorType();
  Values loaded = {op.getPassThru()};
  for (int64_t size = 1; size <= pieces.lanes; size *= 2)
    loaded = buildIf(b, {b, pieces.has(size)}, loaded, [&]() -> Values {
      Value piece = vector::LoadOp::create(
          b, VectorType::get(size, type.getElementType()), op.getBase(),
          pieces.getIndex(size));
      piece = shuffle(b, piece, piece, pieces.lanes,
                      [&](int64_t i) { return i < size ? i : -1; });
      auto getSource = [&](int64_t i) {
        return i < size ? i : pieces.lanes + (i < 2 * size ? i - size : i);
      };
      return {shuffle(b, piece, loaded.front(), pieces.lanes, getSource)};
    });
  rewriter.replaceOp(op, loaded);
  return success();
}

/// Each piece makes way for the smaller ones.
static LogicalResult storeInPieces(vector::MaskedStoreOp op,
                                   PatternRewriter &rewriter) {
  if (!Pieces<vector::MaskedStoreOp>::match(op))
    return failure();
  KernelBuilder b(op);
  b.setListener(rewriter.getListener());
  Pieces pieces(b, op);
  Value rest = op.getValueToStore();
  for (int64_t size = pieces.lanes; size > 0; size /= 2) {
    Value front = shuffle(b, rest, rest, size, [](int64_t i) { return i; });
    auto storeFront = [&]() -> Values {
      vector::StoreOp::create(b, front, op.getBase(), pieces.getIndex(size));
      return {
          shuffle(b, rest, rest, size, [&](int64_t i) { return size + i; })};
    };
    rest = buildIf(b, {b, pieces.has(size)}, front, storeFront).front();
  }
  rewriter.eraseOp(op);
  return success();
}

void populateMaskedAccessPatterns(RewritePatternSet &patterns) {
  patterns.add(shortenLoad);
  patterns.add(shortenStore);
  patterns.add(loadInPieces);
  patterns.add(storeInPieces);
}

} // namespace mlir::norm::codegen
