//===- Fusible.cpp - The ops that a fusion can hold -----------------------===//

#include "Codegen/Fusion/Fusible.h"

#include "Codegen/Fusion/Combiners.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::norm::codegen {

/// Whether each axis of each operand follows one loop or has a single element,
/// and the body vectorizes.
static bool isSimple(linalg::GenericOp op) {
  if (!op.hasPureTensorSemantics())
    return false;
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = op.getMatchingIndexingMap(&operand);
    if (!getElementTypeOrSelf(operand.get()).isIntOrFloat() ||
        !compressUnusedDims(map.dropZeroResults()).isPermutation())
      return false;
    for (auto [expr, size] : llvm::zip(map.getResults(), op.getShape(&operand)))
      if (isa<AffineConstantExpr>(expr) && size != 1)
        return false;
  }
  return llvm::all_of(op.getBody()->without_terminator(), [](Operation &inner) {
    return kernel::isLanewise(&inner) ||
           isa<linalg::IndexOp, kernel::OverwriteOp>(inner);
  });
}

SmallVector<int64_t> getReducedLoops(linalg::GenericOp op, OpOperand &init) {
  return llvm::to_vector_of<int64_t>(
      getUnusedDimsBitVector(op.getMatchingIndexingMap(&init)).set_bits());
}

bool isElementwise(linalg::GenericOp op) {
  return llvm::all_of(op.getDpsInitsMutable(),
                      [&](OpOperand &init) {
                        return op.getMatchingIndexingMap(&init).isPermutation();
                      }) &&
         isSimple(op);
}

OpOperand *findFullInput(linalg::GenericOp op) {
  for (OpOperand *input : op.getDpsInputOperands())
    if (getUnusedDimsBitVector(op.getMatchingIndexingMap(input)).none() &&
        isa<TensorType>(input->get().getType()))
      return input;
  return nullptr;
}

bool isReduction(Operation *op) {
  auto generic = dyn_cast<linalg::GenericOp>(op);
  if (!generic)
    return isa<MomentsOp, SumOp>(op);
  auto loops =
      llvm::map_to_vector(generic.getDpsInitsMutable(), [&](OpOperand &init) {
        return getReducedLoops(generic, init);
      });
  return !loops.empty() && !loops.front().empty() && llvm::all_equal(loops) &&
         findFullInput(generic) && isSimple(generic) &&
         !findCombiners(generic).empty();
}

} // namespace mlir::norm::codegen
