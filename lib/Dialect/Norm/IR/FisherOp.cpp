//===- FisherOp.cpp - K-FAC's block for a batch norm ----------------------===//

#include "Normalizations.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "llvm/Support/CheckedArithmetic.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::detail;

/// How many of the scale and the bias are wanted. Null stands for the default.
static int64_t countHalves(ParametersAttr wrt) {
  return wrt ? llvm::popcount(static_cast<uint32_t>(wrt.getValue())) : 2;
}

/// The length of a row of G, or nothing if it does not fit in 64 bits.
static std::optional<int64_t> getRowLength(ShapedType features,
                                           ParametersAttr wrt) {
  if (!features.hasStaticShape())
    return ShapedType::kDynamic;
  std::optional<int64_t> length = countHalves(wrt);
  for (int64_t size : features.getShape())
    length = length ? llvm::checkedMul(*length, size) : length;
  return length;
}

LogicalResult
BatchNormFisherOp::inferReturnTypes(MLIRContext *, std::optional<Location>,
                                    Adaptor adaptor,
                                    SmallVectorImpl<Type> &types) {
  RankedTensorType features =
      inferStatistics(adaptor.getInput(), FeatureAxes(adaptor).axes);
  int64_t length = getRowLength(features, adaptor.getWrtAttr()).value_or(0);
  types.assign({features.clone(
      SmallVector<int64_t>(adaptor.getDiagonal() ? 1 : 2, length))});
  return success();
}

LogicalResult
BatchNormFisherOp::reifyResultShapes(OpBuilder &b,
                                     ReifiedRankedShapedTypeDims &shapes) {
  Value length =
      arith::ConstantIndexOp::create(b, getLoc(), countHalves(getWrtAttr()));
  for (OpFoldResult size : reifyAxes(b, getLoc(), getInput(), getFeatureAxes()))
    length = b.createOrFold<arith::MulIOp>(
        getLoc(), length, getValueOrCreateConstantIndexOp(b, getLoc(), size));
  shapes.emplace_back(getType().getRank(), getType().hasStaticShape()
                                               ? getAsOpFoldResult(length)
                                               : length);
  return success();
}

LogicalResult BatchNormFisherOp::verify() {
  if (getRank(getInput()) == 0)
    return emitOpError("the input has rank 0, but needs an axis of samples; "
                       "use rank 1 or more");
  if (failed(FeatureAxes(*this).verify(*this)))
    return failure();
  if (llvm::is_contained(getFeatureAxes(), 0))
    return emitOpError(
        "feature_axes has axis 0, which numbers the samples; use later axes");
  if (!getRowLength(inferStatistics(getInput(), getFeatureAxes()),
                    getWrtAttr()))
    return emitOpError(
        "has more parameters than 64 bits can count; use fewer features");
  return verifyNormalization(*this);
}
