// RUN: norm-opt %s --norm-fold-into-weights | FileCheck %s --check-prefixes=CHECK,SAFE
// RUN: norm-opt %s --norm-fold-into-weights=allow-unchecked | FileCheck %s --check-prefixes=CHECK,UNCHECKED

!x = tensor<8x2xf32>
!w = tensor<2x2xf32>
!c = tensor<2xf32>

// Each column is divided by its standard deviation, 2 or 4.
// CHECK-LABEL: @constants
// CHECK-DAG: %[[W:.*]] = arith.constant dense<{{\[}}[1.0{{.*}}, 2.0{{.*}}], [3.0{{.*}}, 4.0{{.*}}]]>
// CHECK-DAG: %[[SHIFT:.*]] = arith.constant dense<[-1.0{{.*}}, -3.0{{.*}}]>
// CHECK: %[[INIT:.*]] = linalg.broadcast ins(%[[SHIFT]]
// CHECK: %[[Y:.*]] = linalg.matmul ins(%{{.*}}, %[[W]] : {{.*}} outs(%[[INIT]]
// CHECK: return %[[Y]]
func.func @constants(%x: !x) -> !x {
  %w = arith.constant dense<[[2.0, 8.0], [6.0, 16.0]]> : !w
  %mean = arith.constant dense<[2.0, 12.0]> : !c
  %var = arith.constant dense<[4.0, 16.0]> : !c
  %zero = arith.constant dense<0.0> : !x
  %sum = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  %y = norm.batch_norm_inference %sum mean(%mean : !c) variance(%var : !c) epsilon(0.0) : !x
  return %y : !x
}

// The folded sum would cancel.
// CHECK-LABEL: @distant_mean
// SAFE: norm.batch_norm_inference
func.func @distant_mean(%x: !x) -> !x {
  %w = arith.constant dense<1.0> : !w
  %mean = arith.constant dense<1000.0> : !c
  %var = arith.constant dense<1.0> : !c
  %zero = arith.constant dense<0.0> : !x
  %sum = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  %y = norm.batch_norm_inference %sum mean(%mean : !c) variance(%var : !c) : !x
  return %y : !x
}

// CHECK-LABEL: @arguments
// SAFE: norm.batch_norm_inference
// UNCHECKED: %[[Y:.*]] = linalg.matmul
// UNCHECKED-NEXT: return %[[Y]]
func.func @arguments(%x: !x, %w: !w, %mean: !c, %var: !c) -> !x {
  %zero = arith.constant dense<0.0> : !x
  %sum = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  %y = norm.batch_norm_inference %sum mean(%mean : !c) variance(%var : !c) : !x
  return %y : !x
}

// CHECK-LABEL: @another_reader
// CHECK: norm.batch_norm_inference
func.func @another_reader(%x: !x, %w: !w, %mean: !c, %var: !c) -> (!x, !x) {
  %zero = arith.constant dense<0.0> : !x
  %sum = linalg.matmul ins(%x, %w : !x, !w) outs(%zero : !x) -> !x
  %y = norm.batch_norm_inference %sum mean(%mean : !c) variance(%var : !c) : !x
  return %y, %sum : !x, !x
}
