//===- NormToRuntime.td - Calls to the runtime -------------*- tablegen -*-===//

#ifndef NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_TD
#define NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_TD

include "mlir/Pass/PassBase.td"

def ConvertNormToRuntimePass : Pass<"convert-norm-to-runtime", "ModuleOp"> {
  let summary = "Lower launches, collectives and checks to runtime calls";
  let description = [{
    Also gives the planned functions, their queries and the CPU's workers the
    signatures of norm-c/Runtime.h and lib/Runtime/ABI.h. A call that fails
    returns at once, so structured control flow must have been lowered.

    Before:

    ```mlir
    func.func @f(%m: memref<4xf64>, %workspace: memref<?xi8>)
        attributes {norm_kernel.results = 0} {
      %world = norm.world
      norm_kernel.send "sums"() over(%world : !norm.communicator) %m : memref<4xf64>
      return
    }
    func.func @f.query(%m: memref<4xf64>) -> index
        attributes {norm_kernel.query_of = @f} {
      %bytes = arith.constant 0 : index
      return %bytes : index
    }
    ```

    After:

    ```mlir
    func.func @norm_run_f(%context: !llvm.ptr, %arguments: !llvm.ptr) -> i32 {
      ...
      %status = llvm.call @normRtAllReduce(%context, ...)
      ...
      return %status : i32
    }
    func.func @norm_query_f(...)
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "cf::ControlFlowDialect", "kernel::KernelDialect",
    "LLVM::LLVMDialect"];
}

#endif // NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_TD
