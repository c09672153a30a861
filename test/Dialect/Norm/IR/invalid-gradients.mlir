// RUN: norm-opt %s --split-input-file --verify-diagnostics

func.func @gradient_type(%dy: tensor<2x4xf16>, %x: tensor<2x4xf32>, %s: tensor<4xf32>) {
  // expected-error @below {{all of {output_grad, input} have same type}}
  %0:3 = "norm.batch_norm_grad"(%dy, %x, %s, %s) <{operandSegmentSizes = array<i32: 1, 1, 1, 1, 0, 0, 0>}>
      : (tensor<2x4xf16>, tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>) -> (tensor<2x4xf32>, tensor<4xf32>, tensor<4xf32>)
  return
}

// -----

func.func @mean_rank(%x: tensor<2x4xf32>, %m: tensor<1x4xf32>, %v: tensor<4xf32>) {
  // expected-error @below {{mean has rank 2, but needs rank 1; give it the shape of axes [1] of the input}}
  %0:3 = norm.batch_norm_grad %x, %x mean(%m : tensor<1x4xf32>) variance(%v : tensor<4xf32>) : tensor<2x4xf32>
  return
}

// -----

func.func @unused_bias_is_checked(%x: tensor<2x?xf32>, %s: tensor<4xf32>, %b: tensor<5xf32>) {
  // expected-error @below {{bias has 5 elements on axis 0, but mean has 4 on axis 0}}
  %0:3 = norm.batch_norm_inference_grad %x, %x mean(%s : tensor<4xf32>) variance(%s : tensor<4xf32>)
      bias(%b : tensor<5xf32>) : tensor<2x?xf32>
  return
}

// -----

func.func @mask_rank(%x: tensor<2x4xf32>, %s: tensor<4xf32>, %k: tensor<2x4xi1>) {
  // expected-error @below {{mask has rank 2, but needs rank 1; give it the shape of axes [0] of the input}}
  %0:3 = norm.batch_norm_grad %x, %x mean(%s : tensor<4xf32>) variance(%s : tensor<4xf32>)
      mask(%k : tensor<2x4xi1>) : tensor<2x4xf32>
  return
}

// -----

func.func @count_type(%x: tensor<2x4xf32>, %s: tensor<4xf32>, %n: tensor<i32>, %comm: !norm.communicator) {
  // expected-error @below {{operand #5 must be `tensor<i64>`}}
  %0:3 = norm.sync_batch_norm_grad %x, %x over %comm mean(%s : tensor<4xf32>) variance(%s : tensor<4xf32>)
      count(%n : tensor<i32>) : tensor<2x4xf32>
  return
}

// -----

func.func @group_statistic_rank(%x: tensor<2x6xf32>, %m: tensor<2x3xf32>, %v: tensor<6xf32>) {
  // expected-error @below {{variance has rank 1, but needs rank 2; give it the shape samples by groups}}
  %0:3 = norm.group_norm_grad %x, %x groups(3) mean(%m : tensor<2x3xf32>) variance(%v : tensor<6xf32>) : tensor<2x6xf32>
  return
}

// -----

func.func @group_count(%x: tensor<2x6xf32>, %s: tensor<2x6xf32>) {
  // expected-error @below {{mean has 6 elements on axis 1, but there are 3 groups}}
  %0:3 = norm.group_norm_grad %x, %x groups(3) mean(%s : tensor<2x6xf32>) variance(%s : tensor<2x6xf32>) : tensor<2x6xf32>
  return
}

// -----

func.func @group_samples(%x: tensor<2x6xf32>, %s: tensor<1x3xf32>) {
  // expected-error @below {{mean has 1 elements on axis 0, but the input has 2 on axis 0}}
  %0:3 = norm.group_norm_grad %x, %x groups(3) mean(%s : tensor<1x3xf32>) variance(%s : tensor<1x3xf32>) : tensor<2x6xf32>
  return
}

// -----

func.func @fisher_without_samples(%x: tensor<f32>) {
  // expected-error @below {{the input has rank 0, but needs an axis of samples; use rank 1 or more}}
  %0 = norm.batch_norm_fisher %x, %x feature_axes([]) : tensor<f32>
  return
}

// -----

func.func @fisher_over_samples(%x: tensor<2x4xf32>) {
  // expected-error @below {{feature_axes has axis 0, which numbers the samples; use later axes}}
  %0 = norm.batch_norm_fisher %x, %x feature_axes([0, 1]) : tensor<2x4xf32>
  return
}

// -----

func.func @fisher_axes(%x: tensor<2xf32>) {
  // expected-error @below {{feature_axes has axis 1, but the input has rank 1}}
  %0 = norm.batch_norm_fisher %x, %x : tensor<2xf32>
  return
}

// -----

func.func @fisher_too_large(%x: tensor<0x4611686018427387904xf32>) {
  // expected-error @below {{has more parameters than 64 bits can count; use fewer features}}
  %0 = norm.batch_norm_fisher %x, %x : tensor<0x4611686018427387904xf32>
  return
}

// -----

func.func @fisher_parameter(%x: tensor<2x4xf32>) {
  // expected-error @below {{expected one of [scale, bias]}}
  %0 = norm.batch_norm_fisher %x, %x wrt(mean) : tensor<2x4xf32>
  return
}

// -----

func.func @fisher_epsilon(%x: tensor<2x4xf32>) {
  // expected-error @below {{epsilon is -1.000000e+00; use a finite value of 0 or more}}
  %0 = norm.batch_norm_fisher %x, %x epsilon(-1.0) : tensor<2x4xf32>
  return
}
