//===- Passes.td - Forming fusions -------------------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_FUSION_PASSES_TD
#define NORM_CODEGEN_FUSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def DecomposeSoftmaxPass : Pass<"norm-decompose-softmax"> {
  let summary = "Spell out `linalg.softmax` as reductions";
  let description = [{
    Applies upstream's decomposition, which has no pass of its own. The result
    then fuses like any other linalg.

    Before:

    ```mlir
    func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = linalg.softmax dimension(0) ins(%x : tensor<8xf32>)
          outs(%x : tensor<8xf32>) -> tensor<8xf32>
      return %y : tensor<8xf32>
    }
    ```

    After:

    ```mlir
    ... arith.maxnumf ... math.exp ... arith.addf ... arith.divf ...
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "math::MathDialect", "tensor::TensorDialect"];
}

def FusePass : Pass<"norm-fuse"> {
  let summary = "Gather reductions and elementwise ops into fusions";
  let description = [{
    A fusion becomes one kernel, which stores only what is used outside it. It
    starts from a `norm.moments`, a `norm.sum`, or a `linalg.generic` that
    reduces by a body whose order does not matter. It takes in the elementwise
    ops before and after, through reshapes, and further reductions: over the
    same axes, as later phases, or over the kept axes. The elementwise ops that
    remain are fused with each other.

    Before:

    ```mlir
    #all = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i)>
    func.func @f(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
      %sums = norm.sum %x axes([1]) : tensor<8x64xf32>
      %y = linalg.generic {indexing_maps = [#row, #all],
                           iterator_types = ["parallel", "parallel"]}
          ins(%sums : tensor<8xf32>) outs(%x : tensor<8x64xf32>) {
      ^bb0(%sum: f32, %value: f32):
        %share = arith.divf %value, %sum : f32
        linalg.yield %share : f32
      } -> tensor<8x64xf32>
      return %y : tensor<8x64xf32>
    }
    ```

    After:

    ```mlir
    %y = norm_kernel.fusion sizes [8, 64] reduced [1]
        ins(%x : tensor<8x64xf32>) outs(...) axes [[0, 1], [0, 1]] {
    ^bb0(%value: f32):
      %sum = norm_kernel.reduce sum(%value) : f32 -> f32
      %share = arith.divf %value, %sum : f32
      norm_kernel.yield %share : f32
    } -> tensor<8x64xf32>
    ```
  }];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect",
    "bufferization::BufferizationDialect", "kernel::KernelDialect",
    "tensor::TensorDialect"];
}

#endif // NORM_CODEGEN_FUSION_PASSES_TD
