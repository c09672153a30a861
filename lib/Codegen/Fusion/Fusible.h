//===- Fusible.h - The ops that a fusion can hold ---------------*- C++ -*-===//

#ifndef NORM_CODEGEN_FUSION_FUSIBLE_H
#define NORM_CODEGEN_FUSION_FUSIBLE_H

#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::norm::codegen {

/// Whether `op` maps elements to elements, with a body that vectorizes.
bool isElementwise(linalg::GenericOp op);
/// Whether `op` is one of norm's reductions, or a linalg op that reduces some
/// axes of an input, with a body that vectorizes and whose combiners are known.
bool isReduction(Operation *op);

/// The loops that an init does not run over.
SmallVector<int64_t> getReducedLoops(linalg::GenericOp op, OpOperand &init);
/// An input that runs over every loop. A contraction has none.
OpOperand *findFullInput(linalg::GenericOp op);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_FUSION_FUSIBLE_H
