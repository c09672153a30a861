// RUN: norm-opt %s --norm-choose-cpu-schedules | FileCheck %s --check-prefixes=CHECK,BEST
// RUN: norm-opt %s --norm-choose-cpu-schedules=schedule=split | FileCheck %s --check-prefixes=CHECK,SPLIT
// RUN: not norm-opt %s --norm-choose-cpu-schedules=schedule=shared 2>&1 | FileCheck %s --check-prefix=KIND

// KIND: a CPU has no schedule 'shared'; use cache or split

!x = memref<256x1024xf32>
module attributes {norm_kernel.target = #norm_kernel.cpu<vector_bits = 256, cache_bytes = 32000000>} {
  // CHECK-LABEL: @rows
  // BEST: [#norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = 8, {{[^>]*}}>]
  // SPLIT: [#norm_kernel.cpu_schedule<kind = split, layout = rows,
  func.func @rows(%x: !x, %y: !x) {
    norm_kernel.fusion sizes [256, 1024] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]] {
    ^bb0(%value: f32):
      %max = norm_kernel.reduce maximumf(%value) : f32 -> f32
      %share = arith.divf %value, %max : f32
      norm_kernel.yield %share : f32
    }
    return
  }

  // CHECK-LABEL: @no_reduction
  // CHECK: [#norm_kernel.cpu_schedule<kind = stream,
  func.func @no_reduction(%x: !x, %y: !x) {
    norm_kernel.fusion sizes [262144] reduced [0] ins(%x : !x) outs(%y : !x) axes [[0], [0]] {
    ^bb0(%value: f32):
      norm_kernel.yield %value : f32
    }
    return
  }

  // CHECK-LABEL: @has_its_own
  // CHECK: [#norm_kernel.cpu_schedule<kind = stream, layout = rows, vector = 2, tile = 1>]
  func.func @has_its_own(%x: !x, %y: !x) {
    norm_kernel.fusion sizes [262144] reduced [0] ins(%x : !x) outs(%y : !x) axes [[0], [0]]
        schedules [#norm_kernel.cpu_schedule<kind = stream, layout = rows, vector = 2, tile = 1>] {
    ^bb0(%value: f32):
      norm_kernel.yield %value : f32
    }
    return
  }
}
