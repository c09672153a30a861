//===- SplitOffsets.cpp - Addresses as a register and a constant ----------===//

#include "Codegen/Emit/Index.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "llvm/ADT/TypeSwitch.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_SPLITOFFSETSPASS
#include "Codegen/Passes.h.inc"

namespace {
struct Offset {
  Index variable, constant;
};

struct SplitOffsetsPass : impl::SplitOffsetsPassBase<SplitOffsetsPass> {
  void runOnOperation() override;
};
} // namespace

/// Takes the constants out of sums and of their constant multiples. The `depth`
/// bounds the time on sums that share their terms.
static Offset split(KernelBuilder &b, Value value, int depth = 12) {
  Index whole(b, value);
  if (whole.getConstant())
    return {0, whole};
  Operation *op = value.getDefiningOp();
  if (depth == 0 ||
      !isa_and_present<arith::AddIOp, arith::SubIOp, arith::MulIOp>(op))
    return {whole, 0};
  Index factor(b, op->getOperand(1));
  if (isa<arith::MulIOp>(op) && !factor.getConstant())
    return {whole, 0};
  Offset left = split(b, op->getOperand(0), depth - 1);
  if (isa<arith::MulIOp>(op))
    return {left.variable * factor, left.constant * factor};
  Offset right = split(b, op->getOperand(1), depth - 1);
  if (isa<arith::SubIOp>(op))
    return {left.variable - right.variable, left.constant - right.constant};
  return {left.variable + right.variable, left.constant + right.constant};
}

template <typename AccessOp>
static void splitAccess(AccessOp op) {
  if (op.getIndices().size() != 1)
    return;
  KernelBuilder b(op);
  auto [variable, constant] = split(b, op.getIndices().front());
  if (variable.is(0))
    return;
  // Only the view's start matters. It is lowered before anything checks sizes.
  OpFoldResult start = variable.get(b), one = b.getIndexAttr(1);
  op.getBaseMutable().assign(
      memref::SubViewOp::create(b, op.getBase(), start, one, one));
  op.getIndicesMutable().assign(constant.get(b));
}

static void splitPointer(LLVM::GEPOp op) {
  auto cast =
      op.getIndices().size() == 1 && op.getDynamicIndices().size() == 1
          ? op.getDynamicIndices()[0].getDefiningOp<arith::IndexCastOp>()
          : nullptr;
  if (!cast)
    return;
  KernelBuilder b(op);
  auto [variable, constant] = split(b, cast.getIn());
  Value pointer = op.getBase();
  for (const Index &part : {variable, constant})
    pointer = LLVM::GEPOp::create(
        b, op.getType(), op.getElemType(), pointer,
        b.createOrFold<arith::IndexCastOp>(cast.getType(), part.get(b)));
  op.replaceAllUsesWith(pointer);
  op.erase();
}

void SplitOffsetsPass::runOnOperation() {
  getOperation().walk([](Operation *op) {
    TypeSwitch<Operation *>(op)
        .Case<vector::LoadOp, vector::MaskedLoadOp, vector::StoreOp,
              vector::MaskedStoreOp>([](auto access) { splitAccess(access); })
        .Case(splitPointer);
  });
}

} // namespace mlir::norm::codegen
