// What only the passes together can refuse, or must not fold away first.
// RUN: norm-opt %s --split-input-file --verify-diagnostics --norm-to-nvvm

func.func @main(%x: tensor<f32>) -> tensor<f32> {
  // expected-error @+1 {{could not be inlined; recursion is not supported}}
  %0 = call @main(%x) : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}

// -----

func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
  // expected-error @+1 {{'math.sin' op on 'f32' has no GPU lowering}}
  %0 = math.sin %x : tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<f32>) -> tensor<4xf32> {
  // expected-error @+1 {{on a GPU, only linalg and norm ops can touch the elements of a tensor}}
  %value = tensor.extract %x[] : tensor<f32>
  %empty = tensor.empty() : tensor<4xf32>
  %0 = linalg.fill ins(%value : f32) outs(%empty : tensor<4xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// -----

func.func @main(%x: tensor<2x8xf32>, %g: tensor<5xf32>) -> tensor<2x8xf32> {
  %scale = tensor.cast %g : tensor<5xf32> to tensor<?xf32>
  // expected-error @+1 {{'norm.batch_norm' op scale has 5 elements on axis 0, but the input has 8}}
  %y:4 = norm.batch_norm %x scale(%scale : tensor<?xf32>) : tensor<2x8xf32>
  return %y#0 : tensor<2x8xf32>
}

// -----

func.func @main(%x: tensor<?xf32>, %n: index, %safe: i1) -> tensor<?xf32> {
  %0 = scf.if %safe -> tensor<?xf32> {
    %c8 = arith.constant 8 : index
    %size = arith.divui %c8, %n : index
    %part = tensor.extract_slice %x[0] [%size] [1] : tensor<?xf32> to tensor<?xf32>
    // expected-error @+1 {{the size of this tensor changes inside a loop or a branch}}
    %negated = arith.negf %part : tensor<?xf32>
    scf.yield %negated : tensor<?xf32>
  } else {
    scf.yield %x : tensor<?xf32>
  }
  return %0 : tensor<?xf32>
}
