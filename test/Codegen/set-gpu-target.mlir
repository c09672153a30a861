// RUN: norm-opt %s --norm-set-gpu-target | FileCheck %s --check-prefix=OWN
// RUN: norm-opt %s --norm-set-gpu-target=chip=sm_90:multiprocessors=114 | FileCheck %s --check-prefix=OTHER
// RUN: not norm-opt %s --norm-set-gpu-target=chip=sm_50 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// OWN: #norm_kernel.gpu<chip = "sm_80", multiprocessors = 7,
// OTHER: #norm_kernel.gpu<chip = "sm_90", multiprocessors = 114, {{.*}} cluster_blocks = 8>
// UNKNOWN: unknown chip 'sm_50'; use one of sm_75

// The printed attribute is all that later passes need.
// DEFINE: %{later} = norm-opt --norm-choose-gpu-schedules=schedule=cluster --norm-distribute-to-gpu
// RUN: norm-opt %s --norm-set-gpu-target=chip=sm_90 | %{later} | FileCheck %s --check-prefix=HOPPER
// RUN: norm-opt %s --norm-set-gpu-target=chip=sm_89 | %{later} \
// RUN:   | FileCheck %s --check-prefix=ADA --implicit-check-not='kind = cluster'

// HOPPER: kind = cluster
// HOPPER: #nvvm.target<chip = "sm_90"
// ADA: #nvvm.target<chip = "sm_89"

!x = memref<64x40960xf32>
module attributes {norm_kernel.target = #norm_kernel.gpu<
    chip = "sm_80", multiprocessors = 7, shared_kilobytes = 163, l2_kilobytes = 4096, cluster_blocks = 1>} {
  func.func @main(%x: !x, %y: !x) {
    norm_kernel.fusion sizes [64, 40960] reduced [1] ins(%x : !x) outs(%y : !x) axes [[0, 1], [0, 1]] {
    ^bb0(%value: f32):
      %max = norm_kernel.reduce maximumf(%value) : f32 -> f32
      %share = arith.divf %value, %max : f32
      norm_kernel.yield %share : f32
    }
    return
  }
}
