//===- Passes.td - Kernels for a CPU -----------------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_CPU_PASSES_TD
#define NORM_CODEGEN_CPU_PASSES_TD

include "Codegen/Emit/Passes.td"

def ChooseCPUSchedulesPass : Pass<"norm-choose-cpu-schedules", "ModuleOp"> {
  let summary = "Give each fusion without schedules a list of them, for a CPU";
  let description = [{
    The [schedules](schedules.md) follow by formula from the fusion's sizes and
    the module's target. Where sizes or addresses are known only at run time,
    the list has one for each case.

    Before:

    ```mlir
    module attributes {norm_kernel.target =
        #norm_kernel.cpu<vector_bits = 256, cache_bytes = 1000000>} {
      func.func @f(%x: memref<64x1024xf32>, %y: memref<64xf32>) {
        norm_kernel.fusion sizes [64, 1024] reduced [1] ins(%x : memref<64x1024xf32>)
            outs(%y : memref<64xf32>) axes [[0, 1], [0]] {
        ^bb0(%value: f32):
          %sum = norm_kernel.reduce sum(%value) : f32 -> f32
          norm_kernel.yield %sum : f32
        }
        return
      }
    }
    ```

    After:

    ```mlir
    norm_kernel.fusion ... schedules [
        #norm_kernel.cpu_schedule<kind = cache, layout = rows, vector = 8, ...>]
    ```
  }];
  let options = [
    Option<"prefer", "schedule", "std::string", "",
           "Use this kind wherever it can run: cache or split">
  ];
  let dependentDialects = ["kernel::KernelDialect"];
}

def DistributeToCPUPass : Pass<"norm-distribute-to-cpu", "ModuleOp"> {
  let summary = "Turn fusions into worker functions on tiles, by their schedules";
  let description = [{
    Each schedule becomes a function that runs a range of tasks, with vector
    loads and stores. The host code takes the first schedule whose conditions
    hold, and hands its tasks to the threads. Other linalg ops get a plain loop.
    Functions with the same body become one.

    Before:

    ```mlir
    func.func @f(%x: memref<64x32xf32>, %y: memref<64xf32>) {
      norm_kernel.fusion sizes [64, 32] reduced [1] ins(%x : memref<64x32xf32>)
          outs(%y : memref<64xf32>) axes [[0, 1], [0]]
          schedules [#norm_kernel.cpu_schedule<kind = cache, layout = rows,
                                               vector = 8, tile = 4>] {
      ^bb0(%value: f32):
        %max = norm_kernel.reduce maximumf(%value) : f32 -> f32
        norm_kernel.yield %max : f32
      }
      return
    }
    ```

    After:

    ```mlir
    norm_kernel.parallel @cache_f tasks(...) args(...)
    ...
    func.func private @cache_f(...) {
      ... vector.load ... vector<8xf32>
      ... norm.all_reduce maximumf(...) within(#norm.scope<lane>) ...
    }
    ```
  }];
  let dependentDialects =
      distributionDialects # ["func::FuncDialect", "LLVM::LLVMDialect"];
}

#endif // NORM_CODEGEN_CPU_PASSES_TD
