// RUN: norm-opt %s --norm-legalize-cpu-vectors | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: norm-opt %s --norm-set-cpu-target=features=+avx512bw,+avx512bf16 --norm-legalize-cpu-vectors \
// RUN:   | FileCheck %s --check-prefixes=CHECK,AVX512

module attributes {norm_kernel.target = #norm_kernel.cpu<vector_bits = 256, cache_bytes = 1000000, features = "+avx2">} {
  // CHECK-LABEL: @masked
  // AVX2: vector.load {{.*}} vector<3xf32>
  // AVX512: vector.maskedload
  func.func @masked(%m: memref<?xf32>, %i: index, %rest: vector<8xf32>) -> vector<8xf32> {
    %mask = vector.constant_mask [3] : vector<8xi1>
    %x = vector.maskedload %m[%i], %mask, %rest : memref<?xf32>, vector<8xi1>, vector<8xf32> into vector<8xf32>
    return %x : vector<8xf32>
  }

  // CHECK-LABEL: @dynamic_mask
  // AVX2: vector.load {{.*}} vector<1xi16>
  // AVX2: vector.load {{.*}} vector<2xi16>
  // AVX2: vector.load {{.*}} vector<4xi16>
  // AVX2: vector.store {{.*}} vector<4xi16>
  // AVX2: vector.store {{.*}} vector<2xi16>
  // AVX2: vector.store {{.*}} vector<1xi16>
  // AVX512: vector.maskedload
  // AVX512: vector.maskedstore
  func.func @dynamic_mask(%from: memref<?xbf16>, %to: memref<?xbf16>, %i: index, %count: index) {
    %zero = arith.constant dense<0.0> : vector<4xbf16>
    %mask = vector.create_mask %count : vector<4xi1>
    %x = vector.maskedload %from[%i], %mask, %zero : memref<?xbf16>, vector<4xi1>, vector<4xbf16> into vector<4xbf16>
    vector.maskedstore %to[%i], %mask, %x : memref<?xbf16>, vector<4xi1>, vector<4xbf16>
    return
  }

  // CHECK-LABEL: @bf16
  // AVX2-NOT: arith.truncf
  // CHECK: vector.store {{.*}} vector<8xi16>
  func.func @bf16(%m: memref<?xbf16>, %i: index, %x: vector<8xf32>) {
    %narrow = arith.truncf %x : vector<8xf32> to vector<8xbf16>
    vector.store %narrow, %m[%i] : memref<?xbf16>, vector<8xbf16>
    return
  }

  // CHECK-LABEL: @streaming
  // CHECK-COUNT-2: vector.store {{.*}} {alignment = 16 : i64, nontemporal = true} {{.*}} vector<4xf32>
  func.func @streaming(%m: memref<?xf32>, %i: index, %x: vector<8xf32>) {
    vector.store %x, %m[%i] {nontemporal = true} : memref<?xf32>, vector<8xf32>
    return
  }

  // One comparison could not tell 0 from this bound.
  // CHECK-LABEL: @negative_zero
  // CHECK: arith.maximumf
  func.func @negative_zero(%x: f32) -> f32 {
    %bound = arith.constant -0.0 : f32
    %y = arith.maximumf %x, %bound : f32
    return %y : f32
  }
}
