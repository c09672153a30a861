// RUN: norm-opt %s --norm-distribute-to-gpu --split-input-file | FileCheck %s

// CHECK-LABEL: gpu.func @registers_block
// CHECK-COUNT-4: vector.load {{.*}} {alignment = 16 : i64} {{.*}} vector<4xf32>
// CHECK: norm.moments %{{.*}} axes([0]) : tensor<4x4xf32>
// CHECK: norm.all_reduce {{.*}} within(#norm.scope<lane>)
// CHECK: norm.all_reduce {{.*}} within(#norm.scope<workgroup, rows = 256>)
// The data is not loaded again, and each row is stored before the next is computed.
// CHECK-NOT: vector.load
// CHECK: %[[ROW:.*]] = arith.subf {{.*}} : vector<4xf32>
// CHECK-NOT: arith.subf
// CHECK: vector.store %[[ROW]]
// CHECK-COUNT-3: vector.store {{.*}} {alignment = 16 : i64} {{.*}} vector<4xf32>
!x = memref<4x4096xf32>
func.func @block(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4, 4096] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]]
      schedules [#norm_kernel.schedule<kind = registers, layout = rows, vector = 4, tile = 4,
                                       row_threads = 256, max_rows = 1024>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    %centered = arith.subf %value, %mean : f32
    norm_kernel.yield %centered : f32
  }
  return
}

// -----

// CHECK-LABEL: func.func @blocks
// CHECK: norm_kernel.resident_blocks @norm.kernels::@cluster_blocks {{.*}} cluster_blocks(
// CHECK: gpu.launch_func @norm.kernels::@cluster_blocks clusters in
// CHECK-LABEL: gpu.func @cluster_blocks
// CHECK: %[[BLOCKS:.*]] = norm_kernel.join {{.*}} at_most 2
// CHECK: norm.all_reduce {{.*}} over %[[BLOCKS]] within(#norm.scope<cluster
!x = memref<4x4096xf32>
func.func @blocks(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4, 4096] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]]
      schedules [#norm_kernel.schedule<kind = cluster, layout = rows, vector = 4, tile = 4,
                                       row_threads = 64, panel_blocks = 2, max_rows = 1024, tasks = 8>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    %centered = arith.subf %value, %mean : f32
    norm_kernel.yield %centered : f32
  }
  return
}

// -----

// Blocks that wait for each other are launched only if all can run at once.
// CHECK-LABEL: func.func @grid
// CHECK: %[[FIT:.*]] = norm_kernel.resident_blocks @norm.kernels::@team_grid
// CHECK: arith.cmpi sge, %[[FIT]]
// CHECK: gpu.memset
// CHECK: gpu.launch_func @norm.kernels::@team_grid {{.*}} {norm_kernel.cooperative,
// CHECK: } else {
// CHECK: gpu.launch_func @norm.kernels::@partial_grid
// CHECK-LABEL: gpu.func @team_grid
// CHECK: %[[BLOCKS:.*]] = norm_kernel.join {{.*}} in(
// CHECK: norm.all_reduce {{.*}} over %[[BLOCKS]] within(#norm.scope<grid
!x = memref<4x4096xf32>
func.func @grid(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [4, 4096] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]]
      schedules [#norm_kernel.schedule<kind = team, layout = rows, vector = 4, tile = 4,
                                       row_threads = 64, panel_blocks = 2, max_rows = 1024, tasks = 8>,
                 #norm_kernel.schedule<kind = split, layout = rows, vector = 1, tile = 4,
                                       row_threads = 64, tasks = 8>] {
  ^bb0(%value: f32):
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    %centered = arith.subf %value, %mean : f32
    norm_kernel.yield %centered : f32
  }
  return
}
