// RUN: norm-opt %s --norm-lower-thread-scopes --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=norm

// Each block publishes its result, counts itself, waits for the rest and merges.
// CHECK-LABEL: @all
// CHECK-SAME: %[[SLOTS:[^ ]*]]: memref<?xf32>
// CHECK: store {{.*}}%[[SLOTS]][
// CHECK: llvm.fence syncscope("device") acq_rel
// CHECK: llvm.atomicrmw add
// CHECK: llvm.load {{.*}} atomic syncscope("device") acquire
// CHECK: load %[[SLOTS]][
gpu.module @kernels {
  gpu.func @all(%x: vector<1xf32>, %out: memref<vector<1xf32>>, %n: index, %counters: memref<?xi32>, %slots: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %n of %n at_most 4 statistics %n
        at %n in(%counters, %slots : memref<?xi32>, memref<?xf32>)
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<grid, rows = 32>) : vector<1xf32>
    memref.store %all, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

// The last block to arrive merges, and counts once more when the outcome is there.
// CHECK-LABEL: @relayed
// CHECK: llvm.atomicrmw add
// CHECK: arith.maximumf
// CHECK: llvm.atomicrmw add
// CHECK: llvm.load {{.*}} acquire
// CHECK-NOT: arith.maximumf
gpu.module @kernels {
  gpu.func @relayed(%x: vector<1xf32>, %out: memref<vector<1xf32>>, %n: index, %counters: memref<?xi32>, %slots: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %n of %n at_most 4 statistics %n
        at %n in(%counters, %slots : memref<?xi32>, memref<?xf32>) to relayed
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<grid, rows = 32>) : vector<1xf32>
    memref.store %all, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

// No block waits, and only the last has the result.
// CHECK-LABEL: @last
// CHECK: llvm.atomicrmw add
// CHECK-NOT: scf.while
// CHECK: %[[ALL:.*]] = scf.if %[[IS_LAST:.*]] -> (vector<1xf32>)
// CHECK-NOT: scf.while
// CHECK: scf.if %[[IS_LAST]] {
// CHECK-NEXT: memref.store %[[ALL]]
gpu.module @kernels {
  gpu.func @last(%x: vector<1xf32>, %out: memref<vector<1xf32>>, %n: index, %counters: memref<?xi32>, %slots: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %n of %n at_most 4 statistics %n
        at %n in(%counters, %slots : memref<?xi32>, memref<?xf32>) to last
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<grid, rows = 32>) : vector<1xf32>
    %received = norm_kernel.received %blocks
    scf.if %received {
      memref.store %all, %out[] : memref<vector<1xf32>>
    }
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_mailbox(%x: vector<1xf32>, %n: index)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %n of %n at_most 4 statistics %n
    // expected-error @+1 {{needs a 'norm_kernel.join' of its own, which in a grid has a mailbox}}
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<grid, rows = 32>) : vector<1xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @too_few_arrays(%x: vector<1xf32>, %n: index, %counters: memref<?xi32>, %slots: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %n of %n at_most 4 statistics %n
        at %n in(%counters, %slots : memref<?xi32>, memref<?xf32>)
    // expected-error @+1 {{needs a 'norm_kernel.join' of its own, which in a grid has a mailbox}}
    %all:2 = norm.all_reduce sum(%x, %x) over %blocks within(#norm.scope<grid, rows = 32>) : vector<1xf32>, vector<1xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @asked_too_early(%x: vector<1xf32>, %n: index, %counters: memref<?xi32>, %slots: memref<?xf32>)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %n of %n at_most 4 statistics %n
        at %n in(%counters, %slots : memref<?xi32>, memref<?xf32>) to last
    %received = norm_kernel.received %blocks
    // expected-error @+1 {{needs a 'norm_kernel.join' of its own, which in a grid has a mailbox}}
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<grid, rows = 32>) : vector<1xf32>
    gpu.return
  }
}
