// RUN: norm-opt %s --norm-define-edge-cases | FileCheck %s

// CHECK-LABEL: @guards_a_divisor
//  CHECK-SAME:   %[[X:.*]]: i32, %[[Y:.*]]: i32
//       CHECK:   %[[SAFE:.*]] = arith.select %{{.*}}, %c1_i32, %[[Y]]
//       CHECK:   arith.divui %[[X]], %[[SAFE]] : i32
func.func @guards_a_divisor(%x: i32, %y: i32) -> i32 {
  %0 = arith.divui %x, %y exact : i32
  return %0 : i32
}

// CHECK-LABEL: @leaves_a_harmless_constant
//   CHECK-NOT:   arith.select
//       CHECK:   return
func.func @leaves_a_harmless_constant(%x: i32) -> i32 {
  %c3 = arith.constant 3 : i32
  %0 = arith.divsi %x, %c3 : i32
  %1 = arith.shli %0, %c3 : i32
  return %1 : i32
}

// CHECK-LABEL: @keeps_only_contract
//       CHECK:   arith.mulf %{{.*}} fastmath<contract>
func.func @keeps_only_contract(%x: f32) -> f32 {
  %0 = arith.mulf %x, %x fastmath<fast> : f32
  return %0 : f32
}

// CHECK-LABEL: @keeps_a_narrowing_cast
//       CHECK:   arith.trunci %{{.*}} : i64 to i8
func.func @keeps_a_narrowing_cast(%x: index) -> index {
  %0 = arith.index_cast %x : index to i8
  %1 = arith.index_cast %0 : i8 to index
  return %1 : index
}

// CHECK-LABEL: @keeps_the_rest_of_a_diagonal
//       CHECK: ^bb0(%[[NEW:.*]]: f32, %[[OLD:.*]]: f32)
//       CHECK:   norm_kernel.overwrite %[[OLD]] with %[[NEW]]
func.func @keeps_the_rest_of_a_diagonal(%x: tensor<3x3xf32>, %y: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i, i)>, affine_map<(i) -> (i, i)>],
      iterator_types = ["parallel"]}
      ins(%x : tensor<3x3xf32>) outs(%y : tensor<3x3xf32>) {
  ^bb0(%new: f32, %old: f32):
    linalg.yield %new : f32
  } -> tensor<3x3xf32>
  return %0 : tensor<3x3xf32>
}
