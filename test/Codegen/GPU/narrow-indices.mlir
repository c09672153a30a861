// RUN: norm-opt %s --norm-narrow-indices | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: @ranges
  // CHECK: arith.muli {{.*}} : i32
  // CHECK: arith.index_castui
  // A difference may be negative, and so is extended with its sign.
  // CHECK: arith.subi {{.*}} : i32
  // CHECK-NEXT: arith.index_cast %
  // CHECK: arith.divui {{.*}} : index
  // These would fit only as unsigned numbers.
  // CHECK: arith.muli {{.*}} : index
  // CHECK: arith.minsi {{.*}} : index
  gpu.func @ranges() kernel attributes {known_grid_size = array<i32: 1000, 1, 1>} {
    %block = gpu.block_id x
    %thousand = arith.constant 1000 : index
    %millions = arith.constant 3000000 : index
    %small = arith.muli %block, %thousand : index
    %difference = arith.subi %small, %thousand : index
    %quotient = arith.divui %difference, %thousand : index
    %large = arith.muli %block, %millions : index
    %least = arith.minsi %large, %small : index
    gpu.return
  }

  // CHECK-LABEL: @integers_stay
  // CHECK: arith.remsi {{.*}} : i64
  gpu.func @integers_stay(%x: i32) kernel {
    %thousand = arith.constant 1000 : i64
    %wide = arith.extui %x : i32 to i64
    %rest = arith.remsi %wide, %thousand : i64
    gpu.return
  }
}
