// RUN: norm-opt %s --split-input-file --verify-diagnostics

func.func @no_axis(%x: tensor<f32>) {
  // expected-error @below {{the input has rank 0, but needs an axis to normalize; use rank 1 or more}}
  %0:3 = norm.layer_norm %x : tensor<f32>
  return
}

// -----

func.func @past_the_last_axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{first_axis is 2, but the input has rank 2; use an axis from 0 to 1}}
  %0:3 = norm.layer_norm %x first_axis(2) : tensor<2x4xf32>
  return
}

// -----

func.func @negative_axis(%x: tensor<2x4xf32>) {
  // expected-error @below {{first_axis is -1, but the input has rank 2; use an axis from 0 to 1}}
  %0:2 = norm.rms_norm %x first_axis(-1) : tensor<2x4xf32>
  return
}

// -----

func.func @scale_rank(%x: tensor<2x3x4xf32>, %g: tensor<4xf32>) {
  // expected-error @below {{scale has rank 1, but needs rank 2; give it the shape of axes [1, 2] of the input}}
  %0:3 = norm.layer_norm %x first_axis(1) scale(%g : tensor<4xf32>) : tensor<2x3x4xf32>
  return
}

// -----

func.func @mean_square_size(%x: tensor<2x4xf32>, %s: tensor<4xf32>) {
  // expected-error @below {{mean_square has 4 elements on axis 0, but the input has 2 on axis 0}}
  %0:3 = norm.rms_norm_grad %x, %x mean_square(%s : tensor<4xf32>) : tensor<2x4xf32>
  return
}

// -----

func.func @both_ways(%x: tensor<2x3x4xf32>) {
  // expected-error @below {{has both first_axis(1) and axes([1, 2]); keep one}}
  %0:3 = norm.layer_norm %x axes([1, 2]) first_axis(1) : tensor<2x3x4xf32>
  return
}

// -----

func.func @no_axes(%x: tensor<2x4xf32>) {
  // expected-error @below {{axes is empty, but needs an axis to normalize; use axes from 0 to 1}}
  %0:2 = norm.rms_norm %x axes([]) : tensor<2x4xf32>
  return
}

// -----

func.func @axes_past_the_last(%x: tensor<2x4xf32>) {
  // expected-error @below {{axes has axis 2, but the input has rank 2; use axes from 0 to 1}}
  %0:2 = norm.rms_norm %x axes([0, 2]) : tensor<2x4xf32>
  return
}

// -----

func.func @scale_of_the_last_axis(%x: tensor<2x3x4xf32>, %g: tensor<4xf32>) {
  // expected-error @below {{scale has 4 elements on axis 0, but the input has 3 on axis 1}}
  %0:3 = norm.layer_norm %x axes([1]) scale(%g : tensor<4xf32>) : tensor<2x3x4xf32>
  return
}
