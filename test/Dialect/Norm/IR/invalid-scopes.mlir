// RUN: norm-opt %s --split-input-file --verify-diagnostics

func.func @cluster_of_none(%x: f32) {
  // expected-error @below {{does not say which blocks of the cluster take part; name them with 'over'}}
  %0 = norm.all_reduce sum(%x) within(#norm.scope<cluster>) : f32
  return
}

// -----

func.func @grid_of_none(%x: f32) {
  // expected-error @below {{does not say which blocks of the grid take part}}
  %0 = norm.all_reduce sum(%x) within(#norm.scope<grid>) : f32
  return
}

// -----

func.func @maximum_over_ranks(%x: tensor<4xf32>, %comm: !norm.communicator) {
  // expected-error @below {{cannot merge by maximumf over a communicator; use moments or sum}}
  %0 = norm.all_reduce maximumf(%x) over %comm : tensor<4xf32>
  return
}

// -----

func.func @scalar(%x: f32) {
  // expected-error @below {{cannot merge 'f32' by maximumf; use 1-D vectors of one length}}
  %0 = norm.all_reduce maximumf(%x) within(#norm.scope<lane>) : f32
  return
}

// -----

func.func @matrix(%x: vector<2x2xf32>) {
  // expected-error @below {{cannot merge 'vector<2x2xf32>' by mulf}}
  %0 = norm.all_reduce mulf(%x) within(#norm.scope<lane>) : vector<2x2xf32>
  return
}

// -----

func.func @narrow(%x: vector<4xi8>) {
  // expected-error @below {{cannot merge 'vector<4xi8>' by addi}}
  %0 = norm.all_reduce addi(%x) within(#norm.scope<lane>) : vector<4xi8>
  return
}

// -----

func.func @floats_as_integers(%x: vector<4xf32>) {
  // expected-error @below {{cannot merge 'vector<4xf32>' by maxs}}
  %0 = norm.all_reduce maxs(%x) within(#norm.scope<lane>) : vector<4xf32>
  return
}

// -----

func.func @no_rank(%key: vector<4xf32>) {
  // expected-error @below {{cannot merge 'vector<4xf32>' by argmax}}
  %0 = norm.all_reduce argmax(%key) within(#norm.scope<lane>) : vector<4xf32>
  return
}

// -----

func.func @float_rank(%key: vector<4xf32>) {
  // expected-error @below {{cannot merge 'vector<4xf32>', 'vector<4xf32>' by argmax}}
  %0:2 = norm.all_reduce argmax(%key, %key) within(#norm.scope<lane>) : vector<4xf32>, vector<4xf32>
  return
}

// -----

func.func @two_lengths(%key: vector<4xf32>, %rank: vector<2xi32>) {
  // expected-error @below {{cannot merge 'vector<4xf32>', 'vector<2xi32>' by argmax}}
  %0:2 = norm.all_reduce argmax(%key, %rank) within(#norm.scope<lane>) : vector<4xf32>, vector<2xi32>
  return
}
