//===- LowerCollectives.cpp - Collectives as exchanges of doubles ---------===//
//
// Packing and unpacking are elementwise, so they fuse into the kernels on
// either side and a message never has to visit the host.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Emit/Index.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Kernel/IR/Verdict.h"
#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/TypeUtilities.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include <limits>

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERCOLLECTIVESPASS
#include "Codegen/Passes.h.inc"

using Builder = ImplicitLocOpBuilder;

static Value buildDouble(Builder &b, double value) {
  return buildConstant(b, b.getF64Type(), value);
}

static Value widen(Builder &b, Value scalar) {
  return buildConvert(b, scalar, b.getF64Type());
}

/// Which NaN a sum keeps depends on the order of its operands, which may differ
/// between ranks, so all become the same one.
static Value narrow(Builder &b, Value value, Type type) {
  Value narrowed = buildConvert(b, value, type);
  Value isNaN =
      arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, narrowed, narrowed);
  Value nan = buildConstant(b, type, std::numeric_limits<double>::quiet_NaN());
  return arith::SelectOp::create(b, isNaN, nan, narrowed);
}

static Value unpack(Builder &b, Value section, Type type) {
  return buildElementwise(b, {section}, type, [&](Builder &b, ValueRange in) {
    return narrow(b, in[0], type);
  });
}

/// Describes the message as `before`, the shape and the type of the op's last
/// input, and `after`.
static kernel::ExchangeOp buildExchange(Builder &b, AllReduceOp op,
                                        ValueRange sections, StringRef before,
                                        StringRef after, bool gathers = false) {
  Value last = op.getInputs().back();
  SmallVector<Value> sizes;
  for (int64_t axis : LoopOperand(last).loops)
    sizes.push_back(b.createOrFold<tensor::DimOp>(last, axis));
  if (sizes.empty())
    sizes.push_back(arith::ConstantIndexOp::create(b, 1));
  std::string shape =
      llvm::join(SmallVector<StringRef>(sizes.size(), "{}"), "x");
  sizes.push_back(arith::ConstantIndexOp::create(
      b, getElementTypeOrSelf(last).getIntOrFloatBitWidth()));
  return kernel::ExchangeOp::create(
      b, sections.getTypes(), op.getCommunicator(), sections, gathers,
      (before + shape + " f{} " + after).str(), sizes);
}

//===----------------------------------------------------------------------===//
// Sums
//===----------------------------------------------------------------------===//

static SmallVector<Value> lowerSums(Builder &b, AllReduceOp op) {
  SmallVector<Value> sections;
  for (Value sum : op.getInputs())
    sections.push_back(buildElementwise(
        b, {sum}, b.getF64Type(), [](Builder &b, ValueRange in) -> Value {
          Value wide = widen(b, in[0]);
          // A mere copy would fold away, and come back as a launch of its own
          // wherever the local sum is also used.
          return arith::AddFOp::create(b, wide, buildDouble(b, 0));
        }));
  Type type = getElementTypeOrSelf(op.getInputs().front());
  std::string sums = sections.size() == 1
                         ? "a sum"
                         : std::to_string(sections.size()) + " sums";
  return llvm::map_to_vector(
      buildExchange(b, op, sections, sums + " of ", "values").getResults(),
      [&](Value section) { return unpack(b, section, type); });
}

//===----------------------------------------------------------------------===//
// Moments
//===----------------------------------------------------------------------===//

static void checkSizes(AllReduceOp op) {
  Value mean = op.getInputs()[1], m2 = op.getInputs()[2];
  if (auto moments = mean.getDefiningOp<MomentsOp>();
      moments && moments == m2.getDefiningOp())
    return;
  KernelBuilder b(op);
  for (int64_t axis : llvm::seq(cast<ShapedType>(mean.getType()).getRank())) {
    Index needed(b, b.createOrFold<tensor::DimOp>(mean, axis));
    Index size(b, b.createOrFold<tensor::DimOp>(m2, axis));
    require(b, equal(size, needed),
            "m2 has {0} elements on axis " + Twine(axis) +
                ", but the mean has {1}; give them the same shape",
            {size, needed});
  }
}

/// Packs `count^countPower * moment^power`, with powers up to 1 and 2.
static Value pack(Builder &b, Value count, int countPower, Value moment,
                  int power) {
  return buildElementwise(
      b, {moment, count}, b.getF64Type(),
      [&](Builder &b, ValueRange in) -> Value {
        Value value = widen(b, in[0]);
        // The square of an f32 is exact, so the product rounds only once.
        if (power == 2)
          value = arith::MulFOp::create(b, value, value);
        if (countPower == 1)
          value = arith::MulFOp::create(b, widen(b, in[1]), value);
        // The moments of no values may hold anything.
        Value any = buildExceeds(b, in[1], 0);
        return arith::SelectOp::create(b, any, value, buildDouble(b, 0));
      });
}

/// Sends the count and `moments` behind a verdict. The results are the
/// verdict's two doubles, and then those sections.
static ValueRange exchangeMoments(Builder &b, AllReduceOp op,
                                  ValueRange moments, bool gathers = false) {
  // The zeros come from the count so that they join its kernel, and by two
  // formulas so that they stay two tensors.
  Value count = op.getInputs().front();
  Type type = b.getF64Type();
  SmallVector<Value> sections = {
      buildElementwise(b, {count}, type,
                       [](Builder &b, ValueRange in) -> Value {
                         return arith::MulFOp::create(b, widen(b, in[0]),
                                                      buildDouble(b, 0));
                       }),
      buildElementwise(b, {count}, type,
                       [](Builder &b, ValueRange in) -> Value {
                         Value wide = widen(b, in[0]);
                         return arith::SubFOp::create(b, wide, wide);
                       }),
      buildCast(b, count, type)};
  llvm::append_range(sections, moments);
  kernel::ExchangeOp exchange =
      buildExchange(b, op, sections, "", "statistics", gathers);
  kernel::addVerdict(exchange);
  return exchange.getResults();
}

/// Where the ranks were in different layers, the moments become NaN and their
/// count -1, with which no running statistic is updated.
static SmallVector<Value> applyVerdict(Builder &b, ValueRange verdict,
                                       ValueRange moments) {
  return llvm::map_to_vector(moments, [&](Value each) {
    Type type = getElementTypeOrSelf(each);
    auto choose = [&](Builder &b, ValueRange in) -> Value {
      auto isZero = [&](Value word) -> Value {
        return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, word,
                                     buildDouble(b, 0));
      };
      Value agreed = arith::AndIOp::create(b, isZero(in[1]), isZero(in[2]));
      double refused =
          type.isInteger() ? -1 : std::numeric_limits<double>::quiet_NaN();
      return arith::SelectOp::create(b, agreed, in[0],
                                     buildConstant(b, type, refused));
    };
    return buildElementwise(b, {each, verdict[0], verdict[1]}, type, choose);
  });
}

/// An f64 has room for the digits that cancel, so plain sums merge f32 moments,
/// and the message does not grow with the ranks.
static SmallVector<Value> lowerFloatMoments(Builder &b, AllReduceOp op) {
  Value count = op.getInputs()[0], mean = op.getInputs()[1],
        m2 = op.getInputs()[2];
  Value ranks =
      kernel::RanksOp::create(b, b.getI32Type(), op.getCommunicator());
  ValueRange received =
      exchangeMoments(b, op,
                      {pack(b, count, 1, mean, 1), pack(b, count, 1, mean, 2),
                       pack(b, count, 0, m2, 1)});
  ValueRange sums = received.take_back(4);

  Type type = b.getF32Type();
  Value mergedCount = buildCast(b, sums[0], b.getI64Type());
  Value mergedMean = buildElementwise(
      b, {sums[1], sums[0]}, type, [&](Builder &b, ValueRange in) {
        Value divisor = buildDivisor(b, in[1], b.getF64Type());
        return narrow(b, arith::DivFOp::create(b, in[0], divisor), type);
      });
  Value mergedM2 = buildElementwise(
      b, {sums[0], sums[1], sums[2], sums[3]}, type,
      [&](Builder &b, ValueRange in) {
        return narrow(b, buildPooledM2(b, in.drop_back(), ranks), type);
      });
  return applyVerdict(b, received, {mergedCount, mergedMean, mergedM2});
}

static SmallVector<Value> lowerDoubleMoments(Builder &b, AllReduceOp op) {
  Value count = op.getInputs()[0];
  Type type = b.getF64Type();
  ValueRange received =
      exchangeMoments(b, op,
                      {pack(b, count, 0, op.getInputs()[1], 1),
                       pack(b, count, 0, op.getInputs()[2], 1)},
                      /*gathers=*/true);
  ValueRange merged = received.take_back(3);
  return applyVerdict(b, received,
                      {buildCast(b, merged[0], b.getI64Type()),
                       unpack(b, merged[1], type), unpack(b, merged[2], type)});
}

namespace {
struct LowerCollectivesPass
    : impl::LowerCollectivesPassBase<LowerCollectivesPass> {
  void runOnOperation() override {
    getOperation()->walk([](AllReduceOp op) {
      if (op.getScope())
        return;
      if (op.getKind() == ReductionKind::Moments)
        checkSizes(op);
      Builder b(op.getLoc(), op);
      if (op.getKind() == ReductionKind::Sum)
        op->replaceAllUsesWith(lowerSums(b, op));
      else if (getElementTypeOrSelf(op.getInputs().back()).isF32())
        op->replaceAllUsesWith(lowerFloatMoments(b, op));
      else
        op->replaceAllUsesWith(lowerDoubleMoments(b, op));
      op.erase();
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
