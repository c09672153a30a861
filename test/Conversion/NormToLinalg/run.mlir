// The stock tools take the conversion's output the rest of the way.
// RUN: norm-opt %s --convert-norm-to-linalg \
// RUN:   | mlir-opt --one-shot-bufferize=bufferize-function-boundaries --convert-linalg-to-loops \
// RUN:       --expand-strided-metadata --lower-affine --convert-scf-to-cf --convert-to-llvm \
// RUN:       --reconcile-unrealized-casts -o %t
// RUN: mlir-runner %t -e two_groups --entry-point-result=void \
// RUN:   --shared-libs=%llvm_lib_dir/libmlir_runner_utils.so | FileCheck %s
// RUN: not --crash mlir-runner %t -e three_channels --entry-point-result=void \
// RUN:   --shared-libs=%llvm_lib_dir/libmlir_runner_utils.so

func.func private @printMemrefF32(tensor<*xf32>)

func.func @print_normalized(%x: tensor<1x?xf32>) {
  %y, %mean, %var = norm.group_norm %x groups(2) epsilon(0.0) : tensor<1x?xf32>
  %unranked = tensor.cast %y : tensor<1x?xf32> to tensor<*xf32>
  call @printMemrefF32(%unranked) : (tensor<*xf32>) -> ()
  return
}

// CHECK: [-1, 1, 1, -1]
func.func @two_groups() {
  %x = arith.constant dense<[[1.0, 3.0, 50.0, 10.0]]> : tensor<1x4xf32>
  %dynamic = tensor.cast %x : tensor<1x4xf32> to tensor<1x?xf32>
  call @print_normalized(%dynamic) : (tensor<1x?xf32>) -> ()
  return
}

func.func @three_channels() {
  %x = arith.constant dense<1.0> : tensor<1x3xf32>
  %dynamic = tensor.cast %x : tensor<1x3xf32> to tensor<1x?xf32>
  call @print_normalized(%dynamic) : (tensor<1x?xf32>) -> ()
  return
}
