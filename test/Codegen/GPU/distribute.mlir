// RUN: norm-opt %s --norm-distribute-to-gpu --split-input-file | FileCheck %s

// CHECK-LABEL: gpu.func @registers_block
// CHECK-SAME: nvvm.maxnreg = 80
// CHECK-COUNT-4: vector.load {{.*}} {alignment = 16 : i64} {{.*}} vector<4xf32>
// The deviations from a center, and their squares.
// CHECK: norm.sum %{{.*}}, %{{.*}} axes([0]) : tensor<4x4xf32>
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

// While a tile is reduced, the next is on its way to shared memory.
// CHECK-LABEL: gpu.func @shared_copies
// CHECK: scf.for
// CHECK-COUNT-2: nvvm.cp.async.shared.global {{.*}}, 16, cache = cg
// CHECK: nvvm.cp.async.commit.group
// CHECK: scf.for
// CHECK: nvvm.cp.async.wait.group 1
// CHECK-COUNT-2: vector.load {{.*}}workgroup
// CHECK: norm.sum
// CHECK-COUNT-2: nvvm.cp.async.shared.global
// CHECK: nvvm.cp.async.commit.group
// The block is alone on its multiprocessor, so it asks for a later one's data.
// CHECK-COUNT-2: nvvm.prefetch level = L2
// CHECK: within(#norm.scope<workgroup
// CHECK-NOT: nvvm.cp.async
!x = memref<400x32768xf32>
func.func @copies(%x: !x, %y: !x) {
  norm_kernel.fusion sizes [400, 32768] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]]
      schedules [#norm_kernel.schedule<kind = shared, layout = rows, vector = 4, tile = 2,
                                       row_threads = 1024>] {
  ^bb0(%value: f32):
    %sum = norm_kernel.reduce sum(%value) : f32 -> f32
    %share = arith.divf %value, %sum : f32
    norm_kernel.yield %share : f32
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
