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

    Before:

    ```mlir
    func.func @f(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
      %y:4 = norm.batch_norm %x : tensor<8x4xf32>
      return %y#0 : tensor<8x4xf32>
    }
    ```

    After:

    ```mlir
    %count, %mean, %m2 = norm.moments %x axes([0]) : tensor<8x4xf32>
    ... math.rsqrt ...
    %y = linalg.generic ... ins(%x, %mean, %inverse_std : ...)
    ```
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

    Before:

    ```mlir
    func.func @f(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
      %y:4 = norm.batch_norm %x : tensor<8x4xf32>
      return %y#0 : tensor<8x4xf32>
    }
    ```

    After:

    ```mlir
    %count, %mean, %m2 = norm.moments %x axes([0]) : tensor<8x4xf32>
    ... arith.divf ...
    %y = norm.batch_norm_inference %x mean(%mean : tensor<4xf32>) variance(...)
    ```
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

    Before:

    ```mlir
    !t = tensor<1x1xf32>
    !c = tensor<1xf32>
    func.func @f(%x: !t) -> !t {
      %weight = arith.constant dense<6.0> : !t
      %zero = arith.constant dense<0.0> : !t
      %four = arith.constant dense<4.0> : !c
      %sum = linalg.matmul ins(%x, %weight : !t, !t) outs(%zero : !t) -> !t
      %y = norm.batch_norm_inference %sum mean(%four : !c) variance(%four : !c)
          epsilon(0.0) : !t
      return %y : !t
    }
    ```

    After:

    ```mlir
    %weight = arith.constant dense<3.000000e+00> : tensor<1x1xf32>
    %shift = arith.constant dense<-2.000000e+00> ...
    %y = linalg.matmul ins(%x, %weight : ...)
    ```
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
    differ from the old ones by those ops' rounding errors. Its location fuses
    theirs.

    The pass starts as `--norm-simplify-sizes` does. It ends with a remark, which
    gives the reason, on whatever looks like a norm and was left alone.

    Before:

    ```mlir
    #all = affine_map<(n, c) -> (n, c)>
    #channel = affine_map<(n, c) -> (c)>
    !x = tensor<8x4xf32>
    !c = tensor<4xf32>
    func.func @f(%x: !x, %mean: !c, %var: !c) -> !x {
      %y = linalg.generic {indexing_maps = [#all, #channel, #channel, #all],
                           iterator_types = ["parallel", "parallel"]}
          ins(%x, %mean, %var : !x, !c, !c) outs(%x : !x) {
      ^bb0(%value: f32, %m: f32, %v: f32, %out: f32):
        %centered = arith.subf %value, %m : f32
        %std = math.sqrt %v : f32
        %result = arith.divf %centered, %std : f32
        linalg.yield %result : f32
      } -> !x
      return %y : !x
    }
    ```

    After:

    ```mlir
    %y = norm.batch_norm_inference %x mean(%mean : tensor<4xf32>)
        variance(%var : tensor<4xf32>) epsilon(0.000000e+00)
    ```
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::norm::NormDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

def SimplifySizesPass : Pass<"norm-simplify-sizes"> {
  let summary = "State what importers leave to run time about sizes";
  let description = [{
    Importers allow for sizes that are negative or 1, and pass shapes as tensors.
    That hides which axes are which, from the raiser and from fusion alike.

    - A test of a size's sign becomes a constant, and selects on it go.
    - A `tensor.reshape` whose shape is a constant or a `tensor.from_elements`
      becomes a collapse and an expansion of as few axes as possible. The other
      axes must then fit, even if the tensor is empty.
    - A `tensor.extract` that only broadcasts becomes an operand of its
      `linalg.generic`.

    Before:

    ```mlir
    func.func @f(%x: tensor<2x4x?xf32>) -> tensor<8x?xf32> {
      %c2 = arith.constant 2 : index
      %c8 = arith.constant 8 : index
      %width = tensor.dim %x, %c2 : tensor<2x4x?xf32>
      %shape = tensor.from_elements %c8, %width : tensor<2xindex>
      %y = tensor.reshape %x(%shape)
          : (tensor<2x4x?xf32>, tensor<2xindex>) -> tensor<8x?xf32>
      return %y : tensor<8x?xf32>
    }
    ```

    After:

    ```mlir
    %y = tensor.collapse_shape %x [[0, 1], [2]]
        : tensor<2x4x?xf32> into tensor<8x?xf32>
    ```
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // NORM_DIALECT_NORM_TRANSFORMS_PASSES_TD
