// RUN: norm-opt %s --norm-check-supported --split-input-file --verify-diagnostics

// expected-error @+1 {{has no body, so it cannot be compiled}}
func.func private @elsewhere(tensor<f32>) -> tensor<f32>

func.func @main(%x: tensor<f32>) -> tensor<f32> {
  %0 = call @elsewhere(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

// expected-error @+1 {{has several blocks; use the scf dialect for control flow}}
func.func @main(%c: i1, %x: tensor<f32>, %y: tensor<f32>) -> tensor<f32> {
  cf.cond_br %c, ^first, ^second
^first:
  return %x : tensor<f32>
^second:
  %0 = arith.negf %y : tensor<f32>
  return %0 : tensor<f32>
}

// -----

// expected-error @+1 {{'gpu.module' op is inside another module; compile each module by itself}}
gpu.module @mine {}

func.func @main(%x: tensor<f32>) -> tensor<f32> { return %x : tensor<f32> }

// -----

// expected-error @+1 {{takes 'memref<f32>'; use ranked tensors, scalars and communicators}}
func.func @main(%x: memref<f32>) { return }

// -----

// expected-error @+1 {{returns 'f32'; use ranked tensors of integers or floats}}
func.func @main(%x: f32) -> f32 { return %x : f32 }

// -----

func.func @main(%x: tensor<4xi32>) -> tensor<4xi32> {
  // expected-error @+1 {{'linalg.softmax' op is not supported; decompose it}}
  %0 = linalg.softmax dimension(0) ins(%x : tensor<4xi32>) outs(%x : tensor<4xi32>) -> tensor<4xi32>
  return %0 : tensor<4xi32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{computes in 'f8E5M2FNUZ'; use f16, bf16, f32 or f64, or store f8E4M3FN or f8E5M2}}
  %0 = arith.truncf %x : tensor<4xf32> to tensor<4xf8E5M2FNUZ>
  %1 = arith.extf %0 : tensor<4xf8E5M2FNUZ> to tensor<4xf32>
  return %1 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<4xf8E5M2>) -> tensor<4xf8E5M2> {
  // expected-error @+1 {{'arith.addf' op computes in 'f8E5M2', which is only stored; use 'arith.extf' first}}
  %0 = arith.addf %x, %x : tensor<4xf8E5M2>
  return %0 : tensor<4xf8E5M2>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf8E4M3FN> {
  // expected-error @+1 {{rounds upward, but 'f8E4M3FN' only rounds to_nearest_even; drop the rounding mode}}
  %0 = arith.truncf %x upward : tensor<4xf32> to tensor<4xf8E4M3FN>
  return %0 : tensor<4xf8E4M3FN>
}

// -----

func.func @main(%x: tensor<4xi64>) -> tensor<4xi64> {
  // expected-error @+1 {{'arith.extsi' op computes in 'i128'; use integers of 1 to 64 bits}}
  %0 = arith.extsi %x : tensor<4xi64> to tensor<4xi128>
  %1 = arith.divsi %0, %0 : tensor<4xi128>
  %2 = arith.trunci %1 : tensor<4xi128> to tensor<4xi64>
  return %2 : tensor<4xi64>
}

// -----

func.func @main(%x: tensor<4xi8>) -> tensor<4xi8> {
  // expected-error @+1 {{would store a tensor of 'i4'; extend it to i8, i16, i32 or i64}}
  %0 = arith.trunci %x : tensor<4xi8> to tensor<4xi4>
  %1 = arith.divsi %0, %0 : tensor<4xi4>
  %2 = arith.extsi %1 : tensor<4xi4> to tensor<4xi8>
  return %2 : tensor<4xi8>
}

// -----

func.func @main(%x: f32) {
  // expected-error @+1 {{merges threads outside a kernel; reduce tensors with 'norm.moments', 'norm.sum' or linalg}}
  %0 = norm.all_reduce sum(%x) within(#norm.scope<workgroup, rows = 64>) : f32
  return
}

// -----

// The lanes of a vector need no kernel.
func.func @main(%x: f32) {
  %lanes = vector.broadcast %x : f32 to vector<4xf32>
  %0 = norm.all_reduce sum(%lanes) within(#norm.scope<lane>) : vector<4xf32>
  return
}
