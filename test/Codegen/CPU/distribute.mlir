// RUN: norm-opt %s --norm-distribute-to-cpu --split-input-file \
// RUN:   | FileCheck %s --implicit-check-not=norm_kernel.fusion --implicit-check-not=norm_kernel.parallel

// A task reduces a panel and applies the result.
// CHECK-LABEL: func.func @whole
// CHECK: norm_kernel.parallel @[[WORKER:[a-z_]+]] tasks(%{{[^,)]+}})
// CHECK: func.func private @[[WORKER]](
// CHECK-DAG: vector.load {{.*}} vector<8xf32>
// CHECK-DAG: vector.store {{.*}} vector<8xf32>
!x = memref<4x4096xf32>
func.func @whole(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4, 4096] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]]
      schedules [#norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = 8, tile = 4>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    %centered = arith.subf %value, %mean : f32
    norm_kernel.yield %centered : f32
  }
  return
}

// -----

// Reducing, merging and applying are the three stages of one worker.
// CHECK-LABEL: func.func @chunks
// CHECK: norm_kernel.parallel @[[WORKER:[a-z_]+]] tasks(%{{[^,]+}}, %{{[^,]+}}, %{{[^,)]+}})
// CHECK: func.func private @[[WORKER]](%[[STAGE:[a-z0-9]+]]: index
// CHECK-COUNT-3: arith.cmpi eq, %[[STAGE]]
!x = memref<4x4096xf32>
func.func @chunks(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4, 4096] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]]
      schedules [#norm_kernel.cpu_schedule<kind = split, layout = rows, vector = 8, tile = 4, tasks = 16, task_rows = 4>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    %centered = arith.subf %value, %mean : f32
    norm_kernel.yield %centered : f32
  }
  return
}

// -----

// Fusions that differ only in their buffers, constant or not, share a worker.
// CHECK-LABEL: func.func @alike
// CHECK: norm_kernel.parallel @[[SHARED:[a-z_]+]] tasks
// CHECK: norm_kernel.parallel @[[SHARED]] tasks
// CHECK: norm_kernel.parallel @[[SHARED]]_{{[0-9]+}} tasks
// CHECK-COUNT-2: func.func private
// CHECK-NOT: func.func
!x = memref<64xf32>
#stream = #norm_kernel.cpu_schedule<kind = stream, layout = rows, vector = 8, tile = 4>
memref.global "private" constant @ones : !x = dense<1.0>
func.func @alike(%x: !x, %y: !x, %z: !x) {
  %ones = memref.get_global @ones : !x
  norm_kernel.fusion sizes [64] reduced [0] ins(%x : !x) outs(%y : !x) axes [[0], [0]] schedules [#stream] {
  ^bb0(%value: f32):
    %negated = arith.negf %value : f32
    norm_kernel.yield %negated : f32
  }
  norm_kernel.fusion sizes [64] reduced [0] ins(%ones : !x) outs(%z : !x) axes [[0], [0]] schedules [#stream] {
  ^bb0(%value: f32):
    %negated = arith.negf %value : f32
    norm_kernel.yield %negated : f32
  }
  norm_kernel.fusion sizes [64] reduced [0] ins(%y : !x) outs(%x : !x) axes [[0], [0]] schedules [#stream] {
  ^bb0(%value: f32):
    %size = math.absf %value : f32
    norm_kernel.yield %size : f32
  }
  return
}

// -----

// Columns that are too many for a cache are fetched ahead while they are reduced.
// CHECK-LABEL: func.func @tall_columns
// CHECK: norm_kernel.parallel
// CHECK: memref.prefetch
!x = memref<65536x64xf32>
func.func @tall_columns(%x: !x, %means: memref<64xf32>) {
  norm_kernel.fusion sizes [65536, 64] reduced [0] ins(%x : !x) outs(%means : memref<64xf32>) axes [[0, 1], [1]]
      schedules [#norm_kernel.cpu_schedule<kind = split, layout = columns, vector = 8, tile = 4, strip = 8, tasks = 4>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    norm_kernel.yield %mean : f32
  }
  return
}
