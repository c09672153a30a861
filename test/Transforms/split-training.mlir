// RUN: norm-opt %s --norm-split-training | FileCheck %s

!x = tensor<?x4x3xf32>
!c = tensor<4xf32>

// CHECK-LABEL: @local
// CHECK-SAME: (%[[X:.*]]: tensor<?x4x3xf32>, %[[G:.*]]: tensor<4xf32>)
// CHECK: %[[N:.*]], %[[MEAN:.*]], %[[M2:.*]] = norm.moments %[[X]] axes([0, 2])
// CHECK: %[[VAR:.*]] = linalg.generic {{.*}} ins({{.*}}%[[M2]]
// CHECK: %[[Y:.*]] = norm.batch_norm_inference %[[X]] mean(%[[MEAN]] : {{.*}} variance(%[[VAR]] :
// CHECK-SAME: scale(%[[G]] : {{.*}} epsilon(2.500000e-01)
// CHECK: return %[[Y]], %[[MEAN]], %[[VAR]], %[[N]]
func.func @local(%x: !x, %g: !c) -> (!x, !c, !c, tensor<i64>) {
  %y, %mean, %var, %count = norm.batch_norm %x scale(%g : !c) epsilon(0.25) : !x
  return %y, %mean, %var, %count : !x, !c, !c, tensor<i64>
}

// CHECK-LABEL: @synchronized
// CHECK: norm.moments
// CHECK: %[[ALL:.*]]:3 = norm.all_reduce moments
// CHECK: norm.batch_norm_inference %{{.*}} mean(%[[ALL]]#1 :
func.func @synchronized(%x: !x, %comm: !norm.communicator) -> !x {
  %y:4 = norm.sync_batch_norm %x over %comm : !x
  return %y#0 : !x
}

// CHECK-LABEL: @another_norm
// CHECK-NEXT: norm.group_norm
func.func @another_norm(%x: !x) -> !x {
  %y:3 = norm.group_norm %x groups(2) : !x
  return %y#0 : !x
}
