// RUN: norm-opt %s --norm-flatten-vectors | FileCheck %s

// A mask compares 32-bit lane numbers.
// CHECK-LABEL: @mask
// CHECK: %[[LANES:.*]] = arith.constant dense<[0, 1, 2, 3]> : vector<4xi32>
// CHECK: %[[MASK:.*]] = arith.cmpi sgt, %{{.*}}, %[[LANES]]
// CHECK: return %[[MASK]]
func.func @mask(%n: index) -> vector<4xi1> {
  %mask = vector.create_mask %n : vector<4xi1>
  return %mask : vector<4xi1>
}

// CHECK-LABEL: @rows
// CHECK-SAME: (%[[ROW:.*]]: vector<4xf32>)
// CHECK-COUNT-2: vector.insert %[[ROW]]
func.func @rows(%row: vector<4xf32>) -> vector<2x4xf32> {
  %rows = vector.broadcast %row : vector<4xf32> to vector<2x4xf32>
  return %rows : vector<2x4xf32>
}

// CHECK-LABEL: @round_up
// CHECK: arith.divui
func.func @round_up(%a: i32, %b: i32) -> i32 {
  %quotient = arith.ceildivui %a, %b : i32
  return %quotient : i32
}
