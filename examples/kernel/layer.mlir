func.func @forward(%x: tensor<?x2xf32>, %scale: tensor<2xf32>) -> tensor<?x2xf32> {
  %y, %mean, %var, %count = norm.batch_norm %x scale(%scale : tensor<2xf32>) : tensor<?x2xf32>
  return %y : tensor<?x2xf32>
}
