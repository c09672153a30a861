// The passes find norm ops in any region, and change nothing else.
// DEFINE: %{opt} = norm-opt %s --allow-unregistered-dialect
// RUN: %{opt} --norm-decompose | FileCheck %s --check-prefixes=CHECK,RANKS --implicit-check-not=_norm
// RUN: %{opt} --convert-norm-to-linalg=check-sizes=false | FileCheck %s --check-prefixes=CHECK,RANKS \
// RUN:   --implicit-check-not=_norm --implicit-check-not=norm.moments --implicit-check-not=norm.sum
// RUN: %{opt} --convert-norm-to-linalg='single-rank check-sizes=false' | FileCheck %s --implicit-check-not=norm.

!x = tensor<?x4x8xf32>
!c = tensor<4xf32>

// CHECK-LABEL: "host.function"
"host.function"() ({
^entry(%x: !x, %steps: index, %flag: i1):
  // Nothing is folded, hoisted or erased.
  // CHECK: arith.constant 0 : index
  // CHECK-NEXT: arith.constant 1 : index
  // CHECK-NEXT: arith.addi
  %zero = arith.constant 0 : index
  %one = arith.constant 1 : index
  %unused = arith.addi %zero, %one : index

  // CHECK: scf.for
  %looped = scf.for %i = %zero to %steps step %one iter_args(%h = %x) -> !x {
    // CHECK: "host.conv"({{.*}}) {stride = 2 : i64}
    // CHECK: linalg.generic
    %conv = "host.conv"(%h) {stride = 2} : (!x) -> !x
    %y:3 = norm.group_norm %conv groups(2) : !x
    // CHECK: scf.yield %{{.*}} : tensor<?x4x8xf32>
    scf.yield %y#0 : !x
  }
  // CHECK: "host.branch"
  "host.branch"(%flag)[^second] : (i1) -> ()

^second:
  // CHECK: "host.task"
  %result = "host.task"() ({
    // RANKS: norm.world
    // RANKS: norm.all_reduce moments
    // RANKS: norm.all_reduce sum
    %world = norm.world
    %y:4 = norm.sync_batch_norm %looped over %world : !x
    %d:3 = norm.sync_batch_norm_grad %y#0, %looped over %world mean(%y#1 : !c)
        variance(%y#2 : !c) count(%y#3 : tensor<i64>) : !x
    // CHECK: "host.yield"
    "host.yield"(%d#0) : (!x) -> ()
  }) : () -> !x
  "host.return"(%result) : (!x) -> ()
}) : () -> ()

// CHECK-LABEL: module @inner
module @inner {
  // CHECK: ml_program.func @other
  ml_program.func @other(%x: !x) -> !x {
    // CHECK: linalg.generic
    %y:4 = norm.batch_norm %x : !x
    ml_program.return %y#0 : !x
  }
}
