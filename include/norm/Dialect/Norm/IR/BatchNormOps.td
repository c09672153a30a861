//===- BatchNormOps.td - Batch norm and its gradients ------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_BATCHNORMOPS_TD
#define NORM_DIALECT_NORM_IR_BATCHNORMOPS_TD

include "norm/Dialect/Norm/IR/NormOpBase.td"

def Norm_FeatureAxes : Norm_Axes<"FeatureAxes",
    (ins DefaultValuedAttr<DenseI64ArrayAttr, "{1}">:$feature_axes), "",
    ["`feature_axes` `(` $feature_axes `)`"]>;
def Norm_Masked : Norm_Clauses<(ins Optional<Norm_Mask>:$mask), "",
                               [Norm_TypedClause<"mask">.syntax]>;
def Norm_Ranks : Norm_Clauses<(ins Norm_CommunicatorType:$communicator),
                              "`over` $communicator">;
def Norm_GivenCount : Norm_Clauses<(ins Norm_Count:$count),
    "`count` `(` $count `` custom<CountType>(type($count)) `)`">;

// Batch normalization by the batch's own statistics.
class Norm_TrainingOp<string mnemonic, list<Norm_Clauses> ranks, Trait effects>
    : Norm_StandardOp<mnemonic, Norm_FeatureAxes,
        [Norm_Input] # ranks # [Norm_Affine, Norm_Masked],
        ["y", "mean", "var", "count"],
        ["Data", "Statistic", "Statistic", "Count"], [effects]> {
  let results = (outs
    Norm_Tensor:$output,
    Norm_Statistic:$mean,
    Norm_Statistic:$variance,
    Norm_Count:$count
  );
}

def Norm_BatchNormOp : Norm_TrainingOp<"batch_norm", [], Pure> {
  let summary = "Normalizes a batch by its own mean and variance";
  let description = [{
    There is one statistic for each index of the `feature_axes` (default `[1]`),
    taken over all other axes. `[1, 2, 3]` normalizes each activation of an
    image by itself, and `[]` takes one statistic of the whole tensor.

    ```text
    count    = the number of values behind each statistic
    mean     = sum(input) / count
    variance = sum((input - mean)^2) / count
    output   = (input - mean) * r * scale + bias
    ```

    `r` follows from `variance`, `epsilon` (default `1.0e-5`) and `epsilon_mode`
    (default `add`). `scale` defaults to 1 and `bias` to 0.

    Only places where the `mask` is true count. The others may hold anything,
    NaN included, and their output is 0.

    Constraints:

    1. `feature_axes` are axes of `input`, in increasing order.
    2. `scale` and `bias` have the shape of the feature axes.
    3. `epsilon` is finite and not negative.
    4. `mask` has the shape of the other axes.

    Example:

    ```mlir
    func.func @train(%x: tensor<?x64x56x56xbf16>, %g: tensor<64xf32>)
        -> (tensor<?x64x56x56xbf16>, tensor<64xf32>) {
      %y, %mean, %var, %count = norm.batch_norm %x scale(%g : tensor<64xf32>)
          : tensor<?x64x56x56xbf16>
      return %y, %var : tensor<?x64x56x56xbf16>, tensor<64xf32>
    }
    ```
  }];
}

def Norm_SyncBatchNormOp
    : Norm_TrainingOp<"sync_batch_norm", [Norm_Ranks], Norm_Collective> {
  let summary = "Normalizes a batch that is spread over ranks";
  let description = [{
    Gives each rank its part of `norm.batch_norm` of all ranks' inputs, joined.
    `mean`, `variance` and `count` describe the joined batch. Ranks may hold
    different numbers of values, or none.

    The other ranks wait for this op, so it is never erased, merged with another
    or moved past another collective.

    Constraints:

    1. Those of `norm.batch_norm`.
    2. The feature axes have the same shape on every rank.

    Example:

    ```mlir
    func.func @train(%x: tensor<?x100x512xf16>, %comm: !norm.communicator)
        -> tensor<?x100x512xf16> {
      %y, %mean, %var, %count = norm.sync_batch_norm %x over %comm
          feature_axes([2]) epsilon_mode(max) : tensor<?x100x512xf16>
      return %y : tensor<?x100x512xf16>
    }
    ```
  }];
}

def Norm_BatchNormInferenceOp : Norm_StandardOp<"batch_norm_inference",
    Norm_FeatureAxes, [Norm_Input, Norm_GivenStatistics, Norm_Affine], ["y"],
    ["Data"], [Pure]> {
  let summary = "Normalizes a batch by a given mean and variance";
  let description = [{
    ```text
    output = (input - mean) * r * scale + bias
    ```

    `r` and the optional clauses are as in `norm.batch_norm`.

    Constraints:

    1. `feature_axes` are axes of `input`, in increasing order.
    2. `mean`, `variance`, `scale` and `bias` have the shape of the feature axes.
    3. `epsilon` is finite and not negative.

    Example:

    ```mlir
    func.func @infer(%x: tensor<1x64x56x56xf32>, %m: tensor<64xf32>,
                     %v: tensor<64xf32>) -> tensor<1x64x56x56xf32> {
      %y = norm.batch_norm_inference %x mean(%m : tensor<64xf32>)
          variance(%v : tensor<64xf32>) epsilon(1.0e-3) : tensor<1x64x56x56xf32>
      return %y : tensor<1x64x56x56xf32>
    }
    ```
  }];
  let results = (outs Norm_Tensor:$output);
}

def Norm_BatchNormGradOp : Norm_GradientOp<"batch_norm_grad", Norm_FeatureAxes,
    [Norm_GivenStatistics, Norm_Affine, Norm_Masked], Pure> {
  let summary = "The gradients of `norm.batch_norm`";
  let description = [{
    Takes the gradient of the forward op's output, and that op's input, mean,
    variance and clauses. Sums and averages run over the values behind each
    statistic.

    ```text
    n          = (input - mean) * r
    g          = output_grad * scale
    k          = epsilon_mode is max and variance < epsilon ? 0 : 1
    input_grad = r * (g - average(g) - k * n * average(g * n))
    scale_grad = sum(output_grad * n)
    bias_grad  = sum(output_grad)
    ```

    `scale_grad` and `bias_grad` have the statistics' type, and exist even
    without a `scale` or a `bias`. No result depends on the values of `bias`.
    Where the `mask` is false, `input` and `output_grad` may hold anything, and
    `input_grad` is 0.

    Constraints:

    1. Those of `norm.batch_norm`.
    2. `output_grad` has the type and the sizes of `input`.
    3. `mean` and `variance` have the shape of the feature axes.

    Example:

    ```mlir
    func.func @backward(%dy: tensor<?x64x49xbf16>, %x: tensor<?x64x49xbf16>,
                        %m: tensor<64xf32>, %v: tensor<64xf32>,
                        %g: tensor<64xf32>)
        -> (tensor<?x64x49xbf16>, tensor<64xf32>) {
      %dx, %dscale, %dbias = norm.batch_norm_grad %dy, %x
          mean(%m : tensor<64xf32>) variance(%v : tensor<64xf32>)
          scale(%g : tensor<64xf32>) : tensor<?x64x49xbf16>
      return %dx, %dscale : tensor<?x64x49xbf16>, tensor<64xf32>
    }
    ```
  }];
}

def Norm_SyncBatchNormGradOp : Norm_GradientOp<"sync_batch_norm_grad",
    Norm_FeatureAxes,
    [Norm_Ranks, Norm_GivenStatistics, Norm_GivenCount, Norm_Affine,
     Norm_Masked], Norm_Collective> {
  let summary = "The gradients of `norm.sync_batch_norm`";
  let description = [{
    The formula is that of `norm.batch_norm_grad`. Its two averages are sums
    over all ranks divided by `count`, which is the forward op's. `scale_grad`
    and `bias_grad` are sums over this rank alone, because data-parallel
    training reduces them with the other parameters' gradients.

    The type of `count` may be left out. The other ranks wait for this op, so it
    is never erased, merged with another or moved past another collective.

    Constraints:

    1. Those of `norm.batch_norm_grad`.
    2. The feature axes have the same shape on every rank.

    Example:

    ```mlir
    func.func @backward(%dy: tensor<?x64xf32>, %x: tensor<?x64xf32>,
                        %m: tensor<64xf32>, %v: tensor<64xf32>, %n: tensor<i64>,
                        %comm: !norm.communicator) -> tensor<?x64xf32> {
      %dx, %dscale, %dbias = norm.sync_batch_norm_grad %dy, %x over %comm
          mean(%m : tensor<64xf32>) variance(%v : tensor<64xf32>)
          count(%n : tensor<i64>) : tensor<?x64xf32>
      return %dx : tensor<?x64xf32>
    }
    ```
  }];
}

def Norm_BatchNormInferenceGradOp
    : Norm_GradientOp<"batch_norm_inference_grad", Norm_FeatureAxes,
                      [Norm_GivenStatistics, Norm_Affine], Pure> {
  let summary = "The gradients of `norm.batch_norm_inference`";
  let description = [{
    The mean and the variance are constants here, so

    ```text
    input_grad = r * scale * output_grad
    ```

    `scale_grad` and `bias_grad` are as in `norm.batch_norm_grad`.

    Constraints:

    1. Those of `norm.batch_norm_inference`.
    2. `output_grad` has the type and the sizes of `input`.

    Example:

    ```mlir
    func.func @frozen(%dy: tensor<8x64xf32>, %x: tensor<8x64xf32>,
                      %m: tensor<64xf32>, %v: tensor<64xf32>) -> tensor<8x64xf32> {
      %dx, %dscale, %dbias = norm.batch_norm_inference_grad %dy, %x
          mean(%m : tensor<64xf32>) variance(%v : tensor<64xf32>)
          : tensor<8x64xf32>
      return %dx : tensor<8x64xf32>
    }
    ```
  }];
}

def Norm_FisherOptions : Norm_Clauses<
    (ins Optional<Norm_Scalar>:$loss_scale, UnitAttr:$diagonal,
         DefaultValuedAttr<Norm_ParametersAttr,
           "::mlir::norm::Parameters::Scale | ::mlir::norm::Parameters::Bias">
           :$wrt), "",
    [Norm_TypedClause<"loss_scale">.syntax, "`diagonal` $diagonal",
     "`wrt` `(` custom<Keyword>($wrt) `)`"]>;

def Norm_BatchNormFisherOp : Norm_NormalizationOp<"batch_norm_fisher",
    Norm_FeatureAxes, [Norm_OutputGrad, Norm_Input, Norm_FisherOptions],
    ["fisher"], [Pure, AllTypesMatch<["output_grad", "input"]>]> {
  let summary = "K-FAC's block of the Fisher matrix for a batch norm";
  let description = [{
    Axis 0 numbers the `samples`. Row `i` of a matrix `G` holds the gradients of
    the scale and then of the bias that sample `i` alone gives, with the
    features in row-major order:

    ```text
    n      = (input - mean) * r, by the statistics of the whole batch
    G[i]   = samples / loss_scale * [sum(output_grad[i] * n[i]), sum(output_grad[i])]
    fisher = transpose(G) * G / samples
    ```

    The factor undoes a loss that was averaged over the samples and multiplied
    by `loss_scale` (default 1). `wrt(scale)` or `wrt(bias)` keeps one half of
    `G`, and `diagonal` returns the diagonal of `fisher` as a vector. The result
    has the statistics' type, and is 0 if there are no samples.

    Constraints:

    1. `input` has rank 1 or more.
    2. `feature_axes` are axes of `input` other than 0, in increasing order.
    3. `output_grad` has the type and the sizes of `input`.
    4. `epsilon` is finite and not negative.

    Example:

    ```mlir
    func.func @kfac(%dy: tensor<?x64x49xf16>, %x: tensor<?x64x49xf16>,
                    %s: tensor<f32>) -> (tensor<128x128xf32>, tensor<64xf32>) {
      %block = norm.batch_norm_fisher %dy, %x loss_scale(%s : tensor<f32>)
          : tensor<?x64x49xf16>
      %part = norm.batch_norm_fisher %dy, %x diagonal wrt(scale)
          : tensor<?x64x49xf16>
      return %block, %part : tensor<128x128xf32>, tensor<64xf32>
    }
    ```
  }];
  let results = (outs Norm_Statistic:$fisher);
}

#endif // NORM_DIALECT_NORM_IR_BATCHNORMOPS_TD
