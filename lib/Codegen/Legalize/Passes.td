//===- Passes.td - Ops that a target can run ---------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_LEGALIZE_PASSES_TD
#define NORM_CODEGEN_LEGALIZE_PASSES_TD

include "mlir/Pass/PassBase.td"

def DefineEdgeCasesPass : Pass<"norm-define-edge-cases"> {
  let summary = "Give one result to each case that upstream leaves undefined";
  let description = [{
    Runs before anything is canonicalized. Integer divisions, shifts and
    conversions become total, as docs/scalar-ops.md says. Flags that promise
    something about the operands are dropped. A linalg op that may write only a
    part of an output yields through `norm_kernel.overwrite`, so that the rest
    survives.

    Before:

    ```mlir
    func.func @f(%x: i32, %y: i32) -> i32 {
      %quotient = arith.divui %x, %y exact : i32
      return %quotient : i32
    }
    ```

    After:

    ```mlir
    %by_zero = arith.cmpi eq, %y, %zero : i32
    ...
    %divisor = arith.select %by_zero, %one, %y : i32
    %quotient = arith.divui %x, %divisor : i32
    ```
  }];
  let options = [
    Option<"tensors", "tensors", "bool", "false",
           "Take only the ops on whole tensors, and only guard them against "
           "the folds of `--convert-elementwise-to-linalg`">
  ];
  let dependentDialects = ["arith::ArithDialect", "kernel::KernelDialect"];
}

def CheckSupportedPass : Pass<"norm-check-supported", "ModuleOp"> {
  let summary = "Refuse the ops and types that cannot be compiled";
  let description = [{
    Names what later passes would only stumble over, and changes nothing. What
    has been folded away by now does not count.

    Before:

    ```mlir
    func.func @f(%x: f32) -> f32 {
      return %x : f32
    }
    ```

    After:

    ```
    error: 'func.func' op returns 'f32'; use ranked tensors of integers or floats
    ```
  }];
}

def LegalizeFloatsPass : Pass<"norm-legalize-floats"> {
  let summary = "Expand the float ops that a target lacks or gets wrong";
  let description = [{
    Spells out rounding modes, the conversions of 8-bit floats and the common
    elementary functions. Where the target cannot compute in 16 bits, each op
    computes in f32 and rounds its result. On a CPU, the other functions are
    left to the C library.

    Before:

    ```mlir
    func.func @f(%x: bf16) -> bf16 {
      %y = arith.addf %x, %x : bf16
      return %y : bf16
    }
    ```

    After:

    ```mlir
    ... arith.extf %x ... : bf16 to f32
    %sum = arith.addf ... : f32
    %y = arith.truncf %sum ... : f32 to bf16
    ```
  }];
  let options = [
    Option<"gpu", "gpu", "bool", "false",
           "Use the GPU's exp2, and refuse what still needs a library">
  ];
  let dependentDialects = [
    "arith::ArithDialect", "math::MathDialect", "scf::SCFDialect",
    "vector::VectorDialect"];
}

def FlattenVectorsPass : Pass<"norm-flatten-vectors"> {
  let summary = "Leave only the vector operations that LLVM has";
  let description = [{
    Spells out masks, strided slices, shape casts and broadcasts to matrices,
    and the integer divisions that round up or down. `--convert-to-llvm` has no
    patterns for them.

    Before:

    ```mlir
    func.func @f(%x: vector<4xf32>) -> vector<2xf32> {
      %y = vector.extract_strided_slice %x
          {offsets = [2], sizes = [2], strides = [1]} : vector<4xf32> to vector<2xf32>
      return %y : vector<2xf32>
    }
    ```

    After:

    ```mlir
    %y = vector.shuffle %x, %x [2, 3] : vector<4xf32>, vector<4xf32>
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "ub::UBDialect", "vector::VectorDialect"];
}

def LegalizeCPUVectorsPass : Pass<"norm-legalize-cpu-vectors", "func::FuncOp"> {
  let summary = "Spell out the conversions and accesses that LLVM lowers badly";
  let description = [{
    Moves bf16 as integers, and converts it by shifts where the CPU has no
    instruction for that. Without AVX-512, an access under a constant mask
    becomes a shorter one, and one of a dynamic number of narrow elements becomes
    a piece for each bit of that number. A streaming store is cut into pieces of
    16 bytes, and a maximum with a constant takes one comparison.

    Before:

    ```mlir
    func.func @relu(%x: vector<8xf32>) -> vector<8xf32> {
      %zero = arith.constant dense<0.0> : vector<8xf32>
      %y = arith.maximumf %x, %zero : vector<8xf32>
      return %y : vector<8xf32>
    }
    ```

    After:

    ```mlir
    %below = arith.cmpf ole, %x, %zero : vector<8xf32>
    %y = arith.select %below, %zero, %x : vector<8xi1>, vector<8xf32>
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "kernel::KernelDialect", "LLVM::LLVMDialect",
    "scf::SCFDialect", "vector::VectorDialect"];
}

#endif // NORM_CODEGEN_LEGALIZE_PASSES_TD
