// RUN: norm-opt %s --norm-lower-tile-reductions | FileCheck %s --implicit-check-not=f64

// Two passes, both about the first row.
// CHECK-LABEL: @moments
// CHECK-SAME: (%[[TILE:.*]]: tensor<8x4xf32>)
// CHECK: %[[FIRST:.*]] = tensor.extract_slice %[[TILE]][0, 0] [1, 4]
// CHECK-COUNT-2: ["reduction", "parallel"]} ins(%[[TILE]], %[[FIRST]]
// CHECK-NOT: norm.moments
func.func @moments(%tile: tensor<8x4xf32>) -> tensor<4xf32> {
  %count, %mean, %m2 = norm.moments %tile axes([0]) : tensor<8x4xf32>
  return %m2 : tensor<4xf32>
}

// CHECK-LABEL: @sum
// CHECK: %[[SUM:.*]] = linalg.generic {{.*}} ["reduction", "parallel"]
// CHECK: return %[[SUM]]
func.func @sum(%tile: tensor<8x4xf32>) -> tensor<4xf32> {
  %sum = norm.sum %tile axes([0]) : tensor<8x4xf32>
  return %sum : tensor<4xf32>
}

// CHECK-LABEL: @not_a_tile
// CHECK-NEXT: norm.sum
func.func @not_a_tile(%x: tensor<?x4xf32>) -> tensor<4xf32> {
  %sum = norm.sum %x axes([0]) : tensor<?x4xf32>
  return %sum : tensor<4xf32>
}
