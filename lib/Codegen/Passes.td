//===- Passes.td - The code generators' passes -------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_PASSES_TD
#define NORM_CODEGEN_PASSES_TD

include "Codegen/Collectives/Passes.td"
include "Codegen/CPU/Passes.td"
include "Codegen/Emit/Passes.td"
include "Codegen/Fusion/Passes.td"
include "Codegen/GPU/Passes.td"
include "Codegen/Host/Passes.td"
include "Codegen/Legalize/Passes.td"
include "mlir/Pass/PassBase.td"

def SetGPUTargetPass : Pass<"norm-set-gpu-target", "ModuleOp"> {
  let summary = "Write down the GPU that a module is compiled for";
  let description = [{
    Later passes read the GPU's figures from this attribute, so a printed module
    compiles the same way wherever it is opened. Without it they assume `sm_90`.

    Before:

    ```mlir
    module {}
    ```

    After, with `chip=sm_80`:

    ```mlir
    module attributes {norm_kernel.target = #norm_kernel.gpu<
        chip = "sm_80", multiprocessors = 108, ... cluster_blocks = 1>}
    ```
  }];
  let options = [
    Option<"chip", "chip", "std::string", "",
           "The GPU (default: the module's own, or else sm_90)">
  ];
  let dependentDialects = ["kernel::KernelDialect"];
}

def SetCPUTargetPass : Pass<"norm-set-cpu-target", "ModuleOp"> {
  let summary = "Write down the CPU that a module is compiled for";
  let description = [{
    Later passes read the CPU's figures from this attribute. A figure that no
    option gives stays as the module has it, or else is the host's.

    Before:

    ```mlir
    module {}
    ```

    After, with `features=+avx512f cache-bytes=1000000`:

    ```mlir
    module attributes {norm_kernel.target = #norm_kernel.cpu<
        vector_bits = 512, cache_bytes = 1000000, features = "+avx512f">}
    ```
  }];
  let options = [
    Option<"features", "features", "std::string", "",
           "The CPU's features, such as +avx2,+fma">,
    Option<"vectorBits", "vector-bits", "int64_t", "0",
           "The width of a vector register (default: by the features)">,
    Option<"cacheBytes", "cache-bytes", "int64_t", "0",
           "The size of the last cache">
  ];
  let dependentDialects = ["kernel::KernelDialect"];
}

#endif // NORM_CODEGEN_PASSES_TD
