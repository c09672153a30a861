// The fusions that decomposed norms make.
// RUN: norm-opt %s --split-input-file --norm-decompose --norm-fuse --canonicalize \
// RUN:   | FileCheck %s --implicit-check-not=linalg. --implicit-check-not=norm_kernel.fusion

// Axes that nothing tells apart are merged, and the running update rides along.
// CHECK-LABEL: @running
// CHECK: norm_kernel.fusion sizes [8, 4, 30] reduced [0, 2]
// CHECK: norm_kernel.reduce moments
!x = tensor<8x4x5x6xf32>
!c = tensor<4xf32>
func.func @running(%x: !x, %rm: !c, %rv: !c, %f: tensor<f32>) -> (!x, !c, !c) {
  %y, %mean, %var, %count = norm.batch_norm %x : !x
  %new:2 = norm.update_running running(%rm, %rv : !c, !c)
      batch(%mean, %var, %count : !c) factor(%f : tensor<f32>) unbiased
  return %y, %new#0, %new#1 : !x, !c, !c
}

// -----

// Neighbours fuse through group norm's reshapes. The producer is also a result.
// CHECK-LABEL: @neighbours
// CHECK: norm_kernel.fusion sizes [%{{.*}}, 3, 2, 16] reduced [2, 3]
// CHECK-SAME: axes {{\[}}[0, 1, 2, 3], [1, 2], [0, 1, 2, 3], [0, 1, 2, 3]]
// CHECK: %[[SUM:.*]] = arith.addf
// CHECK: norm_kernel.reduce moments(%[[SUM]])
// CHECK: %[[Y:.*]] = math.tanh
// CHECK: norm_kernel.yield %[[Y]], %[[SUM]]
!x = tensor<?x6x16xf32>
#id = affine_map<(n, c, w) -> (n, c, w)>
#elementwise = {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel", "parallel"]}
func.func @neighbours(%x: !x, %g: tensor<6xf32>) -> (!x, !x) {
  %sum = linalg.generic #elementwise ins(%x : !x) outs(%x : !x) {
  ^bb0(%a: f32, %_: f32):
    %0 = arith.addf %a, %a : f32
    linalg.yield %0 : f32
  } -> !x
  %y:3 = norm.group_norm %sum groups(3) scale(%g : tensor<6xf32>) : !x
  %z = linalg.generic #elementwise ins(%y#0 : !x) outs(%x : !x) {
  ^bb0(%a: f32, %_: f32):
    %0 = math.tanh %a : f32
    linalg.yield %0 : f32
  } -> !x
  return %z, %sum : !x, !x
}

// -----

// A collective splits the work. A cast is recomputed rather than stored.
// CHECK-LABEL: @synchronized
// CHECK-SAME: %[[X:[^:]*]]: tensor<8x4xbf16>
// CHECK: %[[LOCAL:.*]]:3 = norm_kernel.fusion {{.*}} ins(%[[X]] :
// CHECK: %[[GLOBAL:.*]]:3 = norm.all_reduce moments(%[[LOCAL]]#0, %[[LOCAL]]#1, %[[LOCAL]]#2)
// CHECK: norm_kernel.fusion sizes [8, 4] reduced [0] ins(%[[X]], %[[GLOBAL]]#1
// CHECK-NOT: norm_kernel.reduce moments
!x = tensor<8x4xf32>
#id = affine_map<(n, c) -> (n, c)>
func.func @synchronized(%x: tensor<8x4xbf16>, %comm: !norm.communicator) -> (!x, tensor<4xf32>) {
  %empty = tensor.empty() : !x
  %wide = linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel", "parallel"]}
      ins(%x : tensor<8x4xbf16>) outs(%empty : !x) {
  ^bb0(%a: bf16, %_: f32):
    %0 = arith.extf %a : bf16 to f32
    linalg.yield %0 : f32
  } -> !x
  %y, %mean, %var, %count = norm.sync_batch_norm %wide over %comm : !x
  return %y, %var : !x, tensor<4xf32>
}

// -----

// Layer norm's gradient is one fusion, with dscale and dbias.
// CHECK-LABEL: @gradient
// CHECK: norm_kernel.fusion sizes [8, 64] reduced [1]
// CHECK-COUNT-2: norm_kernel.reduce sum({{.*}}) over kept
!x = tensor<8x64xf32>
!rows = tensor<8xf32>
!c = tensor<64xf32>
func.func @gradient(%dy: !x, %x: !x, %mean: !rows, %var: !rows, %g: !c) -> (!x, !c, !c) {
  %dx, %dscale, %dbias = norm.layer_norm_grad %dy, %x
      mean(%mean : !rows) variance(%var : !rows) scale(%g : !c) : !x
  return %dx, %dscale, %dbias : !x, !c, !c
}
