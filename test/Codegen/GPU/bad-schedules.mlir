// DEFINE: %{schedule} =
// DEFINE: %{run} = sed 's/SCHEDULE/%{schedule}/' %s | not norm-opt --norm-to-gpu 2>&1 | FileCheck %s --check-prefix

// REDEFINE: %{schedule} = kind = stream, layout = rows, vector = 1, tile = 1
// RUN: %{run} STREAM
// STREAM: stream is the kind for fusions without a reduction, and only those

// REDEFINE: %{schedule} = kind = shared, layout = rows, vector = 1, tile = 1, tasks = 2
// RUN: %{run} TASKS
// TASKS: only cluster, team, split and stream can cut a panel into tasks

// REDEFINE: %{schedule} = kind = split, layout = columns, vector = 4, tile = 1
// RUN: %{run} STRIP
// STRIP: a strip of 4 columns cuts through a statistic of 6; use a multiple

// REDEFINE: %{schedule} = kind = cache, layout = rows, vector = 1, tile = 1
// RUN: %{run} CACHE
// CACHE: cache is a CPU's kind; use a cpu_schedule

// REDEFINE: %{schedule} = kind = split, layout = columns, vector = 2, tile = 1, strip = 3, row_threads = 512
// RUN: %{run} THREADS
// THREADS: a block has at most 1024 threads

// REDEFINE: %{schedule} = kind = split, layout = rows, vector = 8, tile = 1
// RUN: %{run} VECTOR
// VECTOR: a vector has at most 16 bytes

// REDEFINE: %{schedule} = kind = subgroup, layout = rows, vector = 1, tile = 1, row_threads = 64
// RUN: %{run} WARP
// WARP: subgroup and block_panels need a power of two of threads per panel

// REDEFINE: %{schedule} = kind = registers, layout = rows, vector = 1, tile = 2, row_threads = 64
// RUN: %{run} ROWS
// ROWS: registers hold one tile, so max_rows must be set

// REDEFINE: %{schedule} = kind = cluster, layout = rows, vector = 1, tile = 1, panel_blocks = 3, max_rows = 48
// RUN: %{run} CLUSTER
// CLUSTER: a cluster's panel_blocks is 1, 2, 4 or 8

// REDEFINE: %{schedule} = kind = cluster, layout = rows, vector = 1, tile = 1, panel_blocks = 4, max_rows = 48
// RUN: sed 's/SCHEDULE/%{schedule}/' %s | not norm-opt --norm-to-gpu=chip=sm_80 2>&1 | FileCheck %s --check-prefix AMPERE
// AMPERE: a cluster on sm_80 has 1 block(s) at most

// REDEFINE: %{schedule} = kind = team, layout = rows, vector = 1, tile = 1, panel_blocks = 4, max_rows = 48
// RUN: %{run} TEAM
// TEAM: a team's tasks are all the blocks, so at least panel_blocks

// REDEFINE: %{schedule} = kind = team, layout = rows, vector = 1, tile = 1, panel_blocks = 4, tasks = 4
// RUN: %{run} HELD
// HELD: max_rows is 0; use panel_blocks times the rows that a block holds

// REDEFINE: %{schedule} = kind = shared, layout = rows, vector = 1, tile = 1, panel_blocks = 4
// RUN: %{run} ALONE
// ALONE: panel_blocks is 4, but only a cluster or a team shares a panel

// REDEFINE: %{schedule} = kind = registers, layout = rows, vector = 2, tile = 1, row_threads = 16, max_rows = 16
// RUN: %{run} NEVER
// NEVER: none of the given schedules allows these sizes: for registers, a panel has 24 rows, which is more than max_rows

// REDEFINE: %{schedule} = kind = split, layout = rows, vector = 4, tile = 1
// RUN: %{run} ODD
// ODD: for split, vector does not divide the runs of 6 elements

// REDEFINE: %{schedule} = kind = split, layout = rows, vector = 1, tile = 1, min_panels = 5
// RUN: %{run} FEW
// FEW: for split, there are 4 panels, which is less than min_panels

// REDEFINE: %{schedule} = kind = shared, layout = columns, vector = 2, tile = 1, strip = 12, row_threads = 40
// RUN: sed 's/SCHEDULE/%{schedule}/' %s | not norm-opt --norm-to-gpu=chip=sm_90:shared_kilobytes=1 2>&1 \
// RUN:   | FileCheck %s --check-prefix BYTES
// BYTES: a block needs {{[0-9]+}} bytes of shared memory, and sm_90:shared_kilobytes=1 has 1024

// RUN: sed 's/schedule<SCHEDULE/cpu_schedule<kind = split, layout = rows, vector = 1, tile = 1/' %s \
// RUN:   | not norm-opt --norm-to-gpu 2>&1 | FileCheck %s --check-prefix CPU
// CPU: it is for a CPU

// REDEFINE: %{schedule} = kind = split, layout = rows, vector = 1, tile = 1
// RUN: sed 's/SCHEDULE/%{schedule}/' %s | not norm-opt --norm-to-cpu 2>&1 | FileCheck %s --check-prefix GPU
// GPU: it is for a GPU; use a cpu_schedule

// REDEFINE: %{schedule} = kind = shared, layout = rows, vector = 1, tile = 1, across_tasks = 4
// RUN: %{run} ACROSS
// ACROSS: across_tasks is for a fusion that reduces over its kept axes

func.func @main(%x: tensor<8x4x6xf32>, %out: tensor<4xf32>) -> tensor<4xf32> {
  %0 = norm_kernel.fusion sizes [8, 4, 6] reduced [0, 2]
      ins(%x : tensor<8x4x6xf32>) outs(%out : tensor<4xf32>) axes [[0, 1, 2], [1]]
      schedules [#norm_kernel.schedule<SCHEDULE>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    norm_kernel.yield %mean : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}
