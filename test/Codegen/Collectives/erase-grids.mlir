// RUN: norm-opt %s --norm-erase-grids --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=shard.grid

// CHECK-LABEL: @dynamic
// CHECK: %[[WORLD:.*]] = norm.world
// CHECK: norm_kernel.ranks %[[WORLD]]
// CHECK: norm_kernel.check {{.*}} partitioned for a multiple of 2 devices
// CHECK: norm.all_reduce {{.*}} over %[[WORLD]]
shard.grid @grid(shape = 2x?)
func.func @dynamic(%x: tensor<f32>) -> tensor<f32> {
  %world = norm.world
  %sum = norm.all_reduce sum(%x) over %world : tensor<f32>
  return %sum : tensor<f32>
}

// -----

shard.grid @grid(shape = 2x3)
func.func @subgrid(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{needs a grid, but norm's runtime has only communicators; use --convert-norm-to-shard}}
  %row = norm.subgrid @grid axes([1])
  %sum = norm.all_reduce sum(%x) over %row : tensor<f32>
  return %sum : tensor<f32>
}
