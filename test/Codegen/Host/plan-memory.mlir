// RUN: norm-opt %s --norm-plan-memory | FileCheck %s --implicit-check-not=memref.alloc

// CHECK-LABEL: func.func @main(
// CHECK-SAME: %[[X:.*]]: memref<?xf32>, %[[Y:.*]]: memref<?xf32>, %[[WORKSPACE:.*]]: memref<?xi8>)
// CHECK-SAME: norm_kernel.results = 1
// CHECK: "result 0 has {0} elements on axis 0, but must have {1}"
// CHECK: "the context has no workspace; give it {0} bytes"
// CHECK: %[[TEMPORARY:.*]] = memref.view %[[WORKSPACE]]
// CHECK: %[[RESULT:.*]] = memref.reinterpret_cast %[[Y]]
// CHECK: memref.copy %[[TEMPORARY]], %[[RESULT]]

// The result's size, then the workspace's, rounded up to 64 bytes.
// CHECK-LABEL: func.func @main.query(
// CHECK-SAME: %[[X:.*]]: memref<?xf32>) -> (index, index)
// CHECK-NOT: memref.copy
// CHECK: %[[N:.*]] = memref.dim %[[X]]
// CHECK: %[[BYTES:.*]] = arith.muli %{{.*}}, %c64
// CHECK: %[[PEAK:.*]] = arith.maxsi %[[BYTES]]
// CHECK: return %[[N]], %[[PEAK]]
func.func @main(%x: memref<?xf32>) -> memref<?xf32> {
  %c0 = arith.constant 0 : index
  %n = memref.dim %x, %c0 : memref<?xf32>
  %temporary = memref.alloc(%n) : memref<?xf32>
  %y = memref.alloc(%n) : memref<?xf32>
  memref.copy %x, %temporary : memref<?xf32> to memref<?xf32>
  memref.copy %temporary, %y : memref<?xf32> to memref<?xf32>
  return %y : memref<?xf32>
}

// What lives inside a branch shares its place with the other branch's.
// CHECK-LABEL: func.func @branches.query(
// CHECK: %[[BYTES:.*]] = arith.constant 512
// CHECK: return %[[BYTES]]
func.func @branches(%which: i1, %small: memref<16xf32>, %large: memref<128xf32>) {
  scf.if %which {
    %0 = memref.alloc() : memref<16xf32>
    memref.copy %0, %small : memref<16xf32> to memref<16xf32>
  } else {
    %0 = memref.alloc() : memref<128xf32>
    memref.copy %0, %large : memref<128xf32> to memref<128xf32>
  }
  return
}

// A size can be read from a reshaped piece of the workspace.
// CHECK-LABEL: func.func @reshaped.query(
// CHECK-SAME: %[[N:[^:]*]]: index, %{{[^:]*}}: index) -> (index, index)
// CHECK: return %[[N]],
func.func @reshaped(%n: index, %m: index) -> memref<?xf32> {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %half = arith.divui %m, %c2 : index
  %scratch = memref.alloc(%n, %m) : memref<?x?xf32>
  %split = memref.expand_shape %scratch [[0], [1, 2]] output_shape [%n, 2, %half]
      : memref<?x?xf32> into memref<?x2x?xf32>
  %rows = memref.dim %split, %c0 : memref<?x2x?xf32>
  %result = memref.alloc(%rows) : memref<?xf32>
  return %result : memref<?xf32>
}
