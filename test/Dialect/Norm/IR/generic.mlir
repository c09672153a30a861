// Other MLIR revisions exchange the generic form, so every line here must keep its meaning.
// RUN: norm-opt %s | FileCheck %s

!x = tensor<2x4xf32>
!c = tensor<4xf32>
!n = tensor<i64>

func.func @generic(%x: !x, %a: !c, %b: !c, %c: !c, %d: !c, %n: !n, %f: tensor<f32>, %k: tensor<2xi1>) {
  // CHECK: %[[COMM:.+]] = norm.world
  %comm = "norm.world"() : () -> !norm.communicator

  // CHECK: norm.batch_norm %arg0 scale(%arg1 : {{.*}}) bias(%arg2 : {{.*}}) epsilon(5.000000e-01) epsilon_mode(max)
  %0:4 = "norm.batch_norm"(%x, %a, %b) <{
    epsilon = 0.5 : f64, epsilon_mode = #norm.epsilon_mode<max>, feature_axes = array<i64: 1>,
    operandSegmentSizes = array<i32: 1, 1, 1, 0>}> : (!x, !c, !c) -> (!x, !c, !c, !n)

  // CHECK: norm.sync_batch_norm %arg0 over %[[COMM]] bias(%arg2
  %1:4 = "norm.sync_batch_norm"(%x, %comm, %b) <{operandSegmentSizes = array<i32: 1, 1, 0, 1, 0>}>
      : (!x, !norm.communicator, !c) -> (!x, !c, !c, !n)

  // CHECK: norm.group_norm %arg0 groups(2) scale(%arg1
  %2:3 = "norm.group_norm"(%x, %a) <{
    channel_axis = 1 : i64, groups = 2 : i64, operandSegmentSizes = array<i32: 1, 1, 0>}>
      : (!x, !c) -> (!x, tensor<2x2xf32>, tensor<2x2xf32>)

  // CHECK: norm.batch_norm_inference %arg0 mean(%arg1 : {{.*}}) variance(%arg2 : {{.*}}) scale(%arg3 : {{.*}}) bias(%arg4
  %3 = "norm.batch_norm_inference"(%x, %a, %b, %c, %d) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1>}>
      : (!x, !c, !c, !c, !c) -> !x

  // CHECK: norm.update_running running(%arg1, %arg2 : {{.*}}) batch(%arg3, %arg4, %arg5 : {{.*}}) factor(%arg6 : {{.*}}) unbiased
  %4:2 = "norm.update_running"(%a, %b, %c, %d, %n, %f) <{unbiased}>
      : (!c, !c, !c, !c, !n, tensor<f32>) -> (!c, !c)

  // CHECK: norm.moments %arg0 axes([0]) mask(%arg7
  %5:3 = "norm.moments"(%x, %k) <{axes = array<i64: 0>}> : (!x, tensor<2xi1>) -> (!n, !c, !c)

  // CHECK: norm.all_reduce moments(%arg5, %arg1, %arg2) over %[[COMM]]
  %6:3 = "norm.all_reduce"(%n, %a, %b, %comm) <{
    kind = #norm.reduction<moments>, operandSegmentSizes = array<i32: 3, 1>}>
      : (!n, !c, !c, !norm.communicator) -> (!n, !c, !c)
  return
}

!s = tensor<2xf32>
!k = tensor<2xi1>

// CHECK-LABEL: @training
func.func @training(%dy: !x, %x: !x, %m: !c, %v: !c, %g: !c, %b: !c, %k: !k, %n: !n, %f: tensor<f32>,
                    %comm: !norm.communicator) {
  // CHECK: norm.batch_norm %arg1 mask(%arg6
  %0:4 = "norm.batch_norm"(%x, %k) <{operandSegmentSizes = array<i32: 1, 0, 0, 1>}> : (!x, !k) -> (!x, !c, !c, !n)

  // CHECK: norm.batch_norm_grad %arg0, %arg1 mean(%arg2 {{.*}} variance(%arg3 {{.*}} scale(%arg4 {{.*}} bias(%arg5 {{.*}} mask(%arg6
  %1:3 = "norm.batch_norm_grad"(%dy, %x, %m, %v, %g, %b, %k) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1>}>
      : (!x, !x, !c, !c, !c, !c, !k) -> (!x, !c, !c)

  // CHECK: norm.sync_batch_norm_grad %arg0, %arg1 over %arg9 mean(%arg2 {{.*}} variance(%arg3 {{.*}} count(%arg7 {{.*}} scale(%arg4
  %2:3 = "norm.sync_batch_norm_grad"(%dy, %x, %comm, %m, %v, %n, %g) <{
    operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 1, 1, 0, 0>}>
      : (!x, !x, !norm.communicator, !c, !c, !n, !c) -> (!x, !c, !c)

  // CHECK: norm.batch_norm_inference_grad %arg0, %arg1 mean(%arg2 {{.*}} variance(%arg3 {{.*}} bias(%arg5
  %3:3 = "norm.batch_norm_inference_grad"(%dy, %x, %m, %v, %b) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 1>}>
      : (!x, !x, !c, !c, !c) -> (!x, !c, !c)

  // CHECK: norm.group_norm_grad %arg0, %arg1 groups(4) mean(%arg0 {{.*}} variance(%arg1 {{.*}} scale(%arg4
  %4:3 = "norm.group_norm_grad"(%dy, %x, %dy, %x, %g) <{groups = 4 : i64, operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>}>
      : (!x, !x, !x, !x, !c) -> (!x, !c, !c)

  // CHECK: norm.batch_norm_fisher %arg0, %arg1 loss_scale(%arg8 : tensor<f32>) diagonal wrt(bias)
  %5 = "norm.batch_norm_fisher"(%dy, %x, %f) <{diagonal, wrt = #norm.parameters<bias>}> : (!x, !x, tensor<f32>) -> !c

  // CHECK: norm.sum %arg0, %arg1 axes([0])
  %6:2 = "norm.sum"(%dy, %x) <{axes = array<i64: 0>}> : (!x, !x) -> (!c, !c)

  // CHECK: norm.all_reduce sum(%arg2, %arg3) over %arg9
  %7:2 = "norm.all_reduce"(%m, %v, %comm) <{kind = #norm.reduction<sum>, operandSegmentSizes = array<i32: 2, 1>}>
      : (!c, !c, !norm.communicator) -> (!c, !c)
  return
}

// CHECK-LABEL: @trailing_axes
func.func @trailing_axes(%dy: !x, %x: !x, %m: !s, %v: !s, %g: !c) {
  // CHECK: norm.layer_norm %arg1 first_axis(1) scale(%arg4
  %0:3 = "norm.layer_norm"(%x, %g) <{first_axis = 1 : i64, operandSegmentSizes = array<i32: 1, 1, 0>}> : (!x, !c) -> (!x, !s, !s)

  // CHECK: norm.rms_norm %arg1 bias(%arg4
  %1:2 = "norm.rms_norm"(%x, %g) <{operandSegmentSizes = array<i32: 1, 0, 1>}> : (!x, !c) -> (!x, !s)

  // CHECK: norm.layer_norm_grad %arg0, %arg1 mean(%arg2 {{.*}} variance(%arg3 {{.*}} scale(%arg4
  %2:3 = "norm.layer_norm_grad"(%dy, %x, %m, %v, %g) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 1, 0>}>
      : (!x, !x, !s, !s, !c) -> (!x, !c, !c)

  // CHECK: norm.rms_norm_grad %arg0, %arg1 mean_square(%arg3 {{.*}} scale(%arg4
  %3:3 = "norm.rms_norm_grad"(%dy, %x, %v, %g) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 0>}>
      : (!x, !x, !s, !c) -> (!x, !c, !c)
  return
}
