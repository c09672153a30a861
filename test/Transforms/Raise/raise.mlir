// RUN: norm-opt %s --norm-raise | FileCheck %s

!x = tensor<8x64xf32>
!rows = tensor<8xf32>
#all = affine_map<(i, j) -> (i, j)>
#row = affine_map<(i, j) -> (i)>
#column = affine_map<(i, j) -> (j)>
#over_row = {indexing_maps = [#all, #row], iterator_types = ["parallel", "reduction"]}
#apply = {indexing_maps = [#all, #row, #column, #all], iterator_types = ["parallel", "parallel"]}

// The scale comes first here, and an activation stays behind the op.
// CHECK-LABEL: @rms
// CHECK-SAME: (%[[X:.*]]: tensor<8x64xf32>, %[[G:.*]]: tensor<64xf32>)
// CHECK-NOT: "reduction"
// CHECK: %[[Y:[a-z0-9_]+]]{{.*}} = norm.rms_norm %[[X]] {{.*}}scale(%[[G]] : {{.*}} epsilon(2.500000e-01)
// CHECK: linalg.generic {{.*}} ins({{.*}}%[[Y]]
// CHECK: math.tanh
func.func @rms(%x: !x, %g: tensor<64xf32>) -> !x {
  %zero = arith.constant dense<0.0> : !rows
  %count = arith.constant 64.0 : f32
  %epsilon = arith.constant 0.25 : f32
  %squares = linalg.generic #over_row ins(%x : !x) outs(%zero : !rows) {
  ^bb0(%value: f32, %old: f32):
    %square = arith.mulf %value, %value : f32
    %new = arith.addf %old, %square : f32
    linalg.yield %new : f32
  } -> !rows
  %y = linalg.generic #apply ins(%x, %squares, %g : !x, !rows, tensor<64xf32>) outs(%x : !x) {
  ^bb0(%value: f32, %sum: f32, %scale: f32, %_: f32):
    %mean = arith.divf %sum, %count : f32
    %guarded = arith.addf %mean, %epsilon : f32
    %inverse = math.rsqrt %guarded : f32
    %scaled = arith.mulf %value, %scale : f32
    %normalized = arith.mulf %scaled, %inverse : f32
    %result = math.tanh %normalized : f32
    linalg.yield %result : f32
  } -> !x
  return %y : !x
}

// CHECK-LABEL: @epsilon_outside_the_root
// CHECK-NOT: norm.
func.func @epsilon_outside_the_root(%x: !x, %g: tensor<64xf32>) -> !x {
  %zero = arith.constant dense<0.0> : !rows
  %count = arith.constant 64.0 : f32
  %epsilon = arith.constant 0.25 : f32
  %squares = linalg.generic #over_row ins(%x : !x) outs(%zero : !rows) {
  ^bb0(%value: f32, %old: f32):
    %square = arith.mulf %value, %value : f32
    %new = arith.addf %old, %square : f32
    linalg.yield %new : f32
  } -> !rows
  %y = linalg.generic #apply ins(%x, %squares, %g : !x, !rows, tensor<64xf32>) outs(%x : !x) {
  ^bb0(%value: f32, %sum: f32, %scale: f32, %_: f32):
    %mean = arith.divf %sum, %count : f32
    %root = math.sqrt %mean : f32
    %guarded = arith.addf %root, %epsilon : f32
    %result = arith.divf %value, %guarded : f32
    linalg.yield %result : f32
  } -> !x
  return %y : !x
}
