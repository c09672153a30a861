//===- Passes.td - Passes on the norm dialect --------------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_TRANSFORMS_PASSES_TD
#define NORM_DIALECT_NORM_TRANSFORMS_PASSES_TD

include "mlir/Pass/PassBase.td"

def DecomposePass : Pass<"norm-decompose"> {
  let summary = "Rewrite normalizations as moments, collectives and linalg";
  let description = [{
    Replaces the ops that frameworks use by `norm.moments`, `norm.sum`,
    `norm.all_reduce` and `linalg.generic`. Every generic is elementwise, with
    broadcasts only. Group norm views the channels as groups through
    `tensor.expand_shape`.

    The result assumes that dynamic sizes agree. To check them, use
    `SizeRequirementsOpInterface` first.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def SplitTrainingPass : Pass<"norm-split-training"> {
  let summary = "Rewrite batch norm in training as moments and inference";
  let description = [{
    Replaces `norm.batch_norm` and `norm.sync_batch_norm` by `norm.moments`, a
    collective if there is one, and `norm.batch_norm_inference`, for back ends
    that have only the last.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def FoldIntoWeightsPass : Pass<"norm-fold-into-weights"> {
  let summary = "Fold inference batch norm into a convolution or a matmul";
  let description = [{
    Scales the weights of the linalg sum of products before a
    `norm.batch_norm_inference`, and starts the sum from the shift that is left.

    That loses digits if the mean is far from the sum's own bias, and narrow
    weights may leave their type's range. So by default only constants are
    folded, after a check of their values.
  }];
  let options = [
    Option<"allowUnchecked", "allow-unchecked", "bool", "false",
           "Also fold weights and statistics that are not constants">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def RaisePass : Pass<"norm-raise"> {
  let summary = "Recognize normalizations in linalg";
  let description = [{
    Replaces linalg ops that compute batch, group, layer or RMS norm by the norm
    op. They are recognized by their formula, in any association and through any
    reshapes. The new op meets the dialect's accuracy bounds, so its results may
    differ from the old ones by those ops' rounding errors.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::norm::NormDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // NORM_DIALECT_NORM_TRANSFORMS_PASSES_TD
