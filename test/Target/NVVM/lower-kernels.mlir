// RUN: norm-opt %s --norm-lower-kernels-to-nvvm | FileCheck %s --implicit-check-not=__nv_

gpu.module @kernels {
  // CHECK-LABEL: llvm.func @roots(
  // CHECK-SAME: %{{[^,]*}}: !llvm.ptr) attributes {{.*}}nvvm.minctasm = 1
  // CHECK: nvvm.read.ptx.sreg.tid.x
  // CHECK: %[[X:.*]] = llvm.load
  // CHECK: llvm.intr.sqrt(%[[X]])
  gpu.func @roots(%m: memref<32xf32>) kernel {
    %thread = gpu.thread_id x
    %x = memref.load %m[%thread] : memref<32xf32>
    %y = math.sqrt %x : f32
    memref.store %y, %m[%thread] : memref<32xf32>
    gpu.return
  }
}

// PTX would take a defined array for static shared memory.
// CHECK: llvm.mlir.global external @{{.*}} {addr_space = 3 : i32{{.*}} : !llvm.array<0 x i8>
gpu.module @shared {
  gpu.func @dynamic() kernel {
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    gpu.return
  }
}
