// RUN: norm-opt %s | norm-opt | FileCheck %s
// RUN: norm-opt %s --emit-bytecode | norm-opt | FileCheck %s

// CHECK-LABEL: @fusion
// CHECK: norm_kernel.fusion sizes [%{{.*}}, 4] reduced [0]
// CHECK-SAME: axes {{\[}}[0, 1], [1]]
// Fields with their defaults are left out.
// CHECK-SAME: #norm_kernel.schedule<kind = split, layout = columns, vector = 4, tile = 8, tasks = 64>
// CHECK: norm_kernel.reduce moments
func.func @fusion(%x: tensor<?x4xf32>, %out: tensor<4xf32>, %n: index) -> tensor<4xf32> {
  %0 = norm_kernel.fusion sizes [%n, 4] reduced [0]
      ins(%x : tensor<?x4xf32>) outs(%out : tensor<4xf32>) axes [[0, 1], [1]]
      schedules [#norm_kernel.schedule<kind = split, layout = columns, tasks = 64,
                                       vector = 4, tile = 8, strip = 1>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    norm_kernel.yield %mean : f32
  } -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @reductions
// CHECK: across_schedules [#norm_kernel.cpu_schedule<kind = split, layout = rows, vector = 8, tile = 4, streaming = true>]
// CHECK: %[[AT:.*]] = norm_kernel.index [1]
// CHECK: norm_kernel.reduce argmax(%{{.*}}, %[[AT]]) : f32, i64 -> f32, i64
// CHECK: norm_kernel.reduce maximumf(%{{.*}}) over kept : f32 -> f32
func.func @reductions(%x: f32, %rows: memref<2xi64>, %columns: memref<3xf32>) {
  norm_kernel.fusion sizes [2, 3] reduced [1]
      outs(%rows, %columns : memref<2xi64>, memref<3xf32>) axes [[0], [1]]
      across_schedules [#norm_kernel.cpu_schedule<kind = split, layout = rows, vector = 8,
                                                  tile = 4, streaming = true>] {
    %at = norm_kernel.index [1]
    %best:2 = norm_kernel.reduce argmax(%x, %at) : f32, i64 -> f32, i64
    %max = norm_kernel.reduce maximumf(%x) over kept : f32 -> f32
    norm_kernel.yield %best#1, %max : i64, f32
  }
  return
}

// CHECK-LABEL: @blocks
// CHECK: norm_kernel.join %{{.*}} of %{{.*}} at_most 8 statistics %{{[a-z0-9]*$}}
// CHECK: %[[GRID:.*]] = norm_kernel.join {{.*}} at %{{.*}} in(%{{.*}} : memref<?xi32>, memref<?xf32>) to last
// CHECK: norm_kernel.received %[[GRID]]
func.func @blocks(%n: index, %counters: memref<?xi32>, %sums: memref<?xf32>) -> i1 {
  %cluster = norm_kernel.join %n of %n at_most 8 statistics %n
  %grid = norm_kernel.join %n of %n at_most 132 statistics %n
      at %n in(%counters, %sums : memref<?xi32>, memref<?xf32>) to last
  %received = norm_kernel.received %grid
  return %received : i1
}

func.func private @worker(index, index, index, memref<f32>)

// CHECK-LABEL: @host
// CHECK: norm_kernel.check %{{.*}}, "{0} is odd"(%{{.*}})
// CHECK: norm_kernel.parallel @worker tasks(%{{.*}}, %{{.*}}) args(%{{.*}} : memref<f32>)
// CHECK: norm_kernel.exchange "{} values"(%{{.*}}) over(%{{.*}} : !norm.communicator) outs
// CHECK: norm_kernel.send "a row"() over({{.*}}) %{{.*}} : memref<4xf64> -> memref<?x?xf64>
// CHECK: norm_kernel.ranks %{{.*}} : !norm.communicator
func.func @host(%even: i1, %n: index, %row: memref<4xf64>, %m: memref<f32>,
                %comm: !norm.communicator) {
  norm_kernel.check %even, "{0} is odd"(%n)
  norm_kernel.parallel @worker tasks(%n, %n) args(%m : memref<f32>)
  norm_kernel.exchange "{} values"(%n) over(%comm : !norm.communicator)
      outs(%row : memref<4xf64>)
  %rows = norm_kernel.send "a row"() over(%comm : !norm.communicator) %row
      : memref<4xf64> -> memref<?x?xf64>
  %ranks = norm_kernel.ranks %comm : !norm.communicator
  return
}
