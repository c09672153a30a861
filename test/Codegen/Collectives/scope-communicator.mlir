// RUN: norm-opt %s --norm-lower-collectives | FileCheck %s

// CHECK-LABEL: @sums
// CHECK-COUNT-2: arith.extf
// CHECK: %[[ALL:.*]]:2 = norm_kernel.exchange "2 sums of {} f{} values"
// CHECK: linalg.generic {{.*}} ins(%[[ALL]]#0 : tensor<?xf64>)
// CHECK: arith.truncf
!s = tensor<?xf32>
func.func @sums(%a: !s, %b: !s, %comm: !norm.communicator) -> (!s, !s) {
  %all:2 = norm.all_reduce sum(%a, %b) over %comm : !s, !s
  return %all#0, %all#1 : !s, !s
}

// CHECK-LABEL: @moments
// CHECK: :6 = norm_kernel.exchange "{} f{} statistics"{{.*}} {verdict}
// CHECK: :5 = norm_kernel.exchange gathers "{}x{} f{} statistics"{{.*}} {verdict}
!d = tensor<2x3xf64>
func.func @moments(%n: tensor<i64>, %s: !s, %d: !d, %comm: !norm.communicator) {
  %summed:3 = norm.all_reduce moments(%n, %s, %s) over %comm : tensor<i64>, !s, !s
  %gathered:3 = norm.all_reduce moments(%n, %d, %d) over %comm : tensor<i64>, !d, !d
  return
}

// CHECK-LABEL: @threads
// CHECK: norm.all_reduce sum
func.func @threads(%x: vector<4xf32>) -> vector<4xf32> {
  %all = norm.all_reduce sum(%x) within(#norm.scope<lane>) : vector<4xf32>
  return %all : vector<4xf32>
}
