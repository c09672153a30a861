// RUN: norm-opt %s --norm-inline | FileCheck %s

// A chain of calls is inlined, and nothing is folded.
// CHECK-LABEL: func.func @chain(
// CHECK-SAME: %[[X:.*]]: f32
// CHECK-NEXT: %[[ONCE:.*]] = arith.negf %[[X]]
// CHECK-NEXT: %[[TWICE:.*]] = arith.negf %[[ONCE]]
// CHECK-NEXT: return %[[TWICE]]
func.func @chain(%x: f32) -> f32 {
  %y = call @twice(%x) : (f32) -> f32
  return %y : f32
}

// CHECK-LABEL: func.func private @twice(
// CHECK-COUNT-2: call @once
func.func private @twice(%x: f32) -> f32 {
  %0 = call @once(%x) : (f32) -> f32
  %1 = call @once(%0) : (f32) -> f32
  return %1 : f32
}

func.func private @once(%x: f32) -> f32 {
  %y = arith.negf %x : f32
  return %y : f32
}

// CHECK-LABEL: func.func @recursive(
// CHECK-NEXT: call @recursive
// CHECK-NEXT: return
func.func @recursive() {
  call @recursive() : () -> ()
  return
}
