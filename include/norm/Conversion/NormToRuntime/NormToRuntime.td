//===- NormToRuntime.td - Calls to the runtime -------------*- tablegen -*-===//

#ifndef NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_TD
#define NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_TD

include "mlir/Pass/PassBase.td"

def ConvertNormToRuntimePass : Pass<"convert-norm-to-runtime", "ModuleOp"> {
  let summary = "Lower launches, collectives and checks to runtime calls";
  let description = [{
    Also gives the planned functions, their queries and the CPU's workers the
    signatures of norm-c/Runtime.h and norm/Runtime/ABI.h. A call that fails
    returns at once, so structured control flow must have been lowered.
  }];
  let dependentDialects = [
    "arith::ArithDialect", "cf::ControlFlowDialect", "kernel::KernelDialect",
    "LLVM::LLVMDialect"];
}

#endif // NORM_CONVERSION_NORMTORUNTIME_NORMTORUNTIME_TD
