//===- NormToLinalg.td - The conversion to linalg ----------*- tablegen -*-===//

#ifndef NORM_CONVERSION_NORMTOLINALG_NORMTOLINALG_TD
#define NORM_CONVERSION_NORMTOLINALG_NORMTOLINALG_TD

include "mlir/Pass/PassBase.td"

def ConvertNormToLinalgPass : Pass<"convert-norm-to-linalg"> {
  let summary = "Lower normalizations to upstream dialects";
  let description = [{
    Decomposes the norm ops, then lowers `norm.moments` and `norm.sum` to linalg
    reductions. Only `norm.all_reduce`, `norm.world` and the communicator type remain.

    The result is accurate in whatever order its reductions run, naive loops
    included. Sums of narrower data accumulate in f64. Where the accumulator is
    no wider than the statistics, long sums are added pairwise, which takes a
    temporary as large as the input.

    Before:

    ```mlir
    func.func @f(%x: tensor<8x4xf32>) -> tensor<4xf32> {
      %sum = norm.sum %x axes([0]) : tensor<8x4xf32>
      return %sum : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    %wide = linalg.generic {... iterator_types = ["reduction", "parallel"]}
        ins(%x : tensor<8x4xf32>) outs(%zero : tensor<4xf64>) ...
    ... arith.truncf ... : f64 to f32
    ```
  }];
  let options = [
    Option<"accumulateInF64", "accumulate-in-f64", "bool", "true",
           "Sum narrower data in f64; turn off for devices without f64">,
    Option<"checkSizes", "check-sizes", "bool", "true",
           "Check with cf.assert that dynamic sizes agree">,
    Option<"singleRank", "single-rank", "bool", "false",
           "Take every communicator for one rank, and drop its collectives">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::cf::ControlFlowDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // NORM_CONVERSION_NORMTOLINALG_NORMTOLINALG_TD
