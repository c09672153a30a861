// RUN: norm-opt %s --convert-norm-to-linalg | FileCheck %s --check-prefixes=CHECK,WIDE --implicit-check-not=norm.moments
// RUN: norm-opt %s --convert-norm-to-linalg=accumulate-in-f64=false \
// RUN:   | FileCheck %s --check-prefixes=CHECK,NARROW --implicit-check-not=f64

// CHECK-LABEL: @static
// CHECK: %[[COUNT:.+]] = arith.constant dense<4000> : tensor<i64>
// WIDE-COUNT-2: ["reduction", "parallel", "reduction"]{{.*}} outs(%{{.+}} : tensor<3xf64>)
// WIDE-NOT: "reduction"
// NARROW: arith.maximumf
// NARROW-COUNT-3: scf.while {{.*}} -> (tensor<4000x3xf32>, index)
// CHECK: return %[[COUNT]]
func.func @static(%x: tensor<4x3x1000xf16>) -> (tensor<i64>, tensor<3xf32>, tensor<3xf32>) {
  %0:3 = norm.moments %x axes([0, 2]) : tensor<4x3x1000xf16>
  return %0#0, %0#1, %0#2 : tensor<i64>, tensor<3xf32>, tensor<3xf32>
}

// CHECK-LABEL: @unbounded_length_refines_the_mean
// WIDE-COUNT-3: ["reduction"]
// CHECK: return
func.func @unbounded_length_refines_the_mean(%x: tensor<?xf32>) -> tensor<f32> {
  %0:3 = norm.moments %x axes([0]) : tensor<?xf32>
  return %0#2 : tensor<f32>
}

// CHECK-LABEL: @short_sums_need_no_loop
// CHECK-NOT: scf.while
// CHECK: return
func.func @short_sums_need_no_loop(%x: tensor<32xf32>) -> tensor<f32> {
  %0:3 = norm.moments %x axes([0]) : tensor<32xf32>
  return %0#2 : tensor<f32>
}

// CHECK-LABEL: @collectives_remain
// CHECK: %[[WORLD:.+]] = norm.world
// CHECK: norm.all_reduce moments({{.*}}) over %[[WORLD]]
func.func @collectives_remain(%x: tensor<8x4xf32>) -> tensor<8x4xf32> {
  %comm = norm.world
  %0:4 = norm.sync_batch_norm %x over %comm : tensor<8x4xf32>
  return %0#0 : tensor<8x4xf32>
}
