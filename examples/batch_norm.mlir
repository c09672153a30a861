// A training step of a batch-norm layer: normalize, then move the running
// statistics towards the batch's. The update needs no launch of its own.

!images = tensor<8x256x28x28xf32>
!channels = tensor<256xf32>

func.func @main(%x: !images, %scale: !channels, %bias: !channels,
                %running_mean: !channels, %running_var: !channels)
    -> (!images, !channels, !channels) {
  %y, %mean, %var, %count = norm.batch_norm %x
      scale(%scale : !channels) bias(%bias : !channels) : !images

  %factor = arith.constant dense<0.1> : tensor<f32>
  %new_mean, %new_var = norm.update_running
      running(%running_mean, %running_var : !channels, !channels)
      batch(%mean, %var, %count : !channels)
      factor(%factor : tensor<f32>) unbiased

  return %y, %new_mean, %new_var : !images, !channels, !channels
}
