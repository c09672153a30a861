//===- GroupNormOps.td - Group norm and its gradients ------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_GROUPNORMOPS_TD
#define NORM_DIALECT_NORM_IR_GROUPNORMOPS_TD

include "norm/Dialect/Norm/IR/NormOpBase.td"

def Norm_ChannelGroups : Norm_Axes<"ChannelGroups",
    (ins Norm_Int64Attr:$groups,
         DefaultValuedAttr<Norm_Int64Attr, "1">:$channel_axis),
    "`groups` `(` $groups `)`", ["`channel_axis` `(` $channel_axis `)`"]>;

def Norm_GroupNormOp : Norm_ForwardOp<"group_norm", Norm_ChannelGroups> {
  let summary = "Normalizes each group of channels of each sample";
  let description = [{
    Axis 0 numbers the samples. The `channel_axis` (default 1) is split into
    `groups` runs of adjacent channels, and there is one statistic for each
    sample and group, so `mean` and `variance` have the shape samples by groups.
    The formula is that of `norm.batch_norm`, with `scale` and `bias` given per
    channel. One group per channel is instance normalization.

    With `over`, each rank of that communicator holds a piece of every group,
    such as some rows of each image. Pieces may be uneven or empty. All ranks
    get the statistics of the pieces joined. The others wait for such an op, so
    it is never erased, merged with another or moved past another collective.

    Constraints:

    1. `input` has rank 2 or more.
    2. `channel_axis` is an axis of `input` other than 0.
    3. `groups` is positive and divides the number of channels.
    4. `scale` and `bias` have rank 1 and one element per channel.
    5. `epsilon` is finite and not negative.
    6. With `over`, the statistics have the same shape on every rank.

    Example:

    ```mlir
    func.func @channels_last(%x: tensor<2x64x64x320xf16>, %g: tensor<320xf16>)
        -> (tensor<2x64x64x320xf16>, tensor<2x32xf32>) {
      %y, %mean, %var = norm.group_norm %x groups(32) channel_axis(3)
          scale(%g : tensor<320xf16>) : tensor<2x64x64x320xf16>
      return %y, %mean : tensor<2x64x64x320xf16>, tensor<2x32xf32>
    }

    func.func @some_rows(%x: tensor<1x128x?x1024xbf16>, %comm: !norm.communicator)
        -> tensor<1x128x?x1024xbf16> {
      %y, %mean, %var = norm.group_norm %x groups(32) over %comm
          : tensor<1x128x?x1024xbf16>
      return %y : tensor<1x128x?x1024xbf16>
    }
    ```
  }];
}

def Norm_GroupNormGradOp
    : Norm_GradientOp<"group_norm_grad", Norm_ChannelGroups> {
  let summary = "The gradients of `norm.group_norm`";
  let description = [{
    The formula is that of `norm.batch_norm_grad`. Its averages run over one
    group of one sample, and its sums over one channel of all samples.

    With `over`, the averages run over all ranks. `scale_grad` and `bias_grad`
    remain sums over this rank's piece.

    Constraints:

    1. Those of `norm.group_norm`.
    2. `output_grad` has the type and the sizes of `input`.
    3. `mean` and `variance` have the shape samples by groups.

    Example:

    ```mlir
    func.func @backward(%dy: tensor<2x320x64xf16>, %x: tensor<2x320x64xf16>,
                        %m: tensor<2x32xf32>, %v: tensor<2x32xf32>,
                        %g: tensor<320xf16>)
        -> (tensor<2x320x64xf16>, tensor<320xf32>) {
      %dx, %dscale, %dbias = norm.group_norm_grad %dy, %x groups(32)
          mean(%m : tensor<2x32xf32>) variance(%v : tensor<2x32xf32>)
          scale(%g : tensor<320xf16>) : tensor<2x320x64xf16>
      return %dx, %dscale : tensor<2x320x64xf16>, tensor<320xf32>
    }
    ```
  }];
}

#endif // NORM_DIALECT_NORM_IR_GROUPNORMOPS_TD
