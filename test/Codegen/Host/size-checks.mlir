// RUN: norm-opt %s --norm-insert-size-checks | FileCheck %s

// CHECK-LABEL: @norm
// CHECK: norm_kernel.check %{{.*}}, "'norm.batch_norm' op scale has {0} {{.*}}"
func.func @norm(%x: tensor<2x?xf32>, %g: tensor<?xf32>) -> tensor<2x?xf32> {
  %y:4 = norm.batch_norm %x scale(%g : tensor<?xf32>) : tensor<2x?xf32>
  return %y#0 : tensor<2x?xf32>
}

// CHECK-LABEL: @neighbour
// CHECK: "'linalg.add' op operand 1 has {0} elements on axis 0, but operand 0 has {1} on axis 0"
func.func @neighbour(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = linalg.add ins(%x, %y : tensor<?xf32>, tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @proved
// CHECK: norm_kernel.check %{{.*}}, "argument 0 has the shape {0}x{1}, past the limit
// CHECK-NOT: norm_kernel.check
func.func @proved(%x: tensor<?x4xf32>, %g: tensor<4xf32>) -> tensor<?x4xf32> {
  %y:4 = norm.batch_norm %x scale(%g : tensor<4xf32>) : tensor<?x4xf32>
  return %y#0 : tensor<?x4xf32>
}
