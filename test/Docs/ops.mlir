// docs/ops.md is current. If not, run: cmake --build build --target norm-docs
// RUN: grep -vxF '[TOC]' %norm_build_dir/include/norm/Dialect/Norm/IR/NormOps.md \
// RUN:   | diff - %S/../../docs/ops.md

// Its examples are valid and show every op.
// RUN: sed -n '/^```mlir$/,/^```$/{s/^```mlir$/module {/;s/^```$/}/;p}' %S/../../docs/ops.md \
// RUN:   | norm-opt | FileCheck %s

// CHECK: norm.all_reduce
// CHECK: norm.batch_norm %
// CHECK: norm.batch_norm_fisher
// CHECK: norm.batch_norm_grad
// CHECK: norm.batch_norm_inference %
// CHECK: norm.batch_norm_inference_grad
// CHECK: norm.group_norm %
// CHECK: norm.group_norm_grad
// CHECK: norm.layer_norm %
// CHECK: norm.layer_norm_grad
// CHECK: norm.moments
// CHECK: norm.rms_norm %
// CHECK: norm.rms_norm_grad
// CHECK: norm.subgrid
// CHECK: norm.sum
// CHECK: norm.sync_batch_norm %
// CHECK: norm.sync_batch_norm_grad
// CHECK: norm.update_running
// CHECK: norm.world
