// A convolution, batch norm and ReLU. Only the norm is not upstream's.

!images = tensor<2x3x6x6xf32>
!filters = tensor<4x3x3x3xf32>
!features = tensor<2x4x4x4xf32>

func.func @block(%x: !images, %filters: !filters, %scale: tensor<4xf32>) -> !features {
  %zeros = arith.constant dense<0.0> : !features
  %conv = linalg.conv_2d_nchw_fchw ins(%x, %filters : !images, !filters)
      outs(%zeros : !features) -> !features
  %y, %mean, %var, %count = norm.batch_norm %conv scale(%scale : tensor<4xf32>) : !features
  %relu = arith.maximumf %y, %zeros : !features
  return %relu : !features
}
