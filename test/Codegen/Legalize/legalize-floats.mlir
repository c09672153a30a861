// RUN: norm-opt %s --norm-legalize-floats | FileCheck %s --check-prefixes=CHECK,CPU
// RUN: norm-opt %s --norm-legalize-floats=gpu | FileCheck %s --check-prefixes=CHECK,GPU

// Only a GPU has an instruction for a power of two.
// CHECK-LABEL: @exp_f32
//         GPU:   math.exp2
//   CHECK-NOT:   math.exp
//         CPU:   arith.shli
//       CHECK:   return
func.func @exp_f32(%x: vector<4xf32>) -> vector<4xf32> {
  %y = math.exp %x : vector<4xf32>
  return %y : vector<4xf32>
}

// CHECK-LABEL: @estimates
//         GPU:   llvm.nvvm.ex2.approx.ftz
//         GPU:   llvm.nvvm.rcp.approx.ftz
//         GPU:   llvm.nvvm.rsqrt.approx
//     CPU-NOT:   afn
//       CHECK:   return
func.func @estimates(%x: f32) -> f32 {
  %0 = math.exp %x fastmath<afn> : f32
  %1 = arith.divf %x, %0 fastmath<afn> : f32
  %2 = math.rsqrt %1 fastmath<afn> : f32
  return %2 : f32
}

// CHECK-LABEL: @bf16_pairs
//         GPU:   arith.shli {{.*}} : vector<4xi32>
//         GPU:   arith.andi {{.*}} : vector<4xi32>
//         CPU:   arith.extf
func.func @bf16_pairs(%x: vector<8xbf16>) -> vector<8xf32> {
  %y = arith.extf %x : vector<8xbf16> to vector<8xf32>
  return %y : vector<8xf32>
}

// CHECK-LABEL: @exp2_f64
//   CHECK-NOT:   math.exp
//       CHECK:   return
func.func @exp2_f64(%x: f64) -> f64 {
  %y = math.exp2 %x : f64
  return %y : f64
}

// A CPU computes bf16 in f32. Each result is rounded, unless its op may contract.
// CHECK-LABEL: @bf16
//         CPU:   %[[SUM:.*]] = arith.addf %{{.*}} : f32
//         CPU:   arith.truncf %[[SUM]]{{( fastmath<none>)?}} : f32 to bf16
//         CPU:   %[[PRODUCT:.*]] = arith.mulf %{{.*}} : f32
//         CPU:   arith.truncf %[[PRODUCT]] fastmath<contract> : f32 to bf16
//         GPU:   arith.addf %{{.*}} : bf16
func.func @bf16(%x: bf16) -> bf16 {
  %0 = arith.addf %x, %x : bf16
  %1 = arith.mulf %0, %x fastmath<contract> : bf16
  return %1 : bf16
}

// CHECK-LABEL: @rounding_mode
//   CHECK-NOT:   toward_zero
//       CHECK:   return
func.func @rounding_mode(%x: f32) -> f16 {
  %0 = arith.truncf %x toward_zero : f32 to f16
  return %0 : f16
}
