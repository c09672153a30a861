// RUN: norm-opt %s --convert-norm-to-shard --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=shard.all_reduce --implicit-check-not=norm.communicator

!x = tensor<?x6xf32>

// CHECK: shard.grid @world(shape = ?)
// CHECK-LABEL: @layer(%arg0: tensor<?x6xf32>) ->
// CHECK: norm.moments
// CHECK: shard.all_reduce %{{.*}} on @world grid_axes = [0] : tensor<4x6xf64>
// CHECK: norm.layer_norm
func.func @layer(%comm: !norm.communicator, %x: !x) -> !x {
  %y:4 = norm.sync_batch_norm %x over %comm : !x
  %z:3 = norm.layer_norm %y#0 : !x
  return %z#0 : !x
}

// CHECK-LABEL: @main
// CHECK-NEXT: call @layer(%arg0)
func.func @main(%x: !x) -> !x {
  %comm = norm.world
  %y = call @layer(%comm, %x) : (!norm.communicator, !x) -> !x
  return %y : !x
}

// -----

!c = tensor<6xf32>
shard.grid @grid(shape = 2x3)

// CHECK-LABEL: @sums_share_a_message
// CHECK: shard.all_reduce %{{.*}} on @grid grid_axes = [1] : tensor<2x6xf32>
// CHECK: shard.all_reduce %{{.*}} on @grid grid_axes = [0, 1] : tensor<1x6xf32>
func.func @sums_share_a_message(%a: !c, %b: !c) -> (!c, !c) {
  %row = norm.subgrid @grid axes([1])
  %all = norm.world
  %0:2 = norm.all_reduce sum(%a, %b) over %row : !c, !c
  %1 = norm.all_reduce sum(%0#0) over %all : !c
  return %1, %0#1 : !c, !c
}

// -----

// expected-error @+1 {{any of several grids could be the world; name one with the option `grid`}}
module {
  shard.grid @one(shape = 2)
  shard.grid @other(shape = 2)
  func.func @main(%x: tensor<f32>, %comm: !norm.communicator) {
    %0 = norm.all_reduce sum(%x) over %comm : tensor<f32>
    return
  }
}

// -----

// expected-error @+1 {{takes several communicators, but all would become the same grid}}
func.func private @main(!norm.communicator, !norm.communicator)

// -----

shard.grid @grid(shape = 2x3)
func.func @main() -> !norm.communicator {
  // expected-error @+1 {{is passed on, but a grid must be known where it is used}}
  %row = norm.subgrid @grid axes([1])
  return %row : !norm.communicator
}
