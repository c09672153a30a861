// RUN: norm-opt %s --norm-find-overwrites | FileCheck %s --implicit-check-not=overwrites

!m = memref<4x4xf32>

// Each element is read by the worker that then writes it.
// CHECK-LABEL: @in_place
func.func @in_place(%x: !m) -> !m {
  %y = memref.alloc() : !m
  norm_kernel.fusion sizes [4, 4] reduced [1] ins(%x : !m) outs(%y : !m) axes [[0, 1], [0, 1]] {
  ^bb0(%value: f32):
    %sum = norm_kernel.reduce sum(%value) : f32 -> f32
    %share = arith.divf %value, %sum : f32
    norm_kernel.yield %share : f32
  }
  return %y : !m
}

// Argument 1 is done with, so result 0 is refused only the rest of the list.
// CHECK-LABEL: @read_later
// CHECK-SAME: norm_kernel.overwrites = array<i64: 1, 0, 0, 1, 2>
func.func @read_later(%late: !m, %early: !m) -> (!m, !m) {
  %first = memref.alloc() : !m
  %second = memref.alloc() : !m
  linalg.copy ins(%early : !m) outs(%first : !m)
  linalg.copy ins(%late : !m) outs(%second : !m)
  return %first, %second : !m, !m
}

// CHECK-LABEL: @transposed
// CHECK-SAME: norm_kernel.overwrites = array<i64: 0, 0, 0, 1>
func.func @transposed(%x: !m) -> !m {
  %y = memref.alloc() : !m
  linalg.transpose ins(%x : !m) outs(%y : !m) permutation = [1, 0]
  return %y : !m
}
