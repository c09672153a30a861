// RUN: norm-opt %s --norm-decompose --mlir-print-local-scope | FileCheck %s --implicit-check-not='= norm.'

// CHECK-LABEL: @batch_norm
// CHECK-SAME: (%[[X:.+]]: tensor<?x4x5xbf16>, %[[G:.+]]: tensor<4xf16>, %[[B:.+]]: tensor<4xf64>)
// CHECK: %[[COUNT:.+]], %[[MEAN:.+]], %[[M2:.+]] = norm.moments %[[X]] axes([0, 2])
// CHECK: %[[VAR:.+]] = linalg.generic {{.*}} ins(%[[M2]], %[[COUNT]] :
// CHECK:   arith.maxsi
// CHECK:   arith.divf
// CHECK: %[[R:.+]] = linalg.generic {{.*}} ins(%[[VAR]] :
// CHECK:   arith.addf
// CHECK:   math.rsqrt %{{.+}} fastmath<afn>
// CHECK: %[[GAIN:.+]] = linalg.generic {{.*}} ins(%[[R]], %[[G]] :
// CHECK:   arith.mulf
// CHECK: %[[Y:.+]] = linalg.generic {{.*}} ins(%[[X]], %[[MEAN]], %[[GAIN]], %[[B]] :
// CHECK:   %[[D:.+]] = arith.subf
// CHECK:   %[[SCALED:.+]] = arith.mulf %[[D]], %{{.+}} fastmath<contract> : f32
// CHECK:   %[[SHIFTED:.+]] = arith.addf %[[SCALED]], %{{.+}} fastmath<contract> : f32
// CHECK:   arith.truncf %[[SHIFTED]] : f32 to bf16
// CHECK: return %[[Y]], %[[MEAN]], %[[VAR]], %[[COUNT]]
func.func @batch_norm(%x: tensor<?x4x5xbf16>, %g: tensor<4xf16>, %b: tensor<4xf64>)
    -> (tensor<?x4x5xbf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>) {
  %0:4 = norm.batch_norm %x scale(%g : tensor<4xf16>) bias(%b : tensor<4xf64>) : tensor<?x4x5xbf16>
  return %0#0, %0#1, %0#2, %0#3 : tensor<?x4x5xbf16>, tensor<4xf32>, tensor<4xf32>, tensor<i64>
}

// CHECK-LABEL: @sync_batch_norm
// CHECK: %[[COUNT:.+]], %[[MEAN:.+]], %[[M2:.+]] = norm.moments %arg0 axes([0])
// CHECK: %[[ALL:.+]]:3 = norm.all_reduce moments(%[[COUNT]], %[[MEAN]], %[[M2]]) over %arg1
// CHECK: linalg.generic {{.*}} ins(%[[ALL]]#2, %[[ALL]]#0 :
// CHECK: %[[Y:.+]] = linalg.generic {{.*}} ins(%arg0, %[[ALL]]#1,
// CHECK: return %[[Y]], %[[ALL]]#0
func.func @sync_batch_norm(%x: tensor<?x4xf32>, %comm: !norm.communicator) -> (tensor<?x4xf32>, tensor<i64>) {
  %0:4 = norm.sync_batch_norm %x over %comm : tensor<?x4xf32>
  return %0#0, %0#3 : tensor<?x4xf32>, tensor<i64>
}

// CHECK-LABEL: @group_norm
// CHECK: %[[X:.+]] = tensor.expand_shape %arg0 {{.*}} into tensor<2x7x3x?xf32>
// CHECK: %[[G:.+]] = tensor.expand_shape %arg1 {{.*}} into tensor<3x4xf32>
// CHECK: norm.moments %[[X]] axes([1, 3])
// CHECK: %[[Y:.+]] = linalg.generic {{.*}} -> (d0, d2)>, {{.*}} -> (d0, d2)>, {{.*}} -> (d2, d3)>
// CHECK-SAME: ins(%[[X]], %{{.+}}, %{{.+}}, %[[G]] :
// CHECK: tensor.collapse_shape %[[Y]] {{.*}} into tensor<2x7x?xf32>
func.func @group_norm(%x: tensor<2x7x?xf32>, %g: tensor<12xf32>) -> tensor<2x7x?xf32> {
  %0:3 = norm.group_norm %x groups(3) channel_axis(2) scale(%g : tensor<12xf32>) : tensor<2x7x?xf32>
  return %0#0 : tensor<2x7x?xf32>
}

// CHECK-LABEL: @inference_keeps_nan_in_max_mode
// CHECK: %[[R:.+]] = linalg.generic {{.*}} ins(%arg2 :
// CHECK:   %[[V:.+]] = arith.extf %{{.+}} : f16 to f64
// CHECK:   %[[EPSILON:.+]] = arith.constant 1.000000e-03 : f64
// CHECK:   arith.maximumf %[[V]], %[[EPSILON]]
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg1, %[[R]] :
func.func @inference_keeps_nan_in_max_mode(%x: tensor<2x4xf64>, %m: tensor<4xf16>, %v: tensor<4xf16>) -> tensor<2x4xf64> {
  %y = norm.batch_norm_inference %x mean(%m : tensor<4xf16>) variance(%v : tensor<4xf16>)
      epsilon(1.0e-3) epsilon_mode(max) : tensor<2x4xf64>
  return %y : tensor<2x4xf64>
}

// CHECK-LABEL: @update_running_in_the_widest_type
// CHECK: linalg.generic {{.*}} ins(%arg0, %arg2, %arg1, %arg3, %arg4, %arg5 :
// CHECK: ^bb0(%[[OLD:[^:]+]]: f16,
// CHECK-NOT: arith.divf
// CHECK:   %[[NEW:.+]] = arith.truncf %{{.+}} : f32 to f16
// CHECK:   arith.select %{{.+}}, %[[NEW]], %[[OLD]] : f16
// CHECK:   arith.sitofp %{{.+}} : i64 to f64
// CHECK:   arith.divf {{.*}} : f64
func.func @update_running_in_the_widest_type(
    %rm: tensor<4xf16>, %rv: tensor<4xf64>, %m: tensor<4xf32>, %v: tensor<4xf32>,
    %n: tensor<i64>, %f: tensor<f32>) -> (tensor<4xf16>, tensor<4xf64>) {
  %0:2 = norm.update_running running(%rm, %rv : tensor<4xf16>, tensor<4xf64>)
      batch(%m, %v, %n : tensor<4xf32>) factor(%f : tensor<f32>) unbiased
  return %0#0, %0#1 : tensor<4xf16>, tensor<4xf64>
}

// CHECK-LABEL: @masks_select
// CHECK: norm.moments %arg0 axes([0]) mask(%arg1
// CHECK: linalg.generic {{.*}} ins(%arg0, %{{.+}}, %{{.+}}, %arg1 :
// CHECK:   %[[Y:.+]] = arith.select
// CHECK:   linalg.yield %[[Y]]
func.func @masks_select(%x: tensor<8x4xf32>, %k: tensor<8xi1>) -> tensor<8x4xf32> {
  %0:4 = norm.batch_norm %x mask(%k : tensor<8xi1>) : tensor<8x4xf32>
  return %0#0 : tensor<8x4xf32>
}

// CHECK-LABEL: @layer_norm_scales_each_element
// CHECK: %{{.+}}, %[[MEAN:.+]], %{{.+}} = norm.moments %arg0 axes([1, 2])
// CHECK: linalg.generic {{.*}} -> (d0)>, {{.*}} -> (d0)>, {{.*}} -> (d1, d2)>, {{.*}} ins(%arg0, %[[MEAN]], %{{.+}}, %arg1 :
func.func @layer_norm_scales_each_element(%x: tensor<8x3x4xf32>, %g: tensor<3x4xf32>) -> tensor<8x3x4xf32> {
  %0:3 = norm.layer_norm %x first_axis(1) scale(%g : tensor<3x4xf32>) : tensor<8x3x4xf32>
  return %0#0 : tensor<8x3x4xf32>
}

// CHECK-LABEL: @rms_norm_squares_in_the_wide_type
// CHECK: %[[SQUARES:.+]] = linalg.generic {{.*}} ins(%arg0 :
// CHECK:   arith.mulf {{.*}} : f32
// CHECK: norm.sum %[[SQUARES]] axes([1])
// CHECK-NOT: arith.subf
// CHECK: return
func.func @rms_norm_squares_in_the_wide_type(%x: tensor<8x4xf16>) -> tensor<8x4xf16> {
  %0:2 = norm.rms_norm %x : tensor<8x4xf16>
  return %0#0 : tensor<8x4xf16>
}
