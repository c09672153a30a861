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
