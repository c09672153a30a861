// RUN: norm-opt %s --norm-to-fusions --norm-choose-cpu-schedules \
// RUN:   --norm-bufferize --cse --norm-distribute-to-cpu | FileCheck %s

// A row of 32 values is one tile, which takes the only tanh of each vector.
// CHECK-LABEL: func.func private @cache_row(
// CHECK: %[[STASH:.*]] = memref.alloca() {{.*}} : memref<32xf32>
// CHECK-NOT: math.tanh
// CHECK: vector.load %[[STASH]]
// CHECK-COUNT-4: math.tanh
// CHECK-NOT: math.tanh
// CHECK: vector.store {{.*}}, %[[STASH]]
// CHECK-NOT: math.tanh
// CHECK: return
module attributes {
  norm_kernel.target = #norm_kernel.cpu<vector_bits = 256, cache_bytes = 33554432>
} {
  func.func @row(%x: tensor<64x32xf32>) -> tensor<64x32xf32> {
    %t = math.tanh %x : tensor<64x32xf32>
    %y, %mean_square = norm.rms_norm %t : tensor<64x32xf32>
    return %y : tensor<64x32xf32>
  }
}
