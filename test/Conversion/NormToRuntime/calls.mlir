// RUN: norm-opt %s --convert-norm-to-runtime | FileCheck %s

// CHECK-LABEL: func.func @norm_run_f(
// CHECK-SAME: %[[CONTEXT:[^:]*]]: !llvm.ptr, %{{.*}}: !llvm.ptr) -> i32
// CHECK: %[[STATUS:.*]] = llvm.call @normRtAllReduce(%[[CONTEXT]],
// CHECK: %[[OK:.*]] = llvm.icmp "eq" %[[STATUS]]
// CHECK: cf.cond_br %[[OK]], ^{{.*}}, ^[[FAILED:.*]]
// CHECK: ^[[FAILED]]:
// CHECK-NEXT: return %[[STATUS]]

// CHECK-LABEL: func.func @norm_query_f(
// CHECK: llvm.call @normRtFail

// CHECK-DAG: "encoder.bn1 (model.py:7:3)\00"
// CHECK-DAG: "model.py:9:1: {0} is too many\00"
func.func @f(%m: memref<4xf64>, %workspace: memref<?xi8>)
    attributes {norm_kernel.results = 0 : i64} {
  %world = norm.world
  norm_kernel.send "sums"() over(%world : !norm.communicator) %m : memref<4xf64>
      loc("encoder.bn1"("model.py":7:3))
  return
}

func.func @f.query(%m: memref<4xf64>) -> index
    attributes {norm_kernel.query_of = @f} {
  %false = arith.constant false
  %c0 = arith.constant 0 : index
  norm_kernel.check %false, "{0} is too many"(%c0) loc("model.py":9:1)
  return %c0 : index
}
