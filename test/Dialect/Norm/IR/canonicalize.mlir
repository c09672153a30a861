// RUN: norm-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: @unused_sums_go
// CHECK: %[[SUM:.+]]:2 = norm.sum %arg0, %arg2 axes([0])
// CHECK: return %[[SUM]]#1, %[[SUM]]#0
func.func @unused_sums_go(%a: tensor<9xf32>, %b: tensor<9xf32>, %c: tensor<9xf32>) -> (tensor<f32>, tensor<f32>) {
  %0:3 = norm.sum %a, %b, %c axes([0]) : tensor<9xf32>
  return %0#2, %0#0 : tensor<f32>, tensor<f32>
}
