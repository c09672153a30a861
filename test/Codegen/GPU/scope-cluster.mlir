// RUN: norm-opt %s --norm-lower-thread-scopes --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=norm --implicit-check-not=nvvm.cluster

// Once its peers have started, a block writes its result to each of them.
// CHECK-LABEL: @pair
// CHECK: nvvm.cluster.arrive.relaxed
// CHECK: nvvm.cluster.wait
// CHECK: %[[PEER:.*]] = nvvm.mapa
// CHECK: llvm.store %{{.*}}, %[[PEER]]
// CHECK: nvvm.cluster.arrive {
// CHECK-NEXT: nvvm.cluster.wait
// CHECK: arith.maximumf
gpu.module @kernels {
  gpu.func @pair(%x: vector<1xf32>, %out: memref<vector<1xf32>>, %rank: index, %size: index, %runs: index)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %rank of %size at_most 2 statistics %runs
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<cluster, rows = 32>) : vector<1xf32>
    memref.store %all, %out[] : memref<vector<1xf32>>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @no_join(%x: vector<1xf32>, %blocks: !norm.communicator)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    // expected-error @+1 {{needs a 'norm_kernel.join' of its own, which in a grid has a mailbox}}
    %all = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<cluster, rows = 32>) : vector<1xf32>
    gpu.return
  }
}

// -----

gpu.module @kernels {
  gpu.func @shared_join(%x: vector<1xf32>, %rank: index, %size: index, %runs: index)
      kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %blocks = norm_kernel.join %rank of %size at_most 2 statistics %runs
    // expected-error @+1 {{needs a 'norm_kernel.join' of its own, which in a grid has a mailbox}}
    %first = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<cluster, rows = 32>) : vector<1xf32>
    %second = norm.all_reduce maximumf(%x) over %blocks within(#norm.scope<cluster, rows = 32>) : vector<1xf32>
    gpu.return
  }
}
