// RUN: norm-opt %s --norm-decompose --mlir-print-local-scope \
// RUN:   | FileCheck %s --implicit-check-not='= norm.' --implicit-check-not=reduction

!x = tensor<?x6x5xf32>
!c = tensor<6xf32>
!s = tensor<?x2xf32>
!k = tensor<?x5xi1>

// CHECK-LABEL: @batch_norm
// CHECK: %[[R:.+]] = linalg.generic {{.*}} ins(%arg3 :
// CHECK: %[[WEIGHTED:.+]] = linalg.generic {{.*}} ins(%arg0, %arg1, %arg2, %[[R]] :
// CHECK: %[[SUM:.+]]:2 = norm.sum %arg0, %[[WEIGHTED]] axes([0, 2])
// CHECK: %[[SHIFT:.+]] = linalg.generic {{.*}} ins(%[[SUM]]#0,
// CHECK: %[[SLOPE:.+]] = linalg.generic {{.*}} ins(%[[SUM]]#1,
// CHECK: %[[DX:.+]] = linalg.generic {{.*}} ins(%arg0, %[[SHIFT]], %arg1, %arg2, %[[SLOPE]],
// CHECK-COUNT-2: arith.subf
// CHECK-NEXT: arith.mulf {{.*}} fastmath<contract>
// CHECK-NEXT: arith.subf {{.*}} fastmath<contract>
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: linalg.yield
// CHECK: return %[[DX]], %[[SUM]]#1, %[[SUM]]#0
func.func @batch_norm(%dy: !x, %x: !x, %m: !c, %v: !c, %g: !c) -> (!x, !c, !c) {
  %0:3 = norm.batch_norm_grad %dy, %x mean(%m : !c) variance(%v : !c) scale(%g : !c) : !x
  return %0#0, %0#1, %0#2 : !x, !c, !c
}

// CHECK-LABEL: @parameter_gradients_stay_local
// CHECK: %[[SUM:.+]]:2 = norm.sum
// CHECK: %[[ALL:.+]]:2 = norm.all_reduce sum(%[[SUM]]#0, %[[SUM]]#1) over %arg4
// CHECK: ins(%[[ALL]]#0, %arg3 :
// CHECK: return %{{.+}}, %[[SUM]]#1, %[[SUM]]#0
func.func @parameter_gradients_stay_local(%x: !x, %s: !c, %k: !k, %n: tensor<i64>, %comm: !norm.communicator) -> (!x, !c, !c) {
  %0:3 = norm.sync_batch_norm_grad %x, %x over %comm mean(%s : !c) variance(%s : !c) count(%n) mask(%k : !k) : !x
  return %0#0, %0#1, %0#2 : !x, !c, !c
}

// CHECK-LABEL: @a_mask_is_counted
// CHECK-COUNT-2: arith.select
// CHECK: norm.sum %{{.+}}, %{{.+}} axes([0, 2])
// CHECK: %[[ONES:.+]] = linalg.generic {{.*}} ins(%arg2 :
// CHECK: norm.sum %[[ONES]] axes([0, 1]) : tensor<?x5xf32>
func.func @a_mask_is_counted(%x: !x, %s: !c, %k: !k) -> !x {
  %0:3 = norm.batch_norm_grad %x, %x mean(%s : !c) variance(%s : !c) mask(%k : !k) : !x
  return %0#0 : !x
}

// CHECK-LABEL: @group_norm_sums_the_data_once
// CHECK: %[[SUM:.+]]:2 = norm.sum {{.*}} axes([3]) : tensor<?x2x3x5xf32>
// CHECK: norm.sum {{.*}} axes([2]) : tensor<?x2x3xf32>
// CHECK: norm.sum %[[SUM]]#1, %[[SUM]]#0 axes([0]) : tensor<?x2x3xf32>
// CHECK-COUNT-2: tensor.collapse_shape {{.*}} into tensor<6xf32>
func.func @group_norm_sums_the_data_once(%x: !x, %s: !s, %g: !c) -> (!x, !c, !c) {
  %0:3 = norm.group_norm_grad %x, %x groups(2) mean(%s : !s) variance(%s : !s) scale(%g : !c) : !x
  return %0#0, %0#1, %0#2 : !x, !c, !c
}

// CHECK-LABEL: @inference_needs_no_sum_for_dx
// CHECK: %[[R:.+]] = linalg.generic {{.*}} ins(%arg2 :
// CHECK: norm.sum
// CHECK: %[[DX:.+]] = linalg.generic {{.*}} ins(%arg0, %[[R]] :
// CHECK: return %[[DX]]
func.func @inference_needs_no_sum_for_dx(%dy: !x, %x: !x, %s: !c) -> !x {
  %0:3 = norm.batch_norm_inference_grad %dy, %x mean(%s : !c) variance(%s : !c) : !x
  return %0#0 : !x
}

// CHECK-LABEL: @layer_norm_sums_both_ways
// CHECK: norm.sum {{.*}} axes([1]) : tensor<?x2xf32>
// CHECK: norm.sum {{.*}} axes([0]) : tensor<?x2xf32>
func.func @layer_norm_sums_both_ways(%x: !s, %s: tensor<?xf32>) -> !s {
  %0:3 = norm.layer_norm_grad %x, %x mean(%s : tensor<?xf32>) variance(%s : tensor<?xf32>) : !s
  return %0#0 : !s
}

// CHECK-LABEL: @fisher
// CHECK: norm.moments %arg1 axes([0, 2])
// CHECK: norm.sum {{.*}} axes([2])
// CHECK: %[[G:.+]] = tensor.collapse_shape {{.*}} tensor<?x2x6xf32> into tensor<?x12xf32>
// CHECK: %[[PRODUCTS:.+]] = linalg.generic {{.*}} ins(%[[G]], %[[G]] :
// CHECK: norm.sum %[[PRODUCTS]] axes([0]) : tensor<?x12x12xf32>
func.func @fisher(%dy: !x, %x: !x) -> tensor<12x12xf32> {
  %0 = norm.batch_norm_fisher %dy, %x : !x
  return %0 : tensor<12x12xf32>
}
