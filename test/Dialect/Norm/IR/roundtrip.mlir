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
