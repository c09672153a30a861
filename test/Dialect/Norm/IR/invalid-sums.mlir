// RUN: norm-opt %s --split-input-file --verify-diagnostics

func.func @nothing() {
  // expected-error @below {{has nothing to add up; pass at least one input}}
  "norm.sum"() <{axes = array<i64>}> : () -> ()
  return
}

// -----

func.func @two_types(%a: tensor<2xf32>, %b: tensor<2xf16>) {
  // expected-error @below {{requires all operands to have the same type}}
  %0:2 = "norm.sum"(%a, %b) <{axes = array<i64: 0>}> : (tensor<2xf32>, tensor<2xf16>) -> (tensor<f32>, tensor<f32>)
  return
}

// -----

func.func @axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{axes has axis 2, but the input has rank 2; use axes from 0 to 1}}
  %0 = norm.sum %x axes([2]) : tensor<2x4xf32>
  return
}

// -----

func.func @order(%x: tensor<2x4xf32>) {
  // expected-error @below {{axes [1, 0] do not increase; list each axis once, in increasing order}}
  %0 = norm.sum %x axes([1, 0]) : tensor<2x4xf32>
  return
}

// -----

func.func @merge_nothing(%comm: !norm.communicator) {
  // expected-error @below {{needs one or more sums of one type; give each type its own 'norm.all_reduce'}}
  "norm.all_reduce"(%comm) <{kind = #norm.reduction<sum>, operandSegmentSizes = array<i32: 0, 1>}> : (!norm.communicator) -> ()
  return
}

// -----

func.func @merge_two_types(%a: tensor<2xf32>, %b: tensor<2xf64>, %comm: !norm.communicator) {
  // expected-error @below {{needs one or more sums of one type; give each type its own 'norm.all_reduce'}}
  %0:2 = norm.all_reduce sum(%a, %b) over %comm : tensor<2xf32>, tensor<2xf64>
  return
}

// -----

func.func @merge_halves(%a: tensor<2xf16>, %comm: !norm.communicator) {
  // expected-error @below {{cannot merge a sum of type 'tensor<2xf16>' over a communicator; use a ranked tensor of f32 or f64}}
  %0 = norm.all_reduce sum(%a) over %comm : tensor<2xf16>
  return
}

// -----

func.func @merge_a_tensor_within_a_scope(%a: tensor<2xf32>) {
  // expected-error @below {{cannot merge a sum of type 'tensor<2xf32>' within a scope; use f32, f64 or a 1-D vector}}
  %0 = norm.all_reduce sum(%a) within(#norm.scope<lane>) : tensor<2xf32>
  return
}
