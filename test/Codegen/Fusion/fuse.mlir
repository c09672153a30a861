// RUN: norm-opt %s --norm-fuse | FileCheck %s --implicit-check-not=linalg.generic --implicit-check-not=norm_kernel.fusion

!x = tensor<8x64xf32>
!rows = tensor<8xf32>
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#over_row = {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
#with_row = {indexing_maps = [#all, #row, #all], iterator_types = ["parallel", "parallel"]}

// A linalg reduction starts a fusion. Its init joins the result once.
// CHECK-LABEL: @largest_magnitude
// CHECK: norm_kernel.fusion sizes [8, 64] reduced [1]
// CHECK-NEXT: ^bb0(%[[X:.*]]: f32, %[[INIT:.*]]: f32)
// CHECK: %[[ABS:.*]] = math.absf %[[X]]
// CHECK: %[[MAX:.*]] = norm_kernel.reduce maximumf(%[[ABS]])
// CHECK: arith.maximumf %[[INIT]], %[[MAX]]
func.func @largest_magnitude(%x: !x, %init: !rows) -> !rows {
  %max = linalg.generic #over_row ins(%x : !x) outs(%init : !rows) {
  ^bb0(%value: f32, %old: f32):
    %magnitude = math.absf %value : f32
    %new = arith.maximumf %old, %magnitude : f32
    linalg.yield %new : f32
  } -> !rows
  return %max : !rows
}

// The sum is a later phase than the maximum, and only the result is stored.
// CHECK-LABEL: @softmax
// CHECK: norm_kernel.fusion {{.*}} axes {{\[}}[0, 1], [0, 1]]
// CHECK: norm_kernel.reduce maximumf
// CHECK: %[[EXP:.*]] = math.exp
// CHECK: norm_kernel.reduce sum(%[[EXP]])
// CHECK: %[[Y:.*]] = arith.divf %[[EXP]],
// CHECK: norm_kernel.yield %[[Y]] : f32
func.func @softmax(%x: !x) -> !x {
  %lowest = arith.constant dense<0xFF800000> : !rows
  %zero = arith.constant dense<0.0> : !rows
  %max = linalg.generic #over_row ins(%x : !x) outs(%lowest : !rows) {
  ^bb0(%value: f32, %old: f32):
    %new = arith.maximumf %old, %value : f32
    linalg.yield %new : f32
  } -> !rows
  %exp = linalg.generic #with_row ins(%x, %max : !x, !rows) outs(%x : !x) {
  ^bb0(%value: f32, %m: f32, %_: f32):
    %shifted = arith.subf %value, %m : f32
    %e = math.exp %shifted : f32
    linalg.yield %e : f32
  } -> !x
  %sum = linalg.generic #over_row ins(%exp : !x) outs(%zero : !rows) {
  ^bb0(%e: f32, %old: f32):
    %new = arith.addf %old, %e : f32
    linalg.yield %new : f32
  } -> !rows
  %y = linalg.generic #with_row ins(%exp, %sum : !x, !rows) outs(%x : !x) {
  ^bb0(%e: f32, %s: f32, %_: f32):
    %share = arith.divf %e, %s : f32
    linalg.yield %share : f32
  } -> !x
  return %y : !x
}

// CHECK-LABEL: @argmax
// CHECK: norm_kernel.fusion sizes [8, 64] reduced [1]
// CHECK: norm_kernel.index [1]
// CHECK: %[[BEST:.*]]:2 = norm_kernel.reduce argmax({{.*}}) : f32, i64 -> f32, i64
// The init's own pair may still win.
// CHECK: %[[WINS:.*]] = arith.cmpf ogt, %[[BEST]]#0,
// CHECK: arith.select %[[WINS]], %[[BEST]]#1,
func.func @argmax(%x: !x, %best: !rows, %at: tensor<8xi64>) -> tensor<8xi64> {
  %found:2 = linalg.generic {indexing_maps = [#all, #row, #row], iterator_types = ["parallel", "reduction"]}
      ins(%x : !x) outs(%best, %at : !rows, tensor<8xi64>) {
  ^bb0(%value: f32, %old: f32, %old_at: i64):
    %j = linalg.index 1 : index
    %here = arith.index_cast %j : index to i64
    %wins = arith.cmpf ogt, %value, %old : f32
    %new = arith.select %wins, %value, %old : f32
    %new_at = arith.select %wins, %here, %old_at : i64
    linalg.yield %new, %new_at : f32, i64
  } -> (!rows, tensor<8xi64>)
  return %found#1 : tensor<8xi64>
}

// As in layer norm's gradient, one read gives sums along the rows and down the columns.
// CHECK-LABEL: @rows_and_columns
// CHECK: norm_kernel.fusion sizes [8, 64] reduced [1]
// CHECK-NEXT: ^bb0(%[[DY:.*]]: f32)
// CHECK-DAG: %[[ROW:.*]] = norm_kernel.reduce sum(%[[DY]]) :
// CHECK-DAG: norm_kernel.reduce sum(%[[DY]]) over kept
// CHECK-DAG: arith.subf %[[DY]], %[[ROW]]
func.func @rows_and_columns(%dy: !x) -> (!x, tensor<64xf32>) {
  %rows = norm.sum %dy axes([1]) : !x
  %dx = linalg.generic #with_row ins(%dy, %rows : !x, !rows) outs(%dy : !x) {
  ^bb0(%value: f32, %sum: f32, %_: f32):
    %centered = arith.subf %value, %sum : f32
    linalg.yield %centered : f32
  } -> !x
  %dbias = norm.sum %dy axes([0]) : !x
  return %dx, %dbias : !x, tensor<64xf32>
}

// Partial results of this body could not be merged.
// CHECK-LABEL: @order_matters
// CHECK-NEXT: linalg.generic
func.func @order_matters(%x: !x, %init: !rows) -> !rows {
  %alternating = linalg.generic #over_row ins(%x : !x) outs(%init : !rows) {
  ^bb0(%value: f32, %old: f32):
    %new = arith.subf %value, %old : f32
    linalg.yield %new : f32
  } -> !rows
  return %alternating : !rows
}

// Each reduction gets a fusion, and collectives keep their order.
// CHECK-LABEL: @order
// CHECK-SAME: %[[FIRST:[^:]*]]: !norm.communicator, %[[SECOND:[^:]*]]: !norm.communicator
// CHECK: norm_kernel.fusion
// CHECK: norm.all_reduce {{.*}} over %[[FIRST]]
// CHECK: norm.all_reduce {{.*}} over %[[SECOND]]
!c = tensor<4xf32>
#id = affine_map<(c) -> (c)>
func.func @order(%first: !norm.communicator, %second: !norm.communicator,
                 %x: tensor<8x4xf32>, %n: tensor<i64>, %other: !c) -> !c {
  %local:3 = norm.moments %x axes([0]) : tensor<8x4xf32>
  %a:3 = norm.all_reduce moments(%local#0, %local#1, %local#2) over %first : tensor<i64>, !c, !c
  %b:3 = norm.all_reduce moments(%n, %other, %other) over %second : tensor<i64>, !c, !c
  %late = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%local#1 : !c) outs(%other : !c) {
  ^bb0(%mean: f32, %_: f32):
    %0 = arith.negf %mean : f32
    linalg.yield %0 : f32
  } -> !c
  return %late : !c
}

// A size that is read through a cast does not force its tensor to be stored.
// CHECK-LABEL: @size_of_cast
// CHECK: norm_kernel.fusion
// CHECK: norm_kernel.reduce moments
!any = tensor<?x?xf32>
func.func @size_of_cast(%x: !any) -> (tensor<?xf32>, index) {
  %square = linalg.generic {indexing_maps = [#all, #all], iterator_types = ["parallel", "parallel"]}
      ins(%x : !any) outs(%x : !any) {
  ^bb0(%a: f32, %_: f32):
    %0 = arith.mulf %a, %a : f32
    linalg.yield %0 : f32
  } -> !any
  %local:3 = norm.moments %square axes([0]) : !any
  %c0 = arith.constant 0 : index
  %cast = tensor.cast %square : !any to tensor<?x4xf32>
  %n = tensor.dim %cast, %c0 : tensor<?x4xf32>
  return %local#1, %n : tensor<?xf32>, index
}

// CHECK-LABEL: @an_index_that_nothing_uses
// CHECK: norm_kernel.fusion
// CHECK-NOT: argmax
// CHECK: norm_kernel.reduce maximumf
func.func @an_index_that_nothing_uses(%x: tensor<8xf32>, %max: tensor<f32>, %at: tensor<i64>)
    -> tensor<f32> {
  %0:2 = linalg.generic {
      indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> ()>, affine_map<(i) -> ()>],
      iterator_types = ["reduction"]}
      ins(%x : tensor<8xf32>) outs(%max, %at : tensor<f32>, tensor<i64>) {
  ^bb0(%term: f32, %old: f32, %old_at: i64):
    %index = linalg.index 0 : index
    %here = arith.index_cast %index : index to i64
    %wins = arith.cmpf ogt, %term, %old : f32
    %new = arith.maximumf %term, %old : f32
    %new_at = arith.select %wins, %here, %old_at : i64
    linalg.yield %new, %new_at : f32, i64
  } -> (tensor<f32>, tensor<i64>)
  return %0#0 : tensor<f32>
}

// The slice is no copy. Its heads are contiguous, and its rows are not.
// CHECK-LABEL: @keys
// CHECK-SAME: %[[QKV:[^:]*]]:
// CHECK-NOT: tensor.extract_slice
// CHECK: norm_kernel.fusion sizes [8, 2, 16] reduced [2] ins(%[[QKV]] :
// CHECK-SAME: strided [0] by [32, 96, 16, 1] batch_invariant
func.func @keys(%qkv: tensor<8x3x2x16xf32>) -> tensor<8x2xf32> {
  %k = tensor.extract_slice %qkv[0, 1, 0, 0] [8, 1, 2, 16] [1, 1, 1, 1]
      : tensor<8x3x2x16xf32> to tensor<8x2x16xf32>
  %sum = norm.sum %k axes([2]) {norm.batch_invariant} : tensor<8x2x16xf32>
  return %sum : tensor<8x2xf32>
}

// CHECK-LABEL: @a_view_that_is_returned
// CHECK-SAME: %[[FLAT:[^:]*]]: tensor<?xf32>, %[[PITCH:[^:]*]]:
// CHECK-NOT: norm_kernel.view
// CHECK: %[[COPY:.*]] = norm_kernel.fusion {{.*}} ins(%[[FLAT]] :
// CHECK-SAME: strided [0] by [0, %[[PITCH]], 1]
// CHECK: return %[[COPY]]
func.func @a_view_that_is_returned(%flat: tensor<?xf32>, %pitch: index, %n: index) -> tensor<?x8xf32> {
  %rows = norm_kernel.view %flat to offset: [0], sizes: [%n, 8], strides: [%pitch, 1]
      : tensor<?xf32> to tensor<?x8xf32>
  return %rows : tensor<?x8xf32>
}
