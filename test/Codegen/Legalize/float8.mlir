// RUN: norm-opt %s --norm-legalize-floats | FileCheck %s
// RUN: norm-opt %s --norm-set-gpu-target=chip=sm_80 --norm-legalize-floats=gpu | FileCheck %s
// RUN: norm-opt %s --norm-set-gpu-target=chip=sm_90 --norm-legalize-floats=gpu \
// RUN:   | FileCheck %s --check-prefix=PAIRS

// One addition rounds every lane. NaN and overflow share a code.
// CHECK-LABEL: @to_e4m3
//   CHECK-NOT:   arith.{{truncf|select}}
//       CHECK:   arith.addf %{{.*}} : vector<8xf32>
//       CHECK:   %[[CODE:.*]] = arith.trunci %{{.*}} : vector<8xi32> to vector<8xi8>
//       CHECK:   %[[Y:.*]] = arith.bitcast %[[CODE]] : vector<8xi8> to vector<8xf8E4M3FN>
//       CHECK:   return %[[Y]]
func.func @to_e4m3(%x: vector<8xf32>) -> vector<8xf8E4M3FN> {
  %y = arith.truncf %x : vector<8xf32> to vector<8xf8E4M3FN>
  return %y : vector<8xf8E4M3FN>
}

// The instruction takes the upper byte first, and saturates.
// PAIRS-LABEL: @pair
//       PAIRS:   %[[LOW:.*]] = vector.extract %{{.*}}[0]
//       PAIRS:   %[[HIGH:.*]] = vector.extract %{{.*}}[1]
//       PAIRS:   llvm.call_intrinsic "llvm.nvvm.ff.to.e4m3x2.rn"(%[[HIGH]], %[[LOW]])
// PAIRS-COUNT-2: arith.select
func.func @pair(%x: vector<2xf32>) -> vector<2xf8E4M3FN> {
  %y = arith.truncf %x : vector<2xf32> to vector<2xf8E4M3FN>
  return %y : vector<2xf8E4M3FN>
}

// The step to f32 rounds to odd, so that only the last one counts.
// CHECK-LABEL: @from_f64
//       CHECK:   arith.truncf %{{.*}} : f64 to f32
//       CHECK:   arith.ori %{{.*}} : i32
//       CHECK:   arith.addf %{{.*}} : f32
//       CHECK:   arith.bitcast %{{.*}} : i8 to f8E5M2
func.func @from_f64(%x: f64) -> f8E5M2 {
  %y = arith.truncf %x : f64 to f8E5M2
  return %y : f8E5M2
}

// CHECK-LABEL: @from_integer
//       CHECK:   arith.sitofp %{{.*}} : i32 to f32
//       CHECK:   arith.bitcast %{{.*}} : i8 to f8E5M2
func.func @from_integer(%x: i32) -> f8E5M2 {
  %y = arith.sitofp %x : i32 to f8E5M2
  return %y : f8E5M2
}

// An f8E5M2 is the high byte of an f16.
// CHECK-LABEL: @from_e5m2
//       CHECK:   %[[BITS:.*]] = arith.shli %{{.*}} : vector<8xi16>
//       CHECK:   %[[HALF:.*]] = arith.bitcast %[[BITS]] : vector<8xi16> to vector<8xf16>
//       CHECK:   %[[Y:.*]] = arith.extf %[[HALF]] : vector<8xf16> to vector<8xf32>
//       CHECK:   return %[[Y]]
func.func @from_e5m2(%x: vector<8xf8E5M2>) -> vector<8xf32> {
  %y = arith.extf %x : vector<8xf8E5M2> to vector<8xf32>
  return %y : vector<8xf32>
}
