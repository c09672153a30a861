// RUN: norm-opt %s --test-tile-moments | FileCheck %s
// RUN: norm-opt %s --test-tile-moments --transform-interpreter --canonicalize \
// RUN:   | FileCheck %s --check-prefix=VECTOR --implicit-check-not=linalg.

// CHECK-LABEL: @full
// CHECK: %[[COUNT:.+]] = arith.constant dense<8> : tensor<i64>
// CHECK: %[[RECIPROCAL:.+]] = arith.constant dense<1.250000e-01> : tensor<f32>
// CHECK: %[[FIRST:.+]] = tensor.extract_slice %arg0[0, 0] [1, 16] [1, 1] : tensor<8x16xf32> to tensor<16xf32>
// CHECK: %[[SUM:.+]] = linalg.generic {{.*}} ins(%arg0, %[[FIRST]] :
// CHECK: %[[SHIFT:.+]] = linalg.generic {{.*}} ins(%[[SUM]], %[[RECIPROCAL]] :
// CHECK: %[[M2:.+]] = linalg.generic {{.*}} ins(%arg0, %[[FIRST]], %[[SHIFT]] :
// CHECK:   arith.mulf %[[D:.+]], %[[D]] fastmath<contract>
// CHECK:   arith.addf {{.*}} fastmath<contract>
// CHECK: return %[[COUNT]], %{{.+}}, %[[M2]]

// VECTOR-LABEL: @full
// VECTOR-COUNT-2: vector.multi_reduction <add>, {{.*}} [0] : vector<8x16xf32> to vector<16xf32>
func.func @full(%x: tensor<8x16xf32>) -> (tensor<i64>, tensor<16xf32>, tensor<16xf32>) {
  %0:3 = norm.moments %x axes([0]) : tensor<8x16xf32>
  return %0#0, %0#1, %0#2 : tensor<i64>, tensor<16xf32>, tensor<16xf32>
}

// CHECK-LABEL: @masked
// CHECK: arith.extui %{{.+}} : i1 to i32
// CHECK: arith.divf
// CHECK-NOT: arith.divf
// CHECK: arith.extsi %{{.+}} : i32 to i64

// VECTOR-LABEL: @masked
// VECTOR: vector.multi_reduction <add>, {{.*}} : vector<64xi32> to i32
// VECTOR-COUNT-2: vector.multi_reduction <add>, {{.*}} : vector<64x1xf64> to vector<1xf64>
func.func @masked(%x: tensor<64x1xf64>, %k: tensor<64xi1>) -> (tensor<i64>, tensor<1xf64>, tensor<1xf64>) {
  %0:3 = norm.moments %x axes([0]) mask(%k : tensor<64xi1>) : tensor<64x1xf64>
  return %0#0, %0#1, %0#2 : tensor<i64>, tensor<1xf64>, tensor<1xf64>
}

// CHECK-LABEL: @not_tiles
// CHECK-COUNT-4: norm.moments
func.func @not_tiles(%long: tensor<65x4xf32>, %empty: tensor<0x4xf32>, %dynamic: tensor<8x?xf32>, %x: tensor<8x4xf32>) {
  %0:3 = norm.moments %long axes([0]) : tensor<65x4xf32>
  %1:3 = norm.moments %empty axes([0]) : tensor<0x4xf32>
  %2:3 = norm.moments %dynamic axes([0]) : tensor<8x?xf32>
  %3:3 = norm.moments %x axes([1]) : tensor<8x4xf32>
  return
}

// VECTOR: transform.structured.match
module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %ops = transform.structured.match interface{LinalgOp} in %root : (!transform.any_op) -> !transform.any_op
    transform.structured.vectorize %ops : !transform.any_op
    transform.yield
  }
}
