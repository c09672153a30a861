//===- Models.h - What the external models share ----------------*- C++ -*-===//

#ifndef NORM_LIB_DIALECT_NORM_EXTERNALMODELS_MODELS_H
#define NORM_LIB_DIALECT_NORM_EXTERNALMODELS_MODELS_H

#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::models {

template <template <typename> class Model, typename... Ops>
void attach(MLIRContext *context) {
  (Ops::template attachInterface<Model<Ops>>(*context), ...);
}

/// Attaches `Model` to the ops on tensors that need no other rank.
template <template <typename> class Model>
void attachToLocalOps(MLIRContext *context) {
  attach<Model, BatchNormOp, BatchNormGradOp, BatchNormInferenceOp,
         BatchNormInferenceGradOp, BatchNormFisherOp, GroupNormOp,
         GroupNormGradOp, LayerNormOp, LayerNormGradOp, RMSNormOp,
         RMSNormGradOp, UpdateRunningOp, MomentsOp, SumOp>(context);
}

/// Builds the results of `op` from the ops of the next level down.
SmallVector<Value> buildDecomposition(OpBuilder &b, Operation *op);
/// Loads the dialects of those ops.
void loadDecompositionDialects(MLIRContext *context);

void attachPartialReductionModels(MLIRContext *context);

} // namespace mlir::norm::models

#endif // NORM_LIB_DIALECT_NORM_EXTERNALMODELS_MODELS_H
