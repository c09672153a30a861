// RUN: norm-opt %s --norm-simplify-sizes --split-input-file | FileCheck %s

// CHECK-LABEL: @a_size_is_not_negative
// CHECK-NOT: arith.cmpi
// CHECK: %[[AREA:.*]] = arith.muli
// CHECK: return %[[AREA]]
func.func @a_size_is_not_negative(%x: tensor<?x?xf32>, %other: index) -> index {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %height = tensor.dim %x, %c0 : tensor<?x?xf32>
  %width = tensor.dim %x, %c1 : tensor<?x?xf32>
  %area = arith.muli %height, %width : index
  %isNegative = arith.cmpi slt, %area, %c0 : index
  %chosen = arith.select %isNegative, %other, %area : index
  return %chosen : index
}

// -----

// CHECK-LABEL: @a_size_may_be_zero_or_wrap
// CHECK: arith.cmpi sle
// CHECK-COUNT-2: arith.cmpi slt
func.func @a_size_may_be_zero_or_wrap(%x: tensor<?xf32>) -> (i1, i1, i1) {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %size = tensor.dim %x, %c0 : tensor<?xf32>
  %narrow = arith.index_cast %size : index to i32
  %isEmpty = arith.cmpi sle, %size, %c0 : index
  %hasWrapped = arith.cmpi slt, %narrow, %zero : i32
  %square = arith.muli %size, %size : index
  %hasOverflowed = arith.cmpi slt, %square, %c0 : index
  return %isEmpty, %hasWrapped, %hasOverflowed : i1, i1, i1
}

// -----

// CHECK-LABEL: @a_cast_may_change_the_rank
// CHECK: tensor.collapse_shape
func.func @a_cast_may_change_the_rank(%x: tensor<?xf32>, %size: index) -> tensor<?xf32> {
  %any = tensor.cast %x : tensor<?xf32> to tensor<*xf32>
  %matrix = tensor.cast %any : tensor<*xf32> to tensor<?x?xf32>
  %shape = tensor.from_elements %size : tensor<1xindex>
  %y = tensor.reshape %matrix(%shape) : (tensor<?x?xf32>, tensor<1xindex>) -> tensor<?xf32>
  return %y : tensor<?xf32>
}

// -----

// CHECK-LABEL: @only_the_axes_that_differ_are_joined
// CHECK: %[[JOINED:.*]] = tensor.collapse_shape %arg0 {{\[}}[0, 1], [2], [3]]
// CHECK: tensor.expand_shape %[[JOINED]] {{\[}}[0, 1], [2], [3]]
func.func @only_the_axes_that_differ_are_joined(%x: tensor<2x6x?x?xf32>) -> tensor<3x4x?x?xf32> {
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %c4 = arith.constant 4 : index
  %h = tensor.dim %x, %c2 : tensor<2x6x?x?xf32>
  %w = tensor.dim %x, %c3 : tensor<2x6x?x?xf32>
  %shape = tensor.from_elements %c3, %c4, %h, %w : tensor<4xindex>
  %y = tensor.reshape %x(%shape) : (tensor<2x6x?x?xf32>, tensor<4xindex>) -> tensor<3x4x?x?xf32>
  return %y : tensor<3x4x?x?xf32>
}

// -----

#all = affine_map<(i, j) -> (i, j)>
// The second tensor may have one row where the loop has more.
// CHECK: #[[ROW:.*]] = affine_map<(d0, d1) -> (d0, 0)>
// CHECK-LABEL: @a_broadcast_becomes_an_operand
// CHECK: indexing_maps = [#[[ROW]], {{.*}} ins(%arg0 : tensor<?x1xf32>)
// CHECK-NOT: tensor.extract %arg0
// CHECK: tensor.extract %arg1
func.func @a_broadcast_becomes_an_operand(%a: tensor<?x1xf32>, %b: tensor<?xf32>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %a, %c0 : tensor<?x1xf32>
  %others = tensor.dim %b, %c0 : tensor<?xf32>
  %init = tensor.empty(%rows) : tensor<?x4xf32>
  %y = linalg.generic {indexing_maps = [#all], iterator_types = ["parallel", "parallel"]}
      outs(%init : tensor<?x4xf32>) {
  ^bb0(%out: f32):
    %i = linalg.index 0 : index
    %aIsOne = arith.cmpi eq, %rows, %c1 : index
    %bIsOne = arith.cmpi eq, %others, %c1 : index
    %inA = arith.select %aIsOne, %c0, %i : index
    %inB = arith.select %bIsOne, %c0, %i : index
    %first = tensor.extract %a[%inA, %c0] : tensor<?x1xf32>
    %second = tensor.extract %b[%inB] : tensor<?xf32>
    %sum = arith.addf %first, %second : f32
    linalg.yield %sum : f32
  } -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}
