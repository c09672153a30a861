// The schedules that batch norms of typical shapes get.
// RUN: norm-opt %s --norm-decompose --norm-fuse --norm-choose-gpu-schedules | FileCheck %s
// RUN: norm-opt %s --norm-decompose --norm-fuse --norm-set-gpu-target=chip=sm_75 --norm-choose-gpu-schedules \
// RUN:   | FileCheck %s --check-prefix=TURING

// A static list is the best schedule, and one for any address.
// CHECK-LABEL: @warp
// CHECK: [#norm_kernel.schedule<kind = subgroup, layout = rows, vector = 4, {{[^>]*}}>,
// CHECK-SAME: #norm_kernel.schedule<kind = registers, layout = rows, vector = 1, {{[^>]*}}>]
func.func @warp(%x: tensor<4096x768xf32>) -> tensor<4096x768xf32> {
  %y:4 = norm.batch_norm %x feature_axes([0]) : tensor<4096x768xf32>
  return %y#0 : tensor<4096x768xf32>
}

// CHECK-LABEL: @block
// CHECK: [#norm_kernel.schedule<kind = registers, layout = rows, vector = 8,
func.func @block(%x: tensor<512x8192xf16>) -> tensor<512x8192xf16> {
  %y:4 = norm.batch_norm %x feature_axes([0]) : tensor<512x8192xf16>
  return %y#0 : tensor<512x8192xf16>
}

// Rows of 9 floats are taken 8 channels at a time, to make whole sectors.
// CHECK-LABEL: @short_rows
// CHECK: [#norm_kernel.schedule<kind = shared, layout = columns, vector = 4, tile = {{[0-9]+}}, strip = 18,
// TURING-LABEL: @short_rows
// TURING: [#norm_kernel.schedule<kind = team, layout = columns,
func.func @short_rows(%x: tensor<512x2048x3x3xf32>) -> tensor<512x2048x3x3xf32> {
  %y:4 = norm.batch_norm %x : tensor<512x2048x3x3xf32>
  return %y#0 : tensor<512x2048x3x3xf32>
}

// One sample is already too much for registers.
// CHECK-LABEL: @dynamic
// CHECK: [#norm_kernel.schedule<kind = cluster, {{[^>]*}}>,
// CHECK-SAME: #norm_kernel.schedule<kind = team, {{[^>]*}}>,
// CHECK-SAME: #norm_kernel.schedule<kind = split, layout = rows, vector = 4, {{[^>]*}} index_bits = 32>,
// CHECK-SAME: #norm_kernel.schedule<kind = split, layout = rows, vector = 1, {{[^>]*}} task_rows = {{[0-9]+}}>]
func.func @dynamic(%x: tensor<?x64x112x112xf32>) -> tensor<?x64x112x112xf32> {
  %y:4 = norm.batch_norm %x : tensor<?x64x112x112xf32>
  return %y#0 : tensor<?x64x112x112xf32>
}

// One block could hold each of these panels, but half the chip would be idle.
// CHECK-LABEL: @few_panels
// CHECK: [#norm_kernel.schedule<kind = cluster, layout = rows, vector = 4,
func.func @few_panels(%x: tensor<64x40960xf32>) -> tensor<64x40960xf32> {
  %y:4 = norm.batch_norm %x feature_axes([0]) : tensor<64x40960xf32>
  return %y#0 : tensor<64x40960xf32>
}

// A team is followed by what runs if its blocks do not all fit.
// CHECK-LABEL: @fewer_panels
// CHECK: [#norm_kernel.schedule<kind = team, {{[^>]*}} tasks = 132,
// CHECK-SAME: #norm_kernel.schedule<kind = cluster, layout = rows, vector = 4,
func.func @fewer_panels(%x: tensor<8x163840xf32>) -> tensor<8x163840xf32> {
  %y:4 = norm.batch_norm %x feature_axes([0]) : tensor<8x163840xf32>
  return %y#0 : tensor<8x163840xf32>
}

// The last of 16 large clusters would run alone.
// CHECK-LABEL: @last_wave
// CHECK: [#norm_kernel.schedule<kind = team,
func.func @last_wave(%x: tensor<16x400000xf32>) -> tensor<16x400000xf32> {
  %y:4 = norm.batch_norm %x feature_axes([0]) : tensor<16x400000xf32>
  return %y#0 : tensor<16x400000xf32>
}

// CHECK-LABEL: @whole_waves
// CHECK: [#norm_kernel.schedule<kind = cluster,
func.func @whole_waves(%x: tensor<30x400000xf32>) -> tensor<30x400000xf32> {
  %y:4 = norm.batch_norm %x feature_axes([0]) : tensor<30x400000xf32>
  return %y#0 : tensor<30x400000xf32>
}

// A team takes a panel that is larger than the chip, in whole lines.
// CHECK-LABEL: @larger_than_the_chip
// CHECK: [#norm_kernel.schedule<kind = team, layout = columns, vector = 8, tile = {{[0-9]+}}, strip = 8,
// CHECK-SAME: #norm_kernel.schedule<kind = split,
func.func @larger_than_the_chip(%x: tensor<1048576x128xbf16>) -> tensor<1048576x128xbf16> {
  %y:4 = norm.batch_norm %x : tensor<1048576x128xbf16>
  return %y#0 : tensor<1048576x128xbf16>
}

// CHECK-LABEL: @huge
// CHECK-NOT: index_bits = 32
func.func @huge(%x: tensor<8589934592x8xf16>) -> tensor<8589934592x8xf16> {
  %y:4 = norm.batch_norm %x : tensor<8589934592x8xf16>
  return %y#0 : tensor<8589934592x8xf16>
}
