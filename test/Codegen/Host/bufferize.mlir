// RUN: norm-opt %s --norm-bufferize | FileCheck %s --implicit-check-not=memref.copy

!t = tensor<4xf32>

// CHECK-LABEL: @argument_as_init
// CHECK-SAME: (%[[X:.*]]: memref<4xf32>)
// CHECK: %[[Y:.*]] = memref.alloc()
// CHECK: linalg.negf ins(%[[X]] : memref<4xf32>) outs(%[[Y]] :
// CHECK: return %[[Y]]
func.func @argument_as_init(%x: !t) -> !t {
  %y = linalg.negf ins(%x : !t) outs(%x : !t) -> !t
  return %y : !t
}

// CHECK-LABEL: @returned_twice
// CHECK: linalg.fill {{.*}} outs(%[[FIRST:.*]] :
// CHECK: linalg.copy ins(%[[FIRST]] : memref<4xf32>) outs(%[[SECOND:.*]] :
// CHECK: return %[[FIRST]], %[[SECOND]]
func.func @returned_twice(%value: f32) -> (!t, !t) {
  %empty = tensor.empty() : !t
  %y = linalg.fill ins(%value : f32) outs(%empty : !t) -> !t
  return %y, %y : !t, !t
}

// A carried value has one buffer for all turns.
// CHECK-LABEL: @loop
// CHECK: %[[CARRIED:.*]] = memref.alloc()
// CHECK: scf.for
// CHECK: linalg.negf ins(%[[CARRIED]] : memref<4xf32>) outs(%[[NEW:.*]] :
// CHECK: linalg.copy ins(%[[NEW]] : memref<4xf32>) outs(%[[CARRIED]] :
// CHECK: return %[[CARRIED]]
func.func @loop(%x: !t, %first: index, %end: index, %step: index) -> !t {
  %y = scf.for %i = %first to %end step %step iter_args(%old = %x) -> !t {
    %empty = tensor.empty() : !t
    %new = linalg.negf ins(%old : !t) outs(%empty : !t) -> !t
    scf.yield %new : !t
  }
  return %y : !t
}
