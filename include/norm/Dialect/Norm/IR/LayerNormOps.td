//===- LayerNormOps.td - Layer and RMS norm ----------------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_LAYERNORMOPS_TD
#define NORM_DIALECT_NORM_IR_LAYERNORMOPS_TD

include "norm/Dialect/Norm/IR/NormOpBase.td"

def Norm_NormalizedAxes : Norm_Axes<"NormalizedAxes",
    (ins OptionalAttr<Norm_Int64Attr>:$first_axis,
         OptionalAttr<DenseI64ArrayAttr>:$axes), "",
    ["`first_axis` `(` $first_axis `)`", "`axes` `(` custom<Axes>($axes) `)`"]>;
def Norm_GivenMeanSquare : Norm_Clauses<(ins Norm_Tensor:$mean_square),
                                        Norm_TypedClause<"mean_square">.syntax>;

// Version 1 of the dialect stored no `axes`.
let useCustomPropertiesEncoding = 1 in {

def Norm_LayerNormOp : Norm_ForwardOp<"layer_norm", Norm_NormalizedAxes> {
  let summary = "Normalizes over some axes, by default the last";
  let description = [{
    The `axes`, or those from `first_axis` on, are normalized together. The
    default is the last alone. `mean` and `variance` have the shape of the other
    axes. The formula is that of `norm.batch_norm`.

    With `over`, each rank holds a piece of the normalized axes, with its piece
    of `scale` and `bias`. The rest is as in `norm.group_norm`.

    Constraints:

    1. There is at most one of `axes` and `first_axis`.
    2. `first_axis` is an axis of `input`. `axes` are one or more, in increasing
       order.
    3. `scale` and `bias` have the shape of the normalized axes.
    4. `epsilon` is finite and not negative.
    5. With `over`, the statistics have the same shape on every rank.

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
    : Norm_GradientOp<"layer_norm_grad", Norm_NormalizedAxes> {
  let summary = "The gradients of `norm.layer_norm`";
  let description = [{
    The formula is that of `norm.batch_norm_grad`. Its averages run over the
    normalized axes, and its sums over the others. With `over`, the averages run
    over all ranks.

    Constraints:

    1. Those of `norm.layer_norm`.
    2. `output_grad` has the type and the sizes of `input`.
    3. `mean` and `variance` have the shape of the axes that are not normalized.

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

def Norm_RMSNormOp : Norm_StandardOp<"rms_norm", Norm_NormalizedAxes,
    [Norm_Input, Norm_Affine, Norm_OptionalRanks], ["y", "mean_square"],
    ["Data", "Statistic"], [Norm_PureAlone]> {
  let summary = "Divides by the root mean square over some axes";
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

    func.func @channels(%x: tensor<?x96x?x?xf16>, %g: tensor<96xf16>)
        -> tensor<?x96x?x?xf16> {
      %y, %mean_square = norm.rms_norm %x axes([1]) scale(%g : tensor<96xf16>)
          : tensor<?x96x?x?xf16>
      return %y : tensor<?x96x?x?xf16>
    }
    ```
  }];
  let results = (outs Norm_Tensor:$output, Norm_Statistic:$mean_square);
}

def Norm_RMSNormGradOp : Norm_GradientOp<"rms_norm_grad", Norm_NormalizedAxes,
    [Norm_GivenMeanSquare, Norm_Affine, Norm_OptionalRanks]> {
  let summary = "The gradients of `norm.rms_norm`";
  let description = [{
    `norm.layer_norm_grad` with a mean of 0 that does not depend on the input:

    ```text
    input_grad = r * (g - k * n * average(g * n))
    ```

    Constraints:

    1. Those of `norm.rms_norm`.
    2. `output_grad` has the type and the sizes of `input`.
    3. `mean_square` has the shape of the axes that are not normalized.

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

} // useCustomPropertiesEncoding

#endif // NORM_DIALECT_NORM_IR_LAYERNORMOPS_TD
