// DEFINE: %{cpu} = unset
// DEFINE: %{assemble} = norm-compile %s --target=cpu --cpu=%{cpu} --triple=x86_64-linux-gnu --emit=object -o %t.o \
// DEFINE:   && llvm-objdump -d --no-show-raw-insn %t.o \
// DEFINE:   | FileCheck %s --implicit-check-not=pextrw --implicit-check-not=maskmov

// REDEFINE: %{cpu} = x86-64-v3
// RUN: %{assemble} --check-prefixes=CHECK,INTEGER -DREGISTER=ymm
// REDEFINE: %{cpu} = x86-64-v4
// RUN: %{assemble} --check-prefixes=CHECK,INTEGER -DREGISTER=zmm
// REDEFINE: %{cpu} = znver4
// RUN: %{assemble} --check-prefixes=CHECK,NATIVE -DREGISTER=zmm

// Nothing is masked or stored lane by lane, although no run is a whole number of
// vectors, and the outputs are streamed.

// CHECK-LABEL: <norm.cache_brain>:
// CHECK-DAG: vfmadd{{[0-9]+}}ps {{.*}}%[[REGISTER]]
// CHECK-DAG: prefetcht1
// INTEGER-DAG: vpaddsw {{.*}}%[[REGISTER]]
// NATIVE-DAG: vcvtne{{2?}}ps2bf16 {{.*}}%zmm
// CHECK-DAG: vmovnt
func.func @brain(%x: tensor<64x256x1000xbf16>) -> tensor<64x256x1000xbf16> {
  %y:4 = norm.batch_norm %x : tensor<64x256x1000xbf16>
  return %y#0 : tensor<64x256x1000xbf16>
}

// CHECK-LABEL: <norm.cache_half>:
// CHECK-DAG: vcvtps2ph {{.*}}%[[REGISTER]]
// CHECK-DAG: vmovnt
func.func @half(%x: tensor<64x256x1000xf16>) -> tensor<64x256x1000xf16> {
  %y:4 = norm.batch_norm %x : tensor<64x256x1000xf16>
  return %y#0 : tensor<64x256x1000xf16>
}

// CHECK-LABEL: <norm.cache_single>:
// CHECK-DAG: vfmadd{{[0-9]+}}ps {{.*}}%[[REGISTER]]
// CHECK-DAG: vmovnt
func.func @single(%x: tensor<64x256x1004xf32>) -> tensor<64x256x1004xf32> {
  %y:4 = norm.batch_norm %x : tensor<64x256x1004xf32>
  return %y#0 : tensor<64x256x1004xf32>
}
