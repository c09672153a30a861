// RUN: norm-opt %s --transform-interpreter --split-input-file --verify-diagnostics | FileCheck %s

// A tile of channels takes its share of the scale, and gives its share of the statistics.
// CHECK-LABEL: @features
// CHECK: scf.for %[[C:[^ ]*]] =
// CHECK-DAG: %[[X:.*]] = tensor.extract_slice %{{.*}}[0, %[[C]]] [8, 2]
// CHECK-DAG: %[[G:.*]] = tensor.extract_slice %{{.*}}[%[[C]]] [2]
// CHECK: %{{.*}}, %[[MEAN:.*]], %{{.*}}, %{{.*}} = norm.batch_norm %[[X]] scale(%[[G]] :
// CHECK: tensor.insert_slice %[[MEAN]] into %{{.*}}[%[[C]]] [2]
module attributes {transform.with_named_sequence} {
  func.func @features(%x: tensor<8x6xf32>, %g: tensor<6xf32>) -> (tensor<8x6xf32>, tensor<6xf32>) {
    %y:4 = norm.batch_norm %x scale(%g : tensor<6xf32>) : tensor<8x6xf32>
    return %y#0, %y#1 : tensor<8x6xf32>, tensor<6xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{["norm.batch_norm"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loop = transform.structured.tile_using_for %op tile_sizes [0, 2]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}

// -----

// The loop of the channels counts groups.
// CHECK-LABEL: @groups
// CHECK: scf.for
// CHECK: norm.group_norm %{{.*}} groups(2) : tensor<2x6x5xf32>
module attributes {transform.with_named_sequence} {
  func.func @groups(%x: tensor<2x12x5xf32>) -> tensor<2x12x5xf32> {
    %y:3 = norm.group_norm %x groups(4) : tensor<2x12x5xf32>
    return %y#0 : tensor<2x12x5xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{["norm.group_norm"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loop = transform.structured.tile_using_for %op tile_sizes [0, 2]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}

// -----

// The tiles' moments are merged in f64.
// CHECK-LABEL: @reduction
// CHECK: scf.for {{.*}} iter_args({{.*}}xf64>
// CHECK: norm.moments %{{.*}} axes([0]) : tensor<8x4xf32>
// CHECK: scf.yield
// CHECK: arith.truncf %{{.*}} : f64 to f32
module attributes {transform.with_named_sequence} {
  func.func @reduction(%x: tensor<64x4xf32>) -> tensor<4xf32> {
    %count, %mean, %m2 = norm.moments %x axes([0]) : tensor<64x4xf32>
    return %m2 : tensor<4xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{["norm.moments"]} in %root : (!transform.any_op) -> !transform.any_op
    %fills:3, %tile, %merge, %loop = transform.structured.tile_reduction_using_for %op by tile_sizes = [8, 0]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op, !transform.any_op,
                                  !transform.any_op, !transform.any_op, !transform.any_op)
    transform.yield
  }
}

// -----

// A part of the batch would have other statistics.
module attributes {transform.with_named_sequence} {
  func.func @batch(%x: tensor<8x6xf32>) -> tensor<8x6xf32> {
    // expected-error @+2 {{to tile operation}}
    // expected-error @+1 {{failed to generate tiling loops}}
    %y:4 = norm.batch_norm %x : tensor<8x6xf32>
    return %y#0 : tensor<8x6xf32>
  }
  transform.named_sequence @__transform_main(%root: !transform.any_op) {
    %op = transform.structured.match ops{["norm.batch_norm"]} in %root : (!transform.any_op) -> !transform.any_op
    %tile, %loop = transform.structured.tile_using_for %op tile_sizes [2, 0]
        : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
