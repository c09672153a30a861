// RUN: norm-opt %s --norm-lower-thread-scopes --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=norm --implicit-check-not=gpu.barrier

// Each warp leaves its result in shared memory, and merges all of them itself.
// CHECK-LABEL: @two_warps
// CHECK-SAME: workgroup(%[[WARPS:[^ ]*]] : memref<2xf32
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK: store {{.*}}%[[WARPS]][
// CHECK: gpu.barrier
// CHECK: load %[[WARPS]][
// CHECK: gpu.shuffle xor
gpu.module @kernels {
  gpu.func @two_warps(%x: vector<1xf32>, %out: memref<vector<1xf32>>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %all = norm.all_reduce maximumf(%x) within(#norm.scope<workgroup, rows = 64>) : vector<1xf32>
    memref.store %all, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

// Where a warp has several statistics, a few threads merge each one, and all
// read the outcome.
// CHECK-LABEL: @columns
// CHECK-SAME: workgroup(%[[WARPS:[^ ]*]] : {{[^%]*}}, %[[RESULT:[^ ]*]] :
// CHECK-COUNT-3: gpu.shuffle xor
// CHECK: store {{.*}}%[[WARPS]][
// CHECK: gpu.barrier
// CHECK: load %[[WARPS]][
// CHECK: gpu.shuffle xor
// CHECK: store {{.*}}%[[RESULT]][
// CHECK: gpu.barrier
// CHECK: load %[[RESULT]][
gpu.module @kernels {
  gpu.func @columns(%x: vector<1xf32>, %out: memref<vector<1xf32>>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %all = norm.all_reduce maximumf(%x) within(#norm.scope<workgroup, rows = 16, columns = 4>) : vector<1xf32>
    memref.store %all, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @too_many(%x: vector<1xf32>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    // expected-error @+1 {{has a grid of threads that does not fit its scope}}
    %all = norm.all_reduce sum(%x) within(#norm.scope<workgroup, rows = 64, columns = 2>) : vector<1xf32>
    gpu.return
  }
}
