// RUN: norm-opt %s --inline --canonicalize | FileCheck %s

!x = tensor<2x2xf32>
!c = tensor<2xf32>

// CHECK-LABEL: @identities_go
// CHECK-NEXT: norm.batch_norm %arg0 :
// CHECK-NEXT: norm.group_norm %{{.*}} groups(2) bias(%arg1 : tensor<2xf32>) :
// CHECK-NEXT: norm.rms_norm %{{.*}} scale(%arg1 : tensor<2xf32>) :
// CHECK-NEXT: norm.batch_norm_grad {{.*}} variance(%arg1 : tensor<2xf32>) :
func.func @identities_go(%x: !x, %c: !c) -> !x {
  %one = arith.constant dense<1.0> : !c
  %stored = arith.constant dense_resource<ones> : !c
  %zero = arith.constant dense<0.0> : tensor<2xf16>
  %0:4 = norm.batch_norm %x scale(%one : !c) bias(%zero : tensor<2xf16>) : !x
  %1:3 = norm.group_norm %0#0 groups(2) scale(%stored : !c) bias(%c : !c) : !x
  %2:2 = norm.rms_norm %1#0 scale(%c : !c) bias(%zero : tensor<2xf16>) : !x
  %3:3 = norm.batch_norm_grad %2#0, %x mean(%c : !c) variance(%c : !c) scale(%one : !c) : !x
  return %3#0 : !x
}

// CHECK-LABEL: @other_constants_stay
// CHECK-COUNT-2: scale({{.*}}) bias(
func.func @other_constants_stay(%x: !x) -> !x {
  %one = arith.constant dense<1.0> : !c
  %zero = arith.constant dense<0.0> : !c
  %some = arith.constant dense<[1.0, 0.0]> : !c
  %elided = arith.constant dense_resource<__elided__> : !c
  %0:3 = norm.layer_norm %x scale(%zero : !c) bias(%one : !c) : !x
  %1:3 = norm.layer_norm %0#0 scale(%some : !c) bias(%elided : !c) : !x
  return %1#0 : !x
}

func.func private @update(%m: !c, %v: !c, %c: !c, %n: tensor<i64>, %f: tensor<f32>) -> (!c, !c) {
  %new:2 = norm.update_running running(%m, %v : !c, !c) batch(%c, %c, %n : !c) factor(%f : tensor<f32>)
  return %new#0, %new#1 : !c, !c
}

// CHECK-LABEL: @frozen_updates_go
// CHECK-NEXT: %[[NEW:.+]], %[[VAR:.+]] = norm.update_running running(%arg0, %arg1 :
// CHECK-NEXT: return %[[NEW]], %[[VAR]]
func.func @frozen_updates_go(%m: !c, %v: !c, %c: !c, %n: tensor<i64>, %f: tensor<f32>) -> (!c, !c) {
  %frozen = arith.constant dense<0.0> : tensor<f32>
  %empty = arith.constant dense<0> : tensor<i64>
  %0:2 = call @update(%m, %v, %c, %n, %frozen) : (!c, !c, !c, tensor<i64>, tensor<f32>) -> (!c, !c)
  %1:2 = call @update(%0#0, %0#1, %c, %empty, %f) : (!c, !c, !c, tensor<i64>, tensor<f32>) -> (!c, !c)
  %2:2 = call @update(%1#0, %1#1, %c, %n, %f) : (!c, !c, !c, tensor<i64>, tensor<f32>) -> (!c, !c)
  return %2#0, %2#1 : !c, !c
}

// CHECK-LABEL: @unused_sums_go
// CHECK: %[[SUM:.+]]:2 = norm.sum %arg0, %arg2 axes([0])
// CHECK: return %[[SUM]]#1, %[[SUM]]#0
func.func @unused_sums_go(%a: tensor<9xf32>, %b: tensor<9xf32>, %c: tensor<9xf32>) -> (tensor<f32>, tensor<f32>) {
  %0:3 = norm.sum %a, %b, %c axes([0]) : tensor<9xf32>
  return %0#2, %0#0 : tensor<f32>, tensor<f32>
}

{-#
  dialect_resources: { builtin: { ones: "0x040000000000803F0000803F" } }
#-}
