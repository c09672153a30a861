// RUN: norm-opt %s --norm-set-cpu-target=vector-bits=512 | FileCheck %s --check-prefix=OWN
// RUN: not norm-opt %s --norm-set-cpu-target=vector-bits=100 2>&1 | FileCheck %s --check-prefix=BITS

// What no option gives stays the module's own.
// OWN: #norm_kernel.cpu<vector_bits = 512, cache_bytes = 1000000, features = "+sse2">
// BITS: vector-bits is 100; use 128, 256 or 512

// The printed attribute is all that later passes need.
// DEFINE: %{later} = norm-opt --norm-choose-cpu-schedules | FileCheck %s
// RUN: norm-opt %s --norm-set-cpu-target | %{later} -D#LANES=4 --check-prefixes=CHECK,SMALL
// RUN: norm-opt %s --norm-set-cpu-target=features=+avx512bf16 | %{later} -D#LANES=16
// RUN: norm-opt %s --norm-set-cpu-target=features=+avx512f,-avx512f | %{later} -D#LANES=8
// RUN: norm-opt %s --norm-set-cpu-target=cache-bytes=100000000 \
// RUN:   | %{later} -D#LANES=4 --implicit-check-not=streaming

// CHECK: #norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = [[#LANES]],
// SMALL-SAME: streaming = true

!x = memref<512x1024xf32>
module attributes {norm_kernel.target = #norm_kernel.cpu<vector_bits = 128, cache_bytes = 1000000, features = "+sse2">} {
  func.func @main(%x: !x, %y: !x) {
    norm_kernel.fusion sizes [512, 1024] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]] {
    ^bb0(%value: f32):
      %max = norm_kernel.reduce maximumf(%value) : f32 -> f32
      %share = arith.divf %value, %max : f32
      norm_kernel.yield %share : f32
    }
    return
  }
}
