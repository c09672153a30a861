// RUN: norm-opt %s --resolve-ranked-shaped-type-result-dims --cse | FileCheck %s

!x = tensor<?x?x?xf32>
!c = tensor<?xf32>

// CHECK-LABEL: @sizes_come_from_operands
// CHECK-DAG: %[[N:.+]] = tensor.dim %arg0, %c0
// CHECK-DAG: %[[C:.+]] = tensor.dim %arg0, %c1
// CHECK-DAG: %[[W:.+]] = tensor.dim %arg0, %c2
// CHECK-DAG: %[[R:.+]] = tensor.dim %arg2, %c0
// CHECK: return %[[N]], %[[W]], %[[C]], %[[N]], %[[C]], %[[R]], %[[C]]
func.func @sizes_come_from_operands(%x: !x, %c: !c, %r: !c, %f: tensor<f32>, %comm: !norm.communicator)
    -> (index, index, index, index, index, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index

  %batch:4 = norm.batch_norm %x feature_axes([2]) : !x
  %0 = tensor.dim %batch#0, %c0 : !x
  %1 = tensor.dim %batch#2, %c0 : !c

  %sync:4 = norm.sync_batch_norm %x over %comm : !x
  %2 = tensor.dim %sync#1, %c0 : !c

  %group:3 = norm.group_norm %x groups(2) : !x
  %3 = tensor.dim %group#1, %c0 : tensor<?x2xf32>

  %y = norm.batch_norm_inference %x mean(%c : !c) variance(%c : !c) : !x
  %4 = tensor.dim %y, %c1 : !x

  %new:2 = norm.update_running running(%c, %r : !c, !c) batch(%c, %c, %batch#3 : !c) factor(%f : tensor<f32>)
  %5 = tensor.dim %new#1, %c0 : !c

  %local:3 = norm.moments %x axes([0, 2]) : !x
  %all:3 = norm.all_reduce moments(%local#0, %local#1, %local#2) over %comm : tensor<i64>, !c, !c
  %6 = tensor.dim %all#2, %c0 : !c
  return %0, %1, %2, %3, %4, %5, %6 : index, index, index, index, index, index, index
}

// CHECK-LABEL: @sizes_of_derivatives
// CHECK-DAG: %[[N:.+]] = tensor.dim %arg1, %c0
// CHECK-DAG: %[[C:.+]] = tensor.dim %arg1, %c1
// CHECK-DAG: %[[W:.+]] = tensor.dim %arg1, %c2
// CHECK-DAG: %[[BOTH:.+]] = arith.muli %[[C]], %c2
// CHECK: return %[[W]], %[[N]], %[[BOTH]]
func.func @sizes_of_derivatives(%dy: !x, %x: !x, %s: tensor<?x?xf32>) -> (index, index, index) {
  %c0 = arith.constant 0 : index
  %rms:3 = norm.rms_norm_grad %dy, %x mean_square(%s : tensor<?x?xf32>) : !x
  %0 = tensor.dim %rms#1, %c0 : !c
  %sum = norm.sum %x axes([1, 2]) : !x
  %1 = tensor.dim %sum, %c0 : !c
  %fisher = norm.batch_norm_fisher %dy, %x diagonal : !x
  %2 = tensor.dim %fisher, %c0 : !c
  return %0, %1, %2 : index, index, index
}
