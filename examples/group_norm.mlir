// Group norm and SiLU, channels last, as in a diffusion model. The activation
// is plain linalg, and joins the norm's kernel.

!images = tensor<8x16x16x640xf32>
!channels = tensor<640xf32>

func.func @main(%x: !images, %scale: !channels, %bias: !channels) -> !images {
  %y, %mean, %var = norm.group_norm %x groups(32) channel_axis(3)
      scale(%scale : !channels) bias(%bias : !channels) : !images

  %one = arith.constant 1.0 : f32
  %empty = tensor.empty() : !images
  %silu = linalg.map ins(%y : !images) outs(%empty : !images)
      (%value: f32, %unused: f32) {
    %negated = arith.negf %value : f32
    %exp = math.exp %negated : f32
    %sum = arith.addf %one, %exp : f32
    %result = arith.divf %value, %sum : f32
    linalg.yield %result : f32
  }
  return %silu : !images
}
