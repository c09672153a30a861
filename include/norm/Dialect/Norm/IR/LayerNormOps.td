//===- LayerNormOps.td - Layer and RMS norm ----------------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_LAYERNORMOPS_TD
#define NORM_DIALECT_NORM_IR_LAYERNORMOPS_TD

include "norm/Dialect/Norm/IR/NormOpBase.td"

def Norm_TrailingAxes : Norm_Axes<"TrailingAxes",
    (ins OptionalAttr<Norm_Int64Attr>:$first_axis), "",
    "`first_axis` `(` $first_axis `)`">;
def Norm_GivenMeanSquare : Norm_Clauses<(ins Norm_Tensor:$mean_square),
                                        Norm_TypedClause<"mean_square">.syntax>;

def Norm_LayerNormOp : Norm_ForwardOp<"layer_norm", Norm_TrailingAxes> {
  let summary = "Normalizes over the trailing axes";
  let description = [{
    The axes from `first_axis` on (default: only the last) are normalized
    together. `mean` and `variance` have the shape of the axes before them. The
    formula is that of `norm.batch_norm`.

    Constraints:

    1. `first_axis` is an axis of `input`.
    2. `scale` and `bias` have the shape of the normalized axes.
    3. `epsilon` is finite and not negative.

    Example:

    ```mlir
    func.func @tokens(%x: tensor<?x128x768xbf16>, %g: tensor<768xf32>)
        -> (tensor<?x128x768xbf16>, tensor<?x128xf32>) {
      %y, %mean, %var = norm.layer_norm %x scale(%g : tensor<768xf32>)
          : tensor<?x128x768xbf16>
      return %y, %mean : tensor<?x128x768xbf16>, tensor<?x128xf32>
    }
    ```
  }];
}

def Norm_LayerNormGradOp
    : Norm_GradientOp<"layer_norm_grad", Norm_TrailingAxes> {
  let summary = "The gradients of `norm.layer_norm`";
  let description = [{
    The formula is that of `norm.batch_norm_grad`. Its averages run over the
    normalized axes, and its sums over the others.

    Constraints:

    1. Those of `norm.layer_norm`.
    2. `output_grad` has the type and the sizes of `input`.
    3. `mean` and `variance` have the shape of the axes before `first_axis`.

    Example:

    ```mlir
    func.func @backward(%dy: tensor<8x4x96xf32>, %x: tensor<8x4x96xf32>,
                        %m: tensor<8xf32>, %v: tensor<8xf32>) -> tensor<4x96xf32> {
      %dx, %dscale, %dbias = norm.layer_norm_grad %dy, %x
          mean(%m : tensor<8xf32>) variance(%v : tensor<8xf32>) first_axis(1)
          : tensor<8x4x96xf32>
      return %dscale : tensor<4x96xf32>
    }
    ```
  }];
}

def Norm_RMSNormOp : Norm_StandardOp<"rms_norm", Norm_TrailingAxes,
    [Norm_Input, Norm_Affine], ["y", "mean_square"], ["Data", "Statistic"],
    [Pure]> {
  let summary = "Divides by the root mean square over the trailing axes";
  let description = [{
    `norm.layer_norm` with a mean of 0, so that `mean_square` takes the place of
    the variance in `r`.

    ```text
    mean_square = sum(input^2) / count
    output      = input * r * scale + bias
    ```

    Constraints:

    1. Those of `norm.layer_norm`.

    Example:

    ```mlir
    func.func @tokens(%x: tensor<?x4096xbf16>, %g: tensor<4096xbf16>)
        -> tensor<?x4096xbf16> {
      %y, %mean_square = norm.rms_norm %x scale(%g : tensor<4096xbf16>)
          epsilon(1.0e-6) : tensor<?x4096xbf16>
      return %y : tensor<?x4096xbf16>
    }
    ```
  }];
  let results = (outs Norm_Tensor:$output, Norm_Statistic:$mean_square);
}

def Norm_RMSNormGradOp : Norm_GradientOp<"rms_norm_grad", Norm_TrailingAxes,
                                         [Norm_GivenMeanSquare, Norm_Affine]> {
  let summary = "The gradients of `norm.rms_norm`";
  let description = [{
    `norm.layer_norm_grad` with a mean of 0 that does not depend on the input:

    ```text
    input_grad = r * (g - k * n * average(g * n))
    ```

    Constraints:

    1. Those of `norm.rms_norm`.
    2. `output_grad` has the type and the sizes of `input`.
    3. `mean_square` has the shape of the axes before `first_axis`.

    Example:

    ```mlir
    func.func @backward(%dy: tensor<?x4096xbf16>, %x: tensor<?x4096xbf16>,
                        %s: tensor<?xf32>) -> tensor<?x4096xbf16> {
      %dx, %dscale, %dbias = norm.rms_norm_grad %dy, %x
          mean_square(%s : tensor<?xf32>) : tensor<?x4096xbf16>
      return %dx : tensor<?x4096xbf16>
    }
    ```
  }];
}

#endif // NORM_DIALECT_NORM_IR_LAYERNORMOPS_TD
