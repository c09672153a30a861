// RUN: norm-opt %s --norm-vectorize-tiles --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tensor

// The tensors fold away, and a long sum runs in two chains.
// CHECK-LABEL: @sum
// CHECK-DAG: %[[R0:.*]] = vector.extract %{{.*}}[0]
// CHECK-DAG: %[[R1:.*]] = vector.extract %{{.*}}[1]
// CHECK-DAG: %[[R2:.*]] = vector.extract %{{.*}}[2]
// CHECK-DAG: %[[R3:.*]] = vector.extract %{{.*}}[3]
// CHECK-DAG: arith.addf %[[R0]], %[[R2]] fastmath<contract> : vector<4xf32>
// CHECK-DAG: arith.addf %[[R1]], %[[R3]] fastmath<contract> : vector<4xf32>
func.func @sum(%rows: vector<6x4xf32>, %pad: f32) -> vector<4xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant dense<0.0> : tensor<4xf32>
  %empty = tensor.empty() : tensor<6x4xf32>
  %tile = vector.transfer_write %rows, %empty[%c0, %c0] : vector<6x4xf32>, tensor<6x4xf32>
  %sum = linalg.reduce { arith.addf } ins(%tile : tensor<6x4xf32>) outs(%zero : tensor<4xf32>) dimensions = [0]
  %lanes = vector.transfer_read %sum[%c0], %pad : tensor<4xf32>, vector<4xf32>
  return %lanes : vector<4xf32>
}

// CHECK-LABEL: @rows
// CHECK-COUNT-2: arith.negf %{{.*}} : vector<4xf32>
func.func @rows(%rows: vector<2x4xf32>) -> vector<2x4xf32> {
  %negated = arith.negf %rows : vector<2x4xf32>
  return %negated : vector<2x4xf32>
}

// -----

func.func @dynamic(%x: tensor<?xf32>) -> tensor<?xf32> {
  // expected-error @+1 {{is not a tile that can be vectorized}}
  %y = linalg.negf ins(%x : tensor<?xf32>) outs(%x : tensor<?xf32>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}
