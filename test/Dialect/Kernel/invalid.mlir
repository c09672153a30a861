// RUN: norm-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{tile is 65; use a value from 1 to 64}}
#s = #norm_kernel.schedule<kind = split, layout = rows, vector = 1, tile = 65>

// -----

// expected-error @+1 {{vector is 3; use a power of two}}
#s = #norm_kernel.schedule<kind = split, layout = rows, vector = 3, tile = 1>

// -----

// expected-error @+1 {{index_bits is 16; use 32 or 64}}
#s = #norm_kernel.schedule<kind = split, layout = rows, vector = 1, tile = 1, index_bits = 16>

// -----

// expected-error @+1 {{strip is 2, but the rows layout is one vector wide}}
#s = #norm_kernel.schedule<kind = split, layout = rows, vector = 1, tile = 1, strip = 2>

// -----

// expected-error @+1 {{a CPU's kinds are cache, split and stream}}
#s = #norm_kernel.cpu_schedule<kind = team, layout = rows, vector = 1, tile = 1>

// -----

// expected-error @+1 {{max_span is for the columns layout}}
#s = #norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = 1, tile = 1, max_span = 8>

// -----

// expected-error @+1 {{cannot give sm_80 'cluster_blocks=2'}}
#t = #norm_kernel.gpu<chip = "sm_80", multiprocessors = 1, shared_kilobytes = 1, l2_kilobytes = 1, cluster_blocks = 2>

// -----

// expected-error @+1 {{vector-bits is 64; use 128, 256 or 512}}
#t = #norm_kernel.cpu<vector_bits = 64, cache_bytes = 1>

// -----

// expected-error @+1 {{cannot have "norm_kernel.target" = "sm_90"}}
module attributes {norm_kernel.target = "sm_90"} {}

// -----

// expected-error @+1 {{needs at least one size, and none negative}}
norm_kernel.fusion sizes [-2] reduced [] axes [] { norm_kernel.yield }

// -----

// expected-error @+1 {{has 0 inputs and outputs, but 1 lists of axes}}
norm_kernel.fusion sizes [2] reduced [] axes [[0]] { norm_kernel.yield }

// -----

// expected-error @+1 {{needs lists of distinct axes below 2}}
norm_kernel.fusion sizes [2, 3] reduced [1, 1] axes [] { norm_kernel.yield }

// -----

// expected-error @+1 {{has an empty list of schedules}}
norm_kernel.fusion sizes [2] reduced [] axes [] schedules [] { norm_kernel.yield }

// -----

func.func @f(%x: memref<2xf32, strided<[2]>>) {
  // expected-error @+1 {{needs contiguous buffers, but has 'memref<2xf32, strided<[2]>>'}}
  norm_kernel.fusion sizes [2] reduced [] ins(%x : memref<2xf32, strided<[2]>>) axes [[0]] {
  ^bb0(%value: f32):
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: memref<5xf32>) {
  // expected-error @+1 {{operand 0 has 5 elements, but its axes have 6}}
  norm_kernel.fusion sizes [2, 3] reduced [] ins(%x : memref<5xf32>) axes [[0, 1]] {
  ^bb0(%value: f32):
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: memref<2xf32>) {
  // expected-error @+1 {{needs a body that takes an element of each input and yields one of each output}}
  norm_kernel.fusion sizes [2] reduced [] ins(%x : memref<2xf32>) axes [[0]] {
  ^bb0(%value: f16):
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    // expected-error @+1 {{cannot reduce 'f32' by addi}}
    %0 = norm_kernel.reduce addi(%x) : f32 -> f32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    // expected-error @+1 {{needs the result types 'f32', 'f32'}}
    %0 = norm_kernel.reduce moments(%x) : f32 -> f32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    // expected-error @+1 {{can have a mask only for moments}}
    %0 = norm_kernel.reduce sum(%x) mask %m : f32 -> f32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    // expected-error @+1 {{can take argmax only over the reduced axes}}
    %0:2 = norm_kernel.reduce argmax(%x, %i) over kept : f32, i32 -> f32, i32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    // expected-error @+1 {{needs distinct axes below 2}}
    %0 = norm_kernel.index [2]
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    %0 = norm_kernel.reduce sum(%x) : f32 -> f32
    // expected-error @+1 {{depends on a reduction that cannot precede it}}
    %1 = norm_kernel.reduce sum(%0) over kept : f32 -> f32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    %0 = norm_kernel.reduce sum(%x) over kept : f32 -> f32
    // expected-error @+1 {{needs the kind and type of those before it}}
    %1 = norm_kernel.reduce maximumf(%x) over kept : f32 -> f32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %i: i32, %m: i1) {
  norm_kernel.fusion sizes [2, 3] reduced [1] axes [] {
    %0 = norm_kernel.reduce sum(%x) : f32 -> f32
    %1 = norm_kernel.reduce sum(%0) over group : f32 -> f32
    // expected-error @+1 {{cannot share a fusion with groups}}
    %2 = norm_kernel.reduce maximumf(%x) : f32 -> f32
    norm_kernel.yield
  }
  return
}

// -----

func.func @f(%x: f32, %out: memref<2xf32>) {
  // expected-error @+1 {{output 0 depends on a reduction over the kept axes, so it needs just the reduced axes}}
  norm_kernel.fusion sizes [2, 3] reduced [1] outs(%out : memref<2xf32>) axes [[0]] {
    %0 = norm_kernel.reduce sum(%x) over kept : f32 -> f32
    norm_kernel.yield %0 : f32
  }
  return
}

// -----

func.func @f(%value: f32, %out: memref<2xf32>) {
  // expected-error @+1 {{output 0 depends on a reduction, so it needs every axis or just those not reduced}}
  norm_kernel.fusion sizes [2, 3] reduced [0] outs(%out : memref<2xf32>) axes [[0]] {
    %mean, %m2 = norm_kernel.reduce moments(%value) : f32 -> f32, f32
    norm_kernel.yield %mean : f32
  }
  return
}

// -----

func.func @f(%comm: !norm.communicator) {
  // expected-error @+1 {{needs something to send}}
  norm_kernel.exchange "nothing"() over(%comm : !norm.communicator)
  return
}

// -----

func.func @f(%comm: !norm.communicator, %m: memref<f64>) {
  // expected-error @+1 {{gathers only a count, means and m2s together}}
  norm_kernel.exchange gathers "a count"() over(%comm : !norm.communicator) outs(%m : memref<f64>)
  return
}

// -----

func.func @f(%comm: !norm.communicator, %m: memref<4xf64>) {
  // expected-error @+1 {{needs a size for each {} of its contents}}
  norm_kernel.send "{} values"() over(%comm : !norm.communicator) %m : memref<4xf64>
  return
}

// -----

func.func private @worker(index)

func.func @f(%n: index) {
  // expected-error @+1 {{needs @worker to be a function of 'index', 'index', 'index'}}
  norm_kernel.parallel @worker tasks(%n)
  return
}

// -----

func.func private @worker(index, index, index)

func.func @f() {
  // expected-error @+1 {{needs the tasks of at least one stage}}
  norm_kernel.parallel @worker tasks()
  return
}

// -----

func.func @f(%n: i32) {
  norm_kernel.fusion sizes [2] reduced [] axes [] {
    // expected-error @+1 {{cannot be in a fusion, which needs pure elementwise ops on scalars}}
    %0 = arith.divsi %n, %n : i32
    norm_kernel.yield
  }
  return
}

// -----

// expected-error @+1 {{cannot have "norm_kernel.query_of" = @nothing}}
func.func private @f() attributes {norm_kernel.query_of = @nothing}

// -----

func.func @sums(%x: memref<4x8x2xf32>, %y: memref<4x8x2xf32>) {
  // expected-error @+1 {{has groups, so it needs sums and a kept axis}}
  norm_kernel.fusion sizes [4, 8, 2] reduced [0, 1, 2] ins(%x : memref<4x8x2xf32>)
      outs(%y : memref<4x8x2xf32>) axes [[0, 1, 2], [0, 1, 2]] {
  ^bb0(%e: f32):
    %s = norm_kernel.reduce sum(%e) : f32 -> f32
    %t = norm_kernel.reduce sum(%s) over group : f32 -> f32
    norm_kernel.yield %t : f32
  }
  return
}

// -----

func.func @sums(%x: memref<4x8x2xf32>, %y: memref<4x8xf32>) {
  // expected-error @+1 {{output 0 has not every axis, so it can use no group sums}}
  norm_kernel.fusion sizes [4, 8, 2] reduced [2] ins(%x : memref<4x8x2xf32>)
      outs(%y : memref<4x8xf32>) axes [[0, 1, 2], [0, 1]] {
  ^bb0(%e: f32):
    %s = norm_kernel.reduce sum(%e) : f32 -> f32
    %t = norm_kernel.reduce sum(%s) over group : f32 -> f32
    norm_kernel.yield %t : f32
  }
  return
}

// -----

func.func @sums(%x: memref<4x8x2xf32>, %y: memref<4x8x2xf32>) {
  // expected-error @+1 {{output 0 has every axis, so it can use only group sums}}
  norm_kernel.fusion sizes [4, 8, 2] reduced [2] ins(%x : memref<4x8x2xf32>)
      outs(%y : memref<4x8x2xf32>) axes [[0, 1, 2], [0, 1, 2]] {
  ^bb0(%e: f32):
    %s = norm_kernel.reduce sum(%e) : f32 -> f32
    %t = norm_kernel.reduce sum(%s) over group : f32 -> f32
    norm_kernel.yield %s : f32
  }
  return
}
