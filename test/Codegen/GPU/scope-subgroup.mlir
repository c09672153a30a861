// RUN: norm-opt %s --norm-lower-thread-scopes --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=norm --implicit-check-not=gpu.barrier --implicit-check-not=gpu.shuffle

// Four threads, two apart, merge in two steps. Then all take the first one's bits.
// CHECK-LABEL: @butterfly
// CHECK-DAG: %[[TWO:.*]] = arith.constant 2 : i32
// CHECK-DAG: %[[FOUR:.*]] = arith.constant 4 : i32
// CHECK: gpu.shuffle xor %{{.*}}, %[[TWO]],
// CHECK: arith.maximumf
// CHECK: gpu.shuffle xor %{{.*}}, %[[FOUR]],
// CHECK: arith.maximumf
// CHECK: gpu.shuffle idx
gpu.module @kernels {
  gpu.func @butterfly(%x: vector<1xf32>, %out: memref<vector<1xf32>>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %all = norm.all_reduce maximumf(%x) within(#norm.scope<subgroup, rows = 4, columns = 2>) : vector<1xf32>
    memref.store %all, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

// Moments take the first mean as a center, and then two sums. A constant count
// is neither shuffled nor divided by.
// CHECK-LABEL: @moments
// CHECK: gpu.shuffle idx
// CHECK-NOT: arith.divf
// CHECK-COUNT-4: gpu.shuffle xor
gpu.module @kernels {
  gpu.func @moments(%mean: vector<1xf32>, %m2: vector<1xf32>, %out: memref<vector<1xf32>>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %count = arith.constant 8.0 : f32
    %all:3 = norm.all_reduce moments(%count, %mean, %m2) within(#norm.scope<subgroup, rows = 4>)
        : f32, vector<1xf32>, vector<1xf32>
    memref.store %all#2, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

// A shuffle moves 32 bits.
// CHECK-LABEL: @wide
// CHECK-COUNT-2: gpu.shuffle xor {{.*}} : i32
// CHECK: arith.addi {{.*}}i64
// CHECK-COUNT-2: gpu.shuffle idx {{.*}} : i32
gpu.module @kernels {
  gpu.func @wide(%x: vector<1xi64>, %out: memref<vector<1xi64>>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %all = norm.all_reduce addi(%x) within(#norm.scope<subgroup, rows = 2>) : vector<1xi64>
    memref.store %all, %out[] : memref<vector<1xi64>>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @two_warps(%x: vector<1xf32>)
      kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    // expected-error @+1 {{has a grid of threads that does not fit its scope}}
    %all = norm.all_reduce sum(%x) within(#norm.scope<subgroup, rows = 64>) : vector<1xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @part_of_a_warp(%x: vector<1xf32>)
      kernel attributes {known_block_size = array<i32: 48, 1, 1>} {
    // expected-error @+1 {{needs vectors, in a kernel whose known_block_size is whole warps}}
    %all = norm.all_reduce sum(%x) within(#norm.scope<subgroup, rows = 2>) : vector<1xf32>
    gpu.return
  }
}
