//===- Bufferization.cpp - Bufferizing norm_kernel ops --------------------===//

#include "Dialect/Kernel/ExternalModels/Bufferization.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Bufferization/IR/DstBufferizableOpInterfaceImpl.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"

using namespace mlir;
using namespace mlir::bufferization;
using namespace mlir::norm::kernel;

/// Allocates a contiguous buffer of the shape of `buffer`.
static FailureOr<Value> allocateLike(OpBuilder &b, Location loc, Value buffer,
                                     const BufferizationOptions &options) {
  auto type = cast<MemRefType>(buffer.getType());
  SmallVector<Value> sizes;
  for (int64_t axis : llvm::seq(type.getRank()))
    if (type.isDynamicDim(axis))
      sizes.push_back(b.createOrFold<memref::DimOp>(loc, buffer, axis));
  return options.createAlloc(
      b, loc, MemRefType::get(type.getShape(), type.getElementType()), sizes);
}

namespace {
template <typename Op>
struct DestinationModel
    : DstBufferizableOpInterfaceExternalModel<DestinationModel<Op>, Op> {
  bool bufferizesToMemoryRead(Operation *op, OpOperand &operand,
                              const AnalysisState &) const {
    return isa<ExchangeOp>(op) || !cast<Op>(op).isDpsInit(&operand);
  }

  /// Strided operands go through contiguous copies.
  LogicalResult bufferize(Operation *op, RewriterBase &rewriter,
                          const BufferizationOptions &options,
                          BufferizationState &state) const {
    Location loc = op->getLoc();
    SmallVector<Value> operands = op->getOperands();
    SmallVector<Value> results;
    SmallVector<std::pair<Value, Value>> copiesOut;
    for (auto [use, operand] : llvm::zip(op->getOpOperands(), operands)) {
      if (!isa<TensorType>(operand.getType()))
        continue;
      FailureOr<Value> buffer = getBuffer(rewriter, operand, options, state);
      if (failed(buffer))
        return failure();
      operand = *buffer;
      bool isOutput = cast<Op>(op).isDpsInit(&use);
      if (isOutput)
        results.push_back(operand);
      if (cast<MemRefType>(operand.getType()).getLayout().isIdentity())
        continue;
      FailureOr<Value> copy = allocateLike(rewriter, loc, operand, options);
      if (failed(copy))
        return failure();
      if (isOutput)
        copiesOut.emplace_back(*copy, operand);
      if ((!isOutput || isa<ExchangeOp>(op)) &&
          failed(options.createMemCpy(rewriter, loc, operand, *copy)))
        return failure();
      operand = *copy;
    }

    OperationState onBuffers(loc, op->getName(), operands, /*types=*/{},
                             op->getAttrDictionary().getValue());
    for (Region &region : op->getRegions())
      onBuffers.addRegion()->takeBody(region);
    rewriter.create(onBuffers);
    for (auto [from, to] : copiesOut)
      if (failed(options.createMemCpy(rewriter, loc, from, to)))
        return failure();
    replaceOpWithBufferizedValues(rewriter, op, results);
    return success();
  }
};
} // namespace

void mlir::norm::kernel::registerBufferizableOpInterfaceExternalModels(
    DialectRegistry &registry) {
  registry.addExtension(+[](MLIRContext *context, KernelDialect *) {
    FusionOp::attachInterface<DestinationModel<FusionOp>>(*context);
    ExchangeOp::attachInterface<DestinationModel<ExchangeOp>>(*context);
  });
}
