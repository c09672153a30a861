// RUN: norm-opt %s --norm-choose-gpu-schedules | FileCheck %s --check-prefixes=CHECK,BEST
// RUN: norm-opt %s --norm-choose-gpu-schedules=schedule=split | FileCheck %s --check-prefixes=CHECK,SPLIT
// RUN: not norm-opt %s --norm-choose-gpu-schedules=schedule=cache 2>&1 | FileCheck %s --check-prefix=KIND

// KIND: a GPU has no schedule 'cache'; use subgroup, registers, shared, cluster, team or split

!x = memref<4096x1024xf32>

// The best schedule, and one for any address.
// CHECK-LABEL: @rows
// BEST: [#norm_kernel.schedule<kind = subgroup, layout = rows, vector = 4, {{[^>]*}}>,
// BEST-SAME: #norm_kernel.schedule<{{[^>]*}} vector = 1, {{[^>]*}}>]
// SPLIT: [#norm_kernel.schedule<kind = split, layout = rows,
func.func @rows(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4096, 1024] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]] {
  ^bb0(%value: f32):
    %max = norm_kernel.reduce maximumf(%value) : f32 -> f32
    %share = arith.divf %value, %max : f32
    norm_kernel.yield %share : f32
  }
  return
}

// A block accumulates the columns' sums over its own rows.
// CHECK-LABEL: @rows_and_columns
// BEST: [#norm_kernel.schedule<{{[^>]*}} across_tasks = {{[0-9]+}}>
func.func @rows_and_columns(%x: !x, %y: !x, %columns: memref<1024xf32>) {
  norm_kernel.fusion sizes [4096, 1024] reduced [1] ins(%x : !x)
      outs(%y, %columns : !x, memref<1024xf32>) axes [[0, 1], [0, 1], [1]] {
  ^bb0(%value: f32):
    %row = norm_kernel.reduce sum(%value) : f32 -> f32
    %column = norm_kernel.reduce sum(%value) over kept : f32 -> f32
    %share = arith.divf %value, %row : f32
    norm_kernel.yield %share, %column : f32, f32
  }
  return
}

// CHECK-LABEL: @has_its_own
// CHECK: [#norm_kernel.schedule<kind = stream, layout = rows, vector = 1, tile = 1, row_threads = 32>]
func.func @has_its_own(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4194304] reduced [0] ins(%x : !x) outs(%y : !x) axes [[0], [0]]
      schedules [#norm_kernel.schedule<kind = stream, layout = rows, vector = 1, tile = 1, row_threads = 32>] {
  ^bb0(%value: f32):
    norm_kernel.yield %value : f32
  }
  return
}
