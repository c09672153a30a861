// RUN: norm-opt %s --cse --canonicalize --loop-invariant-code-motion | FileCheck %s

!x = tensor<2x4xf32>
!c = tensor<4xf32>
!v = vector<4xf32>

// CHECK-LABEL: @unused_local_ops_go
// CHECK-NEXT: return
func.func @unused_local_ops_go(%x: !x, %c: !c, %f: tensor<f32>, %v: !v) {
  %0:4 = norm.batch_norm %x : !x
  %1:3 = norm.group_norm %x groups(2) : !x
  %2 = norm.batch_norm_inference %x mean(%c : !c) variance(%c : !c) : !x
  %3:2 = norm.update_running running(%c, %c : !c, !c) batch(%c, %c, %0#3 : !c) factor(%f : tensor<f32>)
  %4:3 = norm.moments %x axes([0]) : !x
  %5:3 = norm.all_reduce moments(%v, %v, %v) within(#norm.scope<lane>) : !v, !v, !v
  %6 = norm.world
  %7:3 = norm.batch_norm_grad %x, %x mean(%c : !c) variance(%c : !c) : !x
  %8 = norm.batch_norm_fisher %x, %x : !x
  %9:2 = norm.rms_norm %x : !x
  return
}

// They are unused, duplicated and loop-invariant.
// CHECK-LABEL: @collectives_stay
// CHECK: scf.for
// CHECK-COUNT-2: norm.sync_batch_norm
// CHECK-COUNT-2: norm.all_reduce {{.*}} over
// CHECK-COUNT-2: norm.all_reduce {{.*}} within
// CHECK-NEXT: norm.sync_batch_norm_grad
// CHECK-COUNT-2: norm.group_norm {{.*}} over
// CHECK-NEXT: }
func.func @collectives_stay(%x: !x, %n: tensor<i64>, %c: !c, %v: !v, %comm: !norm.communicator, %i: index, %j: index) {
  scf.for %k = %i to %j step %j {
    %0:4 = norm.sync_batch_norm %x over %comm : !x
    %1:4 = norm.sync_batch_norm %x over %comm : !x
    %2:3 = norm.all_reduce moments(%n, %c, %c) over %comm : tensor<i64>, !c, !c
    %3:3 = norm.all_reduce moments(%n, %c, %c) over %comm : tensor<i64>, !c, !c
    %4:3 = norm.all_reduce moments(%v, %v, %v) within(#norm.scope<subgroup, rows = 32>) : !v, !v, !v
    %5:3 = norm.all_reduce moments(%v, %v, %v) within(#norm.scope<subgroup, rows = 32>) : !v, !v, !v
    %6:3 = norm.sync_batch_norm_grad %x, %x over %comm mean(%c : !c) variance(%c : !c) count(%n) : !x
    %7:3 = norm.group_norm %x groups(2) over %comm : !x
    %8:3 = norm.group_norm %x groups(2) over %comm : !x
  }
  return
}
