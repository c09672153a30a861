// RUN: norm-opt %s --norm-lower-lane-scopes --split-input-file --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @halves
// CHECK: %[[TWO:.*]] = arith.maxsi %{{.*}} : vector<2xi32>
// CHECK: %[[LOW:.*]] = vector.extract_strided_slice %[[TWO]] {offsets = [0]
// CHECK: %[[HIGH:.*]] = vector.extract_strided_slice %[[TWO]] {offsets = [1]
// CHECK: arith.maxsi %[[LOW]], %[[HIGH]] : vector<1xi32>
// CHECK: %[[ALL:.*]] = vector.broadcast {{.*}} to vector<4xi32>
// CHECK: return %[[ALL]]
func.func @halves(%x: vector<4xi32>) -> vector<4xi32> {
  %max = norm.all_reduce maxs(%x) within(#norm.scope<lane>) : vector<4xi32>
  return %max : vector<4xi32>
}

// Only lanes with counts of their own need a division.
// CHECK-LABEL: @one_count
// CHECK-NOT: {{arith.divf|norm.all_reduce}}
// CHECK-LABEL: @own_counts
// CHECK: arith.divf
!v = vector<4xf32>
func.func @one_count(%n: f32, %mean: !v, %m2: !v) -> !v {
  %all:3 = norm.all_reduce moments(%n, %mean, %m2) within(#norm.scope<lane>) : f32, !v, !v
  return %all#2 : !v
}
func.func @own_counts(%n: !v, %mean: !v, %m2: !v) -> !v {
  %all:3 = norm.all_reduce moments(%n, %mean, %m2) within(#norm.scope<lane>) : !v, !v, !v
  return %all#2 : !v
}

// CHECK-LABEL: @wider_scope
// CHECK-NEXT: norm.all_reduce
func.func @wider_scope(%x: !v) {
  %sum = norm.all_reduce sum(%x) within(#norm.scope<subgroup, rows = 32>) : !v
  return
}

// -----

func.func @three(%x: vector<3xf32>) {
  // expected-error @+1 {{needs vectors of a power of two of lanes}}
  %sum = norm.all_reduce sum(%x) within(#norm.scope<lane>) : vector<3xf32>
  return
}
