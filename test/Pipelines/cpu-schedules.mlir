// The schedules that batch norms of typical shapes get.
// DEFINE: %{for} = norm-opt %s --norm-to-fusions --norm-set-cpu-target
// RUN: %{for}='vector-bits=512 cache-bytes=500000' --norm-choose-cpu-schedules | FileCheck %s -D#LANES=16
// RUN: %{for}='vector-bits=256 cache-bytes=500000' --norm-choose-cpu-schedules | FileCheck %s -D#LANES=8

// The output outgrows the cache, so it is streamed if it is aligned.
// CHECK-LABEL: @many_panels
// CHECK: [#norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = [[#LANES]], tile = {{[0-9]+}}, streaming = true>,
// CHECK-SAME: #norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = [[#LANES]], tile = {{[0-9]+}}>]
func.func @many_panels(%x: tensor<8x64x1024xf32>) -> tensor<8x64x1024xf32> {
  %y:4 = norm.batch_norm %x : tensor<8x64x1024xf32>
  return %y#0 : tensor<8x64x1024xf32>
}

// Narrow data fills a register before it is widened.
// CHECK-LABEL: @few_panels
// CHECK: [#norm_kernel.cpu_schedule<kind = split, layout = columns, vector = [[#LANES + LANES]],
func.func @few_panels(%x: tensor<2048x64xbf16>) -> tensor<2048x64xbf16> {
  %y:4 = norm.batch_norm %x : tensor<2048x64xbf16>
  return %y#0 : tensor<2048x64xbf16>
}

// With nothing to apply, no strip has to stay in the cache, so they are wide.
// CHECK-LABEL: @only_reduces
// CHECK: [#norm_kernel.cpu_schedule<kind = split, layout = columns, vector = 16, tile = {{[0-9]+}}, strip = 64,
func.func @only_reduces(%x: tensor<4096x4096xf32>) -> tensor<4096xf32> {
  %y:4 = norm.batch_norm %x : tensor<4096x4096xf32>
  return %y#1 : tensor<4096xf32>
}

// The images may be small, but are more likely not to be.
// CHECK-LABEL: @dynamic(
// CHECK: [#norm_kernel.cpu_schedule<kind = cache, layout = columns, {{[^>]*}} max_span = 128>,
// CHECK-SAME: #norm_kernel.cpu_schedule<kind = cache, {{[^>]*}} min_panels = 16, streaming = true, min_elements = 62500>,
// CHECK-SAME: #norm_kernel.cpu_schedule<kind = cache, {{[^>]*}} min_panels = 16>,
// CHECK-SAME: #norm_kernel.cpu_schedule<kind = split,
func.func @dynamic(%x: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
  %y:4 = norm.batch_norm %x : tensor<?x?x?xf32>
  return %y#0 : tensor<?x?x?xf32>
}

// A group is likely to have few channels, so only the columns are streamed.
// CHECK-LABEL: @dynamic_groups
// CHECK: [#norm_kernel.cpu_schedule<kind = cache, layout = columns, {{[^>]*}} streaming = true, {{[^>]*}} max_span = 128>,
// CHECK-SAME: <kind = split, layout = columns, {{[^>]*}} streaming = true, {{[^>]*}} max_span = 128>,
// CHECK-SAME: <kind = cache, layout = rows,
// CHECK-NOT: streaming
// CHECK-SAME: <kind = split, layout = rows,
func.func @dynamic_groups(%x: tensor<?x?x?xf32>) -> tensor<?x?x?xf32> {
  %y:3 = norm.group_norm %x groups(32) channel_axis(2) : tensor<?x?x?xf32>
  return %y#0 : tensor<?x?x?xf32>
}
