// RUN: norm-opt %s | norm-opt | FileCheck %s
// RUN: norm-opt %s --mlir-print-op-generic | norm-opt | FileCheck %s
// RUN: norm-opt %s --emit-bytecode | norm-opt | FileCheck %s

// CHECK-LABEL: @defaults_are_not_printed
func.func @defaults_are_not_printed(%x: tensor<2x4xf32>) {
  // CHECK: %y, %mean, %var, %count = norm.batch_norm %arg0 : tensor<2x4xf32>
  %0:4 = norm.batch_norm %x feature_axes([1]) epsilon(1.0e-5) epsilon_mode(add) : tensor<2x4xf32>
  // CHECK: norm.group_norm %arg0 groups(2) : tensor<2x4xf32>
  %1:3 = norm.group_norm %x groups(2) channel_axis(1) : tensor<2x4xf32>
  return
}

// CHECK-LABEL: @clauses_in_any_order
func.func @clauses_in_any_order(%x: tensor<?x3x?xbf16>, %g: tensor<3x5xf16>, %b: tensor<?x?xf64>)
    -> (tensor<?x3x?xbf16>, tensor<3x?xf32>, tensor<3x?xf32>, tensor<i64>) {
  // CHECK: norm.batch_norm %arg0 feature_axes([1, 2]) scale(%arg1 : tensor<3x5xf16>)
  // CHECK-SAME: bias(%arg2 : tensor<?x?xf64>) epsilon(0.000000e+00) epsilon_mode(max)
  // CHECK-SAME: {layer = "stem"} : tensor<?x3x?xbf16>
  %0:4 = norm.batch_norm %x epsilon_mode(max) bias(%b : tensor<?x?xf64>) epsilon(0.0)
      scale(%g : tensor<3x5xf16>) feature_axes([1, 2]) {layer = "stem"} : tensor<?x3x?xbf16>
  return %0#0, %0#1, %0#2, %0#3 : tensor<?x3x?xbf16>, tensor<3x?xf32>, tensor<3x?xf32>, tensor<i64>
}

// CHECK-LABEL: @one_statistic
func.func @one_statistic(%x: tensor<f64>, %b: tensor<f32>) -> tensor<f64> {
  // CHECK: norm.batch_norm %arg0 feature_axes([]) bias(%arg1 : tensor<f32>) : tensor<f64>
  %0:4 = norm.batch_norm %x feature_axes([]) bias(%b : tensor<f32>) : tensor<f64>
  return %0#1 : tensor<f64>
}

// CHECK-LABEL: @sync_batch_norm
func.func @sync_batch_norm(%x: tensor<?x100x512xf16>) -> tensor<512xf32> {
  // CHECK: %[[WORLD:.+]] = norm.world
  %comm = norm.world
  // CHECK: norm.sync_batch_norm %arg0 over %[[WORLD]] feature_axes([2]) : tensor<?x100x512xf16>
  %0:4 = norm.sync_batch_norm %x over %comm feature_axes([2]) : tensor<?x100x512xf16>
  return %0#2 : tensor<512xf32>
}

// CHECK-LABEL: @group_norm
func.func @group_norm(%x: tensor<?x8x?xf16>, %g: tensor<320xf16>) -> tensor<?x32xf32> {
  // CHECK: norm.group_norm %arg0 groups(32) channel_axis(2) scale(%arg1 : tensor<320xf16>)
  %0:3 = norm.group_norm %x groups(32) scale(%g : tensor<320xf16>) channel_axis(2) : tensor<?x8x?xf16>
  return %0#1 : tensor<?x32xf32>
}

// CHECK-LABEL: @batch_norm_inference
func.func @batch_norm_inference(%x: tensor<1x4xf32>, %m: tensor<4xf16>, %v: tensor<?xf64>) -> tensor<1x4xf32> {
  // CHECK: norm.batch_norm_inference %arg0 mean(%arg1 : tensor<4xf16>) variance(%arg2 : tensor<?xf64>) epsilon(1.000000e-03)
  %y = norm.batch_norm_inference %x mean(%m : tensor<4xf16>) variance(%v : tensor<?xf64>)
      epsilon(1.0e-3) : tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}

// CHECK-LABEL: @update_running
func.func @update_running(%rm: tensor<4xf16>, %rv: tensor<?xf64>, %s: tensor<4xf32>,
                          %n: tensor<i64>, %f: tensor<f32>) -> (tensor<4xf16>, tensor<?xf64>) {
  // CHECK: norm.update_running running(%arg0, %arg1 : tensor<4xf16>, tensor<?xf64>)
  // CHECK-SAME: batch(%arg2, %arg2, %arg3 : tensor<4xf32>) factor(%arg4 : tensor<f32>) unbiased
  %0:2 = norm.update_running running(%rm, %rv : tensor<4xf16>, tensor<?xf64>)
      batch(%s, %s, %n : tensor<4xf32>) factor(%f : tensor<f32>) unbiased
  return %0#0, %0#1 : tensor<4xf16>, tensor<?xf64>
}

// CHECK-LABEL: @moments
func.func @moments(%x: tensor<2x?x5xf16>, %k: tensor<2x?xi1>) -> (tensor<i64>, tensor<?xf32>, tensor<2x?x5xf32>) {
  // CHECK: %count, %mean, %m2 = norm.moments %arg0 axes([0, 2]) mask(%arg1 : tensor<2x?xi1>) : tensor<2x?x5xf16>
  %0:3 = norm.moments %x axes([0, 2]) mask(%k : tensor<2x?xi1>) : tensor<2x?x5xf16>
  // CHECK: norm.moments %arg0 axes([]) :
  %1:3 = norm.moments %x axes([]) : tensor<2x?x5xf16>
  return %0#0, %0#1, %1#2 : tensor<i64>, tensor<?xf32>, tensor<2x?x5xf32>
}

// CHECK-LABEL: @all_reduce
func.func @all_reduce(%n: tensor<i64>, %t: tensor<?xf64>, %comm: !norm.communicator, %s: f32, %v: vector<4xf32>) {
  // CHECK: norm.all_reduce moments(%arg0, %arg1, %arg1) over %arg2 : tensor<i64>, tensor<?xf64>, tensor<?xf64>
  %0:3 = norm.all_reduce moments(%n, %t, %t) over %comm : tensor<i64>, tensor<?xf64>, tensor<?xf64>
  // CHECK: within(#norm.scope<workgroup, rows = 64, columns = 4>) : f32, vector<4xf32>, vector<4xf32>
  %1:3 = norm.all_reduce moments(%s, %v, %v) within(#norm.scope<workgroup, rows = 64, columns = 4, span = 1>)
      : f32, vector<4xf32>, vector<4xf32>
  // CHECK: within(#norm.scope<subgroup, columns = 32, span = 8>) : f32, f32, f32
  %2:3 = norm.all_reduce moments(%s, %s, %s) within(#norm.scope<subgroup, span = 8, columns = 32>) : f32, f32, f32
  // CHECK: within(#norm.scope<lane>) : vector<4xf32>, vector<4xf32>, vector<4xf32>
  %3:3 = norm.all_reduce moments(%v, %v, %v) within(#norm.scope<lane>) : vector<4xf32>, vector<4xf32>, vector<4xf32>
  return
}

// CHECK-LABEL: @sums
func.func @sums(%x: tensor<?x4xf16>, %comm: !norm.communicator) -> tensor<4xf32> {
  // CHECK: %[[SUM:.+]]:2 = norm.sum %arg0, %arg0 axes([0]) : tensor<?x4xf16>
  %0:2 = norm.sum %x, %x axes([0]) : tensor<?x4xf16>
  // CHECK: norm.all_reduce sum(%[[SUM]]#0, %[[SUM]]#1) over %arg1 : tensor<4xf32>, tensor<4xf32>
  %1:2 = norm.all_reduce sum(%0#0, %0#1) over %comm : tensor<4xf32>, tensor<4xf32>
  return %1#1 : tensor<4xf32>
}

// CHECK-LABEL: @batch_norm_gradients
func.func @batch_norm_gradients(%dy: tensor<?x4xf16>, %x: tensor<?x4xf16>, %s: tensor<4xf64>, %k: tensor<?xi1>,
                                %n: tensor<i64>, %comm: !norm.communicator) -> (tensor<?x4xf16>, tensor<4xf32>) {
  // CHECK: %dx, %dscale, %dbias = norm.batch_norm_grad %arg0, %arg1 mean(%arg2 : tensor<4xf64>) variance(%arg2 : tensor<4xf64>)
  // CHECK-SAME: bias(%arg2 : tensor<4xf64>) mask(%arg3 : tensor<?xi1>) : tensor<?x4xf16>
  %0:3 = norm.batch_norm_grad %dy, %x mean(%s : tensor<4xf64>) variance(%s : tensor<4xf64>)
      mask(%k : tensor<?xi1>) bias(%s : tensor<4xf64>) : tensor<?x4xf16>
  // CHECK: norm.sync_batch_norm_grad %arg0, %arg1 over %arg5 mean({{.*}}) count(%arg4 : tensor<i64>) epsilon_mode(max)
  %1:3 = norm.sync_batch_norm_grad %dy, %x over %comm mean(%s : tensor<4xf64>) variance(%s : tensor<4xf64>)
      count(%n) epsilon_mode(max) : tensor<?x4xf16>
  // CHECK: norm.batch_norm_inference_grad %arg0, %arg1 mean({{.*}}) scale(%arg2 : tensor<4xf64>) :
  %2:3 = norm.batch_norm_inference_grad %dy, %x mean(%s : tensor<4xf64>) variance(%s : tensor<4xf64>)
      scale(%s : tensor<4xf64>) : tensor<?x4xf16>
  return %0#0, %1#1 : tensor<?x4xf16>, tensor<4xf32>
}

// CHECK-LABEL: @group_norm_grad
func.func @group_norm_grad(%x: tensor<2x5x6xf64>, %s: tensor<2x?xf64>) -> tensor<6xf64> {
  // CHECK: norm.group_norm_grad %arg0, %arg0 groups(3) mean({{.*}}) variance({{.*}}) channel_axis(2) :
  %0:3 = norm.group_norm_grad %x, %x groups(3) mean(%s : tensor<2x?xf64>) variance(%s : tensor<2x?xf64>)
      channel_axis(2) : tensor<2x5x6xf64>
  return %0#2 : tensor<6xf64>
}

// CHECK-LABEL: @fisher
func.func @fisher(%x: tensor<8x3x?xbf16>, %s: tensor<f16>) -> (tensor<6x6xf32>, tensor<3xf32>, tensor<?x?xf32>) {
  // CHECK: %fisher = norm.batch_norm_fisher %arg0, %arg0 : tensor<8x3x?xbf16>
  %0 = norm.batch_norm_fisher %x, %x wrt(scale, bias) : tensor<8x3x?xbf16>
  // CHECK: norm.batch_norm_fisher %arg0, %arg0 loss_scale(%arg1 : tensor<f16>) diagonal wrt(bias) :
  %1 = norm.batch_norm_fisher %x, %x wrt(bias) diagonal loss_scale(%s : tensor<f16>) : tensor<8x3x?xbf16>
  // CHECK: norm.batch_norm_fisher %arg0, %arg0 feature_axes([1, 2]) wrt(scale) :
  %2 = norm.batch_norm_fisher %x, %x wrt(scale) feature_axes([1, 2]) : tensor<8x3x?xbf16>
  return %0, %1, %2 : tensor<6x6xf32>, tensor<3xf32>, tensor<?x?xf32>
}

// CHECK-LABEL: @layer_and_rms_norm
func.func @layer_and_rms_norm(%x: tensor<?x3x4xf16>, %g: tensor<3x4xf16>) -> (tensor<3x4xf32>, tensor<4xf32>) {
  // CHECK: %y, %mean, %var = norm.layer_norm %arg0 first_axis(1) scale(%arg1 : tensor<3x4xf16>) :
  %0:3 = norm.layer_norm %x scale(%g : tensor<3x4xf16>) first_axis(1) : tensor<?x3x4xf16>
  // CHECK: norm.layer_norm_grad %y, %arg0 mean(%mean : tensor<?xf32>) variance(%var : tensor<?xf32>) first_axis(1) :
  %1:3 = norm.layer_norm_grad %0#0, %x mean(%0#1 : tensor<?xf32>) variance(%0#2 : tensor<?xf32>) first_axis(1) : tensor<?x3x4xf16>
  // CHECK: %[[Y:.+]], %mean_square = norm.rms_norm %arg0 :
  %2:2 = norm.rms_norm %x : tensor<?x3x4xf16>
  // CHECK: norm.rms_norm_grad %[[Y]], %arg0 mean_square(%mean_square : tensor<?x3xf32>) :
  %3:3 = norm.rms_norm_grad %2#0, %x mean_square(%2#1 : tensor<?x3xf32>) : tensor<?x3x4xf16>
  return %1#1, %3#1 : tensor<3x4xf32>, tensor<4xf32>
}
