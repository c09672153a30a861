// RUN: norm-opt %s --norm-decompose-softmax | FileCheck %s

// CHECK-LABEL: @columns
// CHECK: iterator_types = ["reduction", "parallel"]
// CHECK: arith.maxnumf
// CHECK-NOT: linalg.softmax
func.func @columns(%x: tensor<?x4xf32>) -> tensor<?x4xf32> {
  %y = linalg.softmax dimension(0) ins(%x : tensor<?x4xf32>)
      outs(%x : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK-LABEL: @integers
// CHECK: linalg.softmax
func.func @integers(%x: tensor<4xi32>) -> tensor<4xi32> {
  %y = linalg.softmax dimension(0) ins(%x : tensor<4xi32>)
      outs(%x : tensor<4xi32>) -> tensor<4xi32>
  return %y : tensor<4xi32>
}
