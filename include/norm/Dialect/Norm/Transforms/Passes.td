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

#endif // NORM_DIALECT_NORM_TRANSFORMS_PASSES_TD
