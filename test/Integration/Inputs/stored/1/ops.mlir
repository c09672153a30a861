// Version 1 of the dialect: each op with its defaults, and then with every clause.

!x = tensor<2x4x6xf16>
!n = tensor<i64>
!f = tensor<f32>
!c = tensor<4xf32>
!w = tensor<6xf32>
!row = tensor<2x4xf32>

func.func @batch(%x: !x, %dy: !x, %m: !c, %v: !c, %g: !c, %b: !c, %n: !n, %f: !f) {
  %ranks = norm.world
  %0:4 = norm.batch_norm %x : !x
  %1:4 = norm.sync_batch_norm %x over %ranks : !x
  %2 = norm.batch_norm_inference %x mean(%m : !c) variance(%v : !c) : !x
  %3:3 = norm.batch_norm_grad %dy, %x mean(%m : !c) variance(%v : !c) : !x
  %4:3 = norm.sync_batch_norm_grad %dy, %x over %ranks mean(%m : !c) variance(%v : !c) count(%n : !n) : !x
  %5:3 = norm.batch_norm_inference_grad %dy, %x mean(%m : !c) variance(%v : !c) : !x
  %6 = norm.batch_norm_fisher %dy, %x : !x
  %7:2 = norm.update_running running(%g, %b : !c, !c) batch(%m, %v, %n : !c) factor(%f : !f)
  return
}

func.func @batch_clauses(%x: !x, %dy: !x, %m: !w, %v: !w, %g: !w, %b: !w, %n: !n, %f: !f,
                         %keep: tensor<2x4xi1>, %ranks: !norm.communicator) {
  %0:4 = norm.batch_norm %x feature_axes([2]) scale(%g : !w) bias(%b : !w) mask(%keep : tensor<2x4xi1>)
      epsilon(0.5) epsilon_mode(max) : !x
  %1:4 = norm.sync_batch_norm %x over %ranks feature_axes([2]) scale(%g : !w) bias(%b : !w)
      mask(%keep : tensor<2x4xi1>) epsilon(0.5) epsilon_mode(max) : !x
  %2 = norm.batch_norm_inference %x mean(%m : !w) variance(%v : !w) feature_axes([2])
      scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  %3:3 = norm.batch_norm_grad %dy, %x mean(%m : !w) variance(%v : !w) feature_axes([2])
      scale(%g : !w) bias(%b : !w) mask(%keep : tensor<2x4xi1>) epsilon(0.5) epsilon_mode(max) : !x
  %4:3 = norm.sync_batch_norm_grad %dy, %x over %ranks mean(%m : !w) variance(%v : !w) count(%n : !n)
      feature_axes([2]) scale(%g : !w) bias(%b : !w) mask(%keep : tensor<2x4xi1>)
      epsilon(0.5) epsilon_mode(max) : !x
  %5:3 = norm.batch_norm_inference_grad %dy, %x mean(%m : !w) variance(%v : !w) feature_axes([2])
      scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  %6 = norm.batch_norm_fisher %dy, %x feature_axes([2]) loss_scale(%f : !f) diagonal wrt(scale)
      epsilon(0.5) epsilon_mode(max) : !x
  %7 = norm.batch_norm_fisher %dy, %x wrt(bias) : !x
  %8:2 = norm.update_running running(%g, %b : !w, !w) batch(%m, %v, %n : !w) factor(%f : !f) unbiased
  return
}

func.func @group(%x: !x, %dy: !x, %m: tensor<2x2xf32>, %v: tensor<2x2xf32>, %g: !w, %b: !w) {
  %0:3 = norm.group_norm %x groups(2) : !x
  %1:3 = norm.group_norm_grad %dy, %x groups(2) mean(%m : tensor<2x2xf32>) variance(%v : tensor<2x2xf32>) : !x
  %2:3 = norm.group_norm %x groups(3) channel_axis(2) scale(%g : !w) bias(%b : !w)
      epsilon(0.5) epsilon_mode(max) : !x
  %3:3 = norm.group_norm_grad %dy, %x groups(2) mean(%m : tensor<2x2xf32>) variance(%v : tensor<2x2xf32>)
      channel_axis(2) scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  return
}

func.func @trailing(%x: !x, %dy: !x, %m: !row, %v: !row, %g: !w, %b: !w) {
  %0:3 = norm.layer_norm %x : !x
  %1:2 = norm.rms_norm %x : !x
  %2:3 = norm.layer_norm_grad %dy, %x mean(%m : !row) variance(%v : !row) : !x
  %3:3 = norm.rms_norm_grad %dy, %x mean_square(%v : !row) : !x
  %4:3 = norm.layer_norm %x first_axis(2) scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  %5:2 = norm.rms_norm %x first_axis(2) scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  %6:3 = norm.layer_norm_grad %dy, %x mean(%m : !row) variance(%v : !row) first_axis(2)
      scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  %7:3 = norm.rms_norm_grad %dy, %x mean_square(%v : !row) first_axis(2)
      scale(%g : !w) bias(%b : !w) epsilon(0.5) epsilon_mode(max) : !x
  return
}

func.func @primitives(%x: tensor<?x4xf32>, %y: tensor<?x4xf32>, %keep: tensor<?xi1>, %ranks: !norm.communicator) {
  %0:3 = norm.moments %x axes([0]) : tensor<?x4xf32>
  %1:3 = norm.moments %x axes([0]) mask(%keep : tensor<?xi1>) : tensor<?x4xf32>
  %2:2 = norm.sum %x, %y axes([0]) : tensor<?x4xf32>
  %3:3 = norm.all_reduce moments(%0#0, %0#1, %0#2) over %ranks : !n, !c, !c
  %4:2 = norm.all_reduce sum(%2#0, %2#1) over %ranks : !c, !c
  return
}

shard.grid @grid(shape = 2x3)

func.func @subgrid() {
  %0 = norm.subgrid @grid axes([1])
  return
}
