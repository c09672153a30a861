// RUN: norm-opt %s --norm-lower-assertions | FileCheck %s --implicit-check-not=cf.assert

// CHECK-LABEL: @two
// CHECK: %[[NOTE:.*]] = memref.alloc() : memref<i32>
// CHECK: %[[NONE:.*]] = arith.constant 2 : i32
// CHECK: linalg.fill ins(%[[NONE]] : i32) outs(%[[NOTE]]
// CHECK: ^bb0(%[[FIRST:[^:]*]]: i1,
// CHECK: memref.atomic_rmw minu %c0_i32{{.*}}, %[[NOTE]][]
// A loop after a failure runs no steps.
// CHECK: %[[END:.*]] = arith.select %[[FIRST]],
// CHECK: scf.for %{{.*}} to %[[END]]
// CHECK: memref.atomic_rmw minu %c1_i32{{.*}}, %[[NOTE]][]
// CHECK: linalg.yield
// CHECK: memref.load %[[NOTE]][]
// CHECK: norm_kernel.check %{{.*}}, "first"
// CHECK: norm_kernel.check %{{.*}}, "second"
#id = affine_map<(i) -> (i)>
func.func @two(%a: memref<4xi1>, %b: memref<4xi1>, %begin: index, %end: index, %step: index) {
  linalg.generic {indexing_maps = [#id, #id], iterator_types = ["parallel"]}
      ins(%a : memref<4xi1>) outs(%b : memref<4xi1>) {
  ^bb0(%first: i1, %second: i1):
    cf.assert %first, "first"
    scf.for %i = %begin to %end step %step {
      cf.assert %second, "second"
    }
    linalg.yield %first : i1
  }
  return
}
