//===- BFloat16.cpp - Converting bf16 in integer lanes --------------------===//

#include "Codegen/Legalize/BFloat16.h"
#include "Codegen/Legalize/Lanes.h"
#include "Codegen/Legalize/Number.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Transforms/Passes.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"
#include "mlir/IR/Matchers.h"

namespace mlir::norm::codegen {

/// Whether `value` is never a signalling NaN, which may lose its whole payload
/// when it is cut short.
static bool isQuiet(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto select = dyn_cast_if_present<arith::SelectOp>(op))
    return isQuiet(select.getTrueValue()) && isQuiet(select.getFalseValue());
  return matchPattern(value, m_AnyZeroFloat()) ||
         isa_and_present<arith::AddFOp, arith::DivFOp, arith::MulFOp,
                         arith::SubFOp, math::FmaOp>(op);
}

/// The source of `value`, if that is a shuffle that takes `getSource(i)` to i.
static Value matchShuffle(Value value,
                          function_ref<int64_t(int64_t, int64_t)> getSource) {
  auto op = value.getDefiningOp<vector::ShuffleOp>();
  if (!op || op.getV1VectorType() != op.getType())
    return {};
  for (auto [lane, source] : llvm::enumerate(op.getMask()))
    if (source !=
        getSource(static_cast<int64_t>(lane), std::ssize(op.getMask())))
      return {};
  return op.getV1();
}

static bool convertsBF16(Type narrow, Type wide) {
  auto type = dyn_cast<VectorType>(narrow);
  return type && type.getRank() == 1 && type.getElementType().isBF16() &&
         getElementTypeOrSelf(wide).isF32();
}

/// Extends the even lanes, and then the odd ones. A pair of bf16 is an f32 with
/// the even one in its low half.
static Value extendAndSplit(ImplicitLocOpBuilder &b, Value narrow) {
  Value pairs = reinterpret(b, narrow, b.getI32Type());
  auto constant = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), pairs.getType(), value);
  };
  Value even = arith::ShLIOp::create(b, pairs, constant(16));
  Value odd = arith::AndIOp::create(b, pairs, constant(-0x10000));
  auto type = cast<VectorType>(narrow.getType());
  return arith::BitcastOp::create(b, type.clone(b.getF32Type()),
                                  shuffle(b, even, odd, type.getNumElements(),
                                          [](int64_t i) { return i; }));
}

static LogicalResult extendPairs(arith::ExtFOp op, PatternRewriter &rewriter) {
  Value pairs = matchShuffle(op.getIn(), [](int64_t i, int64_t lanes) {
    return lanes % 2 ? -1 : i % (lanes / 2) * 2 + i / (lanes / 2);
  });
  if (!pairs || !convertsBF16(pairs.getType(), op.getType()))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  rewriter.replaceOp(op, extendAndSplit(b, pairs));
  return success();
}

/// The bits of `wide` as integers, with every NaN quiet.
static Value getQuietBits(ImplicitLocOpBuilder &b, Value wide) {
  if (!isQuiet(wide))
    wide = arith::SelectOp::create(
        b, arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, wide, wide),
        createScalarOrSplatConstant(b, b.getLoc(), wide.getType(),
                                    APFloat::getQNaN(APFloat::IEEEsingle())),
        wide);
  return reinterpret(b, wide, b.getI32Type());
}

/// Rounds f32 to bf16, given their halves. In 16-bit lanes each instruction
/// does twice as much.
static Value roundHalves(ImplicitLocOpBuilder &b, Value high, Value low) {
  auto constant = [&](int64_t value) {
    return createScalarOrSplatConstant(b, b.getLoc(), high.getType(), value);
  };
  // Up if the low half is above 0x8000, or is that and the high half is odd.
  Value flipped = arith::XOrIOp::create(b, high, constant(-1));
  Value isEven = arith::AndIOp::create(b, flipped, constant(1));
  Value lowered = LLVM::USubSat::create(b, low, isEven);
  Value carry = arith::ShRUIOp::create(b, lowered, constant(15));
  // Saturation and the maximum keep the NaNs 0x7fff and 0xffff from wrapping.
  return arith::MaxUIOp::create(b, LLVM::SAddSat::create(b, high, carry), high);
}

static bool roundsToBF16(arith::TruncFOp op) {
  return op && convertsBF16(op.getType(), op.getIn().getType());
}

/// Between two ops on bf16, a value is rounded but need not leave its lane.
static LogicalResult roundInPlace(arith::ExtFOp op, PatternRewriter &rewriter) {
  auto source = op.getIn().getDefiningOp<arith::TruncFOp>();
  if (!roundsToBF16(source) || op.getType() != source.getIn().getType())
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  Number wide(b, source.getIn()), bits = wide.getBits();
  Number rounded = (bits + 0x7fff + (bits >> 16 & 1)) & -0x10000;
  rewriter.replaceOp(op,
                     select(isNaN(wide), NAN, wide.withBits(rounded)).get());
  return success();
}

/// The reverse of `extendPairs`.
static LogicalResult truncatePairs(vector::ShuffleOp op,
                                   PatternRewriter &rewriter) {
  Value split = matchShuffle(op, [](int64_t i, int64_t lanes) {
    return lanes % 2 ? -1 : i % 2 * (lanes / 2) + i / 2;
  });
  auto source = split ? split.getDefiningOp<arith::TruncFOp>() : nullptr;
  if (!roundsToBF16(source))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  int64_t half = op.getType().getNumElements() / 2;
  Value bits = getQuietBits(b, source.getIn());
  Value even = shuffle(b, bits, bits, half, [](int64_t i) { return i; });
  Value odd = shuffle(b, bits, bits, half, [&](int64_t i) { return half + i; });
  auto blend = [&](Value lower, Value upper) {
    return shuffle(b, reinterpret(b, lower, b.getI16Type()),
                   reinterpret(b, upper, b.getI16Type()), 2 * half,
                   [&](int64_t i) { return i % 2 * 2 * half + i; });
  };
  Value shift = createScalarOrSplatConstant(b, b.getLoc(), odd.getType(), 16);
  Value high = blend(arith::ShRUIOp::create(b, even, shift), odd);
  Value low = blend(even, arith::ShLIOp::create(b, odd, shift));
  rewriter.replaceOpWithNewOp<arith::BitcastOp>(op, op.getType(),
                                                roundHalves(b, high, low));
  return success();
}

/// x86 shuffles are cheap within 128 bits. So this takes four values at a time
/// from either half in turn, and puts them in order once, at the end.
static LogicalResult truncateInOrder(arith::TruncFOp op,
                                     PatternRewriter &rewriter) {
  if (!roundsToBF16(op))
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  int64_t lanes = cast<VectorType>(op.getType()).getNumElements();
  auto order = llvm::map_to_vector(llvm::seq(lanes), [&](int64_t i) {
    return lanes % 8 ? i : i / 4 % 2 * (lanes / 2) + i / 8 * 4 + i % 4;
  });
  Value words = reinterpret(b, getQuietBits(b, op.getIn()), b.getI16Type());
  auto getHalves = [&](int64_t half) {
    return shuffle(b, words, words, lanes,
                   [&](int64_t i) { return 2 * order[i] + half; });
  };
  Value high = getHalves(1);
  Value rounded = roundHalves(b, high, getHalves(0));
  rewriter.replaceOpWithNewOp<arith::BitcastOp>(
      op, op.getType(),
      vector::ShuffleOp::create(b, rounded, rounded,
                                invertPermutationVector(order)));
  return success();
}

void extendBF16InPairs(arith::ExtFOp op) {
  if (!convertsBF16(op.getIn().getType(), op.getType()))
    return;
  int64_t lanes = cast<VectorType>(op.getType()).getNumElements();
  // LLVM computes an op between conversions in bf16 itself.
  auto isRoundedBack = [](Operation *user) {
    return user->hasOneUse() &&
           roundsToBF16(dyn_cast<arith::TruncFOp>(*user->user_begin())) &&
           llvm::all_of(user->getOperands(), [](Value operand) {
             return operand.getDefiningOp<arith::ExtFOp>();
           });
  };
  if (lanes % 2 || llvm::all_of(op->getUsers(), isRoundedBack))
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value split = extendAndSplit(b, op.getIn());
  op.replaceAllUsesWith(shuffle(b, split, split, lanes, [&](int64_t i) {
    return i % 2 * (lanes / 2) + i / 2;
  }));
  op.erase();
}

void populateBF16PairPatterns(RewritePatternSet &patterns, bool rounds) {
  patterns.add(extendPairs);
  patterns.add(roundInPlace);
  if (!rounds)
    patterns.add(truncatePairs);
}

void populateBF16ConversionPatterns(RewritePatternSet &patterns) {
  patterns.add(truncateInOrder, /*benefit=*/2);
  arith::populateExpandBFloat16Patterns(patterns);
}

} // namespace mlir::norm::codegen
