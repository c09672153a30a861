//===- LegalizeCPUVectors.cpp - What LLVM lowers badly for a CPU ----------===//

#include "Codegen/Emit/Access.h"
#include "Codegen/Legalize/BFloat16.h"
#include "Codegen/Legalize/Lanes.h"
#include "Codegen/Legalize/MaskedAccesses.h"

#include "Codegen/Passes.h"
#include "Codegen/Target.h"
#include "Support/CPUFeatures.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LEGALIZECPUVECTORSPASS
#include "Codegen/Passes.h.inc"

/// Against a constant such as ReLU's, one comparison handles both NaN and the
/// sign of zero. In general x86 takes five instructions.
static LogicalResult simplifyMaximum(arith::MaximumFOp op,
                                     PatternRewriter &rewriter) {
  APFloat bound(0.0);
  if (!matchPattern(op.getRhs(), m_ConstantFloat(&bound)) || bound.isNaN() ||
      bound.isNegZero())
    return failure();
  Value isBelow =
      arith::CmpFOp::create(rewriter, op.getLoc(), arith::CmpFPredicate::OLE,
                            op.getLhs(), op.getRhs());
  rewriter.replaceOpWithNewOp<arith::SelectOp>(op, isBelow, op.getRhs(),
                                               op.getLhs());
  return success();
}

/// LLVM moves a vector of bf16 lane by lane, unless the CPU computes in it.
template <typename OpT>
static LogicalResult accessAsIntegers(OpT op, PatternRewriter &rewriter) {
  if (!op.getVectorType().getElementType().isBF16())
    return failure();
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  auto toIntegers = [&](Type type) -> Type {
    return cast<ShapedType>(type).clone(b.getI16Type());
  };
  auto operands = llvm::map_to_vector(op->getOperands(), [&](Value value) {
    return getElementTypeOrSelf(value).isBF16()
               ? b.createOrFold<arith::BitcastOp>(toIntegers(value.getType()),
                                                  value)
               : value;
  });
  Operation *access = clone(
      b, op, llvm::map_to_vector(op->getResultTypes(), toIntegers), operands);
  rewriter.replaceOp(
      op, llvm::map_to_vector(access->getResults(), [&](Value bits) -> Value {
        return arith::BitcastOp::create(b, op.getVectorType(), bits);
      }));
  return success();
}

/// Streams 16 bytes at a time, which is all the alignment that NumPy's arrays
/// have, and no slower where memory sets the pace.
static void splitStreamingStore(vector::StoreOp op) {
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Value value = op.getValueToStore();
  Type element = op.getVectorType().getElementType();
  int64_t lanes = kAlignment * 8 / element.getIntOrFloatBitWidth();
  for (int64_t first = 0; first < op.getVectorType().getNumElements();
       first += lanes) {
    Value piece =
        shuffle(b, value, value, lanes, [&](int64_t i) { return first + i; });
    // LLVM would find the 16-bit floats again, and then forget to stream.
    piece = reinterpret(b, piece, b.getF32Type());
    piece =
        LLVM::CallIntrinsicOp::create(
            b, piece.getType(), b.getStringAttr("llvm.arithmetic.fence"), piece)
            .getResult(0);
    Value index = arith::AddIOp::create(
        b, op.getIndices().front(), arith::ConstantIndexOp::create(b, first));
    vector::StoreOp::create(b, reinterpret(b, piece, element), op.getBase(),
                            index, /*nontemporal=*/true,
                            llvm::Align(kAlignment));
  }
  op.erase();
}

namespace {
struct LegalizeCPUVectorsPass
    : impl::LegalizeCPUVectorsPassBase<LegalizeCPUVectorsPass> {
  void runOnOperation() override {
    // The host code of a GPU's program must run on any CPU.
    auto module = getOperation()->getParentOfType<ModuleOp>();
    CPUFeatures cpu(isa_and_present<kernel::GPUTargetAttr>(getTarget(module))
                        ? "-avx512bf16"
                        : getCPU(module).getFeatures());
    bool hasBF16 = cpu.has("avx512bf16");
    // From the top, each of these sees its operands in their final form.
    RewritePatternSet first(&getContext());
    populateBF16PairPatterns(first, hasBF16);
    first.add(simplifyMaximum);
    if (failed(applyPatternsGreedily(
            getOperation(), std::move(first),
            GreedyRewriteConfig().setUseTopDownTraversal())))
      return signalPassFailure();

    RewritePatternSet patterns(&getContext());
    if (!hasBF16)
      populateBF16ConversionPatterns(patterns);
    // Elsewhere a masked access is slow, or goes lane by lane.
    if (!cpu.has("avx512bw"))
      populateMaskedAccessPatterns(patterns);
    patterns.add(accessAsIntegers<vector::LoadOp>, /*benefit=*/2);
    patterns.add(accessAsIntegers<vector::StoreOp>, /*benefit=*/2);
    patterns.add(accessAsIntegers<vector::MaskedLoadOp>, /*benefit=*/2);
    patterns.add(accessAsIntegers<vector::MaskedStoreOp>, /*benefit=*/2);
    if (failed(applyPatternsGreedily(getOperation(), std::move(patterns))))
      return signalPassFailure();
    getOperation()->walk([](vector::StoreOp op) {
      if (op.getNontemporal())
        splitStreamingStore(op);
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
