// Batch norm over the samples of all ranks. The batch size is dynamic, so each
// rank may hold a different number of samples, or none.

!images = tensor<?x64x28x28xf32>
!channels = tensor<64xf32>

func.func @main(%x: !images, %scale: !channels, %bias: !channels)
    -> (!images, !channels, !channels) {
  %ranks = norm.world
  %y, %mean, %var, %count = norm.sync_batch_norm %x over %ranks
      scale(%scale : !channels) bias(%bias : !channels) : !images
  return %y, %mean, %var : !images, !channels, !channels
}
