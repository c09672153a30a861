// RUN: norm-opt %s --norm-split-offsets | FileCheck %s

gpu.module @kernels {
  // CHECK-LABEL: @rows_share_their_start
  // CHECK: vector.load %subview[%c0{{.*}}]
  // CHECK: %[[START:.*]] = arith.muli %arg1, %c4
  // CHECK: %[[VIEW:.*]] = memref.subview %arg0[%[[START]]]
  // CHECK: vector.store %{{.*}}, %[[VIEW]][%c128]
  gpu.func @rows_share_their_start(%m: memref<4096xf32>, %i: index) kernel {
    %c4 = arith.constant 4 : index
    %c32 = arith.constant 32 : index
    %first = arith.muli %i, %c4 : index
    %row = arith.addi %i, %c32 : index
    %second = arith.muli %row, %c4 : index
    %x = vector.load %m[%first] : memref<4096xf32>, vector<4xf32>
    vector.store %x, %m[%second] : memref<4096xf32>, vector<4xf32>
    gpu.return
  }

  // CHECK-LABEL: @pointer
  // CHECK: %[[START:.*]] = llvm.getelementptr %arg0[
  // CHECK: %[[BACK:.*]] = arith.constant -8 : i64
  // CHECK: llvm.getelementptr %[[START]][%[[BACK]]]
  gpu.func @pointer(%p: !llvm.ptr<1>, %i: index) kernel {
    %c8 = arith.constant 8 : index
    %before = arith.subi %i, %c8 : index
    %offset = arith.index_cast %before : index to i64
    %at = llvm.getelementptr %p[%offset] : (!llvm.ptr<1>, i64) -> !llvm.ptr<1>, i32
    nvvm.prefetch level = L2, %at : !llvm.ptr<1>
    gpu.return
  }
}
