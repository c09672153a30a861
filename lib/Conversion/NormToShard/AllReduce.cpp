//===- AllReduce.cpp - norm.all_reduce as sums on a grid ------------------===//

#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Dialect/Shard/Transforms/Transforms.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/PatternMatch.h"
#include "norm/Conversion/NormToShard/NormToShard.h"
#include "norm/Dialect/Norm/IR/Norm.h"

using namespace mlir;
using namespace mlir::norm;

namespace {
/// The devices that take part.
struct Devices {
  shard::GridOp grid;
  SmallVector<shard::GridAxis> axes;
};
} // namespace

/// Adds tensors of one type over the devices, as the rows of one message.
static SmallVector<Value> buildSums(ImplicitLocOpBuilder &b, Devices devices,
                                    ValueRange terms) {
  auto type = cast<RankedTensorType>(terms.front().getType());
  SmallVector<OpFoldResult> sizes = {b.getIndexAttr(std::ssize(terms))};
  sizes.append(tensor::getMixedSizes(b, b.getLoc(), terms.front()));
  Value message = tensor::EmptyOp::create(b, sizes, type.getElementType());

  SmallVector<OpFoldResult> offsets(sizes.size(), b.getIndexAttr(0));
  SmallVector<OpFoldResult> strides(sizes.size(), b.getIndexAttr(1));
  sizes.front() = b.getIndexAttr(1);
  for (int64_t row : llvm::seq(std::ssize(terms))) {
    offsets.front() = b.getIndexAttr(row);
    message = tensor::InsertSliceOp::create(b, terms[row], message, offsets,
                                            sizes, strides);
  }
  message = shard::AllReduceOp::create(b, message, devices.grid.getSymName(),
                                       devices.axes, shard::ReductionKind::Sum);
  return llvm::map_to_vector(llvm::seq(std::ssize(terms)),
                             [&](int64_t row) -> Value {
                               offsets.front() = b.getIndexAttr(row);
                               return tensor::ExtractSliceOp::create(
                                   b, type, message, offsets, sizes, strides);
                             });
}

/// Evaluates `formula` for each element, on operands that are widened to f64.
static Value buildWide(ImplicitLocOpBuilder &b, ArrayRef<LoopOperand> inputs,
                       Type type, ScalarBody formula) {
  return buildElementwise(
      b, inputs, type, [&](ImplicitLocOpBuilder &b, ValueRange in) {
        SmallVector<Value> wide =
            llvm::map_to_vector(in.drop_back(), [&](Value value) {
              return value ? buildConvert(b, value, b.getF64Type()) : value;
            });
        return buildConvert(b, formula(b, wide), type);
      });
}

/// The sums of n * d^k for k up to `order`, where d = mean - center, and of m2.
static SmallVector<Value> buildPowerSums(ImplicitLocOpBuilder &b,
                                         const Devices &devices, Value count,
                                         Value mean, Value center, int order,
                                         Value m2 = {}) {
  SmallVector<Value> terms;
  for (int power : llvm::seq(order + 1))
    terms.push_back(buildWide(
        b, {mean, count, center}, b.getF64Type(),
        [&](ImplicitLocOpBuilder &b, ValueRange in) {
          Value term = in[1];
          Value d = in[2] ? arith::SubFOp::create(b, in[0], in[2]) : in[0];
          for (int k = 0; k < power; ++k)
            term = arith::MulFOp::create(b, term, d);
          return term;
        }));
  if (m2)
    terms.push_back(buildCast(b, m2, b.getF64Type()));
  return buildSums(b, devices, terms);
}

static Value buildMean(ImplicitLocOpBuilder &b, ValueRange sums, Value center,
                       Type type) {
  return buildWide(b, {sums[0], sums[1], center}, type,
                   [](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                     Value mean = arith::DivFOp::create(
                         b, in[1], buildDivisor(b, in[0], b.getF64Type()));
                     return in[2] ? arith::AddFOp::create(b, in[2], mean)
                                  : mean;
                   });
}

static Value buildM2(ImplicitLocOpBuilder &b, const Devices &devices,
                     ValueRange sums, Type type) {
  Value ranks = arith::IndexCastOp::create(
      b, b.getI64Type(),
      shard::createCollectiveProcessGroupSize(devices.grid, devices.axes, b));
  return buildWide(b, {sums[0], sums[1], sums[2], sums[3], ranks}, type,
                   [](ImplicitLocOpBuilder &b, ValueRange in) {
                     return buildPooledM2(b, in.drop_back(), in.back());
                   });
}

static SmallVector<Value> buildMoments(ImplicitLocOpBuilder &b,
                                       const Devices &devices, Value count,
                                       Value mean, Value m2) {
  // In f64, the squares of f32 means have digits to spare. Those of f64 means
  // do not, so a first message finds a center.
  Type type = getElementTypeOrSelf(mean);
  Value center;
  if (type.isF64())
    center =
        buildMean(b, buildPowerSums(b, devices, count, mean, {}, 1), {}, type);
  SmallVector<Value> sums =
      buildPowerSums(b, devices, count, mean, center, 2, m2);

  // Every statistic has the total count. With none, the device's own remains.
  Value total =
      buildGeneric(b, {sums[0]}, LoopOperand(count),
                   [](ImplicitLocOpBuilder &b, ValueRange in) -> Value {
                     return arith::MaxSIOp::create(
                         b, in[1], buildConvert(b, in[0], b.getI64Type()));
                   });
  return {total, buildMean(b, sums, center, type),
          buildM2(b, devices, sums, type)};
}

static LogicalResult lowerAllReduce(AllReduceOp op, PatternRewriter &rewriter) {
  Value communicator = op.getCommunicator();
  auto subgrid =
      communicator ? communicator.getDefiningOp<SubgridOp>() : nullptr;
  if (!subgrid || op.getScope())
    return rewriter.notifyMatchFailure(op, "is not over a subgrid");
  Devices devices = {SymbolTable::lookupNearestSymbolFrom<shard::GridOp>(
                         op, subgrid.getGridAttr()),
                     llvm::to_vector_of<shard::GridAxis>(subgrid.getAxes())};
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  ValueRange in = op.getInputs();
  rewriter.replaceOp(op, op.getKind() == ReductionKind::Sum
                             ? buildSums(b, devices, in)
                             : buildMoments(b, devices, in[0], in[1], in[2]));
  return success();
}

void norm::populateNormToShardPatterns(RewritePatternSet &patterns) {
  patterns.add(lowerAllReduce);
}
