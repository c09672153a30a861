//===- Passes.td - The code round the kernels --------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_HOST_PASSES_TD
#define NORM_CODEGEN_HOST_PASSES_TD

include "mlir/Pass/PassBase.td"

def InlinePass : Pass<"norm-inline", "ModuleOp"> {
  let summary = "Inline the calls of each public function";
  let description = [{
    Fusion and the planning of memory see one function at a time. Unlike
    `--inline`, this pass simplifies nothing, and does not first flatten each
    function of a chain of calls.

    Before:

    ```mlir
    func.func @f(%x: f32) -> f32 {
      %y = call @negate(%x) : (f32) -> f32
      return %y : f32
    }
    func.func private @negate(%x: f32) -> f32 {
      %y = arith.negf %x : f32
      return %y : f32
    }
    ```

    After:

    ```mlir
    func.func @f(%x: f32) -> f32 {
      %y = arith.negf %x : f32
      return %y : f32
    }
    ```
  }];
}

def InsertSizeChecksPass : Pass<"norm-insert-size-checks"> {
  let summary = "Check at run time the sizes that types leave open";
  let description = [{
    A call with sizes that disagree then fails with a message. The pass runs
    early: later ones assume that sizes agree, and would fold the evidence away.

    Before:

    ```mlir
    func.func @f(%x: tensor<2x8xf32>, %g: tensor<?xf32>) {
      %y:4 = norm.batch_norm %x scale(%g : tensor<?xf32>) : tensor<2x8xf32>
      return
    }
    ```

    After:

    ```mlir
    norm_kernel.check %agree, "'norm.batch_norm' op scale has {0} elements ...
    ... norm.batch_norm %x scale(%g : tensor<?xf32>)
    ```
  }];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect", "cf::ControlFlowDialect",
    "kernel::KernelDialect", "scf::SCFDialect", "tensor::TensorDialect"];
}

def BufferizePass : Pass<"norm-bufferize", "ModuleOp"> {
  let summary = "Bufferize the code between kernels";
  let description = [{
    One-Shot Bufferize, such that arguments are never written, every result is
    an allocation of its own, a buffer that a loop carries stays in one place,
    and copies are linalg ops.

    Before:

    ```mlir
    func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      return %x : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    func.func @f(%x: memref<4xf32>) -> memref<4xf32> {
      %y = memref.alloc() : memref<4xf32>
      linalg.copy ins(%x : memref<4xf32>) outs(%y : memref<4xf32>)
      return %y : memref<4xf32>
    }
    ```
  }];
  let dependentDialects = [
    "bufferization::BufferizationDialect", "kernel::KernelDialect",
    "linalg::LinalgDialect", "memref::MemRefDialect"];
}

def FindOverwritesPass : Pass<"norm-find-overwrites", "ModuleOp"> {
  let summary = "Note the results that cannot share an argument's buffer";
  let description = [{
    A caller may pass one buffer as an argument and as a result. Fusion moves
    reads, so the caller cannot tell from the program whether that is safe. The
    compiled function refuses a call where it is not.

    The attribute lists the arguments in the order of their last reads. Then
    come triples of a result and a range of that list. Here result 0 is written
    before the last read of `%x`.

    Before:

    ```mlir
    !m = memref<4xf32>
    func.func @f(%x: !m) -> (!m, !m) {
      %first = memref.alloc() : !m
      %second = memref.alloc() : !m
      linalg.negf ins(%x : !m) outs(%first : !m)
      linalg.copy ins(%x : !m) outs(%second : !m)
      return %first, %second : !m, !m
    }
    ```

    After:

    ```mlir
    func.func @f(...) attributes {norm_kernel.overwrites = array<i64: 0, 0, 0, 1>}
    ```
  }];
  let dependentDialects = ["kernel::KernelDialect"];
}

def LowerAssertionsPass : Pass<"norm-lower-assertions", "ModuleOp"> {
  let summary = "Report the failure of a `cf.assert` inside a linalg op";
  let description = [{
    A kernel cannot fail, so it notes the assertion in memory, which the host
    reads after the kernel.

    Before:

    ```mlir
    func.func @f(%ok: memref<4xi1>) {
      linalg.generic {indexing_maps = [affine_map<(i) -> (i)>],
                      iterator_types = ["parallel"]} outs(%ok : memref<4xi1>) {
      ^bb0(%holds: i1):
        cf.assert %holds, "out of range"
        linalg.yield %holds : i1
      }
      return
    }
    ```

    After:

    ```mlir
    %note = memref.alloc() : memref<i32>
    ...
    linalg.generic ... {
      ... memref.atomic_rmw minu %number, %note[] ...
    }
    %failed = memref.load %note[] : memref<i32>
    ...
    norm_kernel.check %passed, "out of range"
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "kernel::KernelDialect", "linalg::LinalgDialect",
    "memref::MemRefDialect", "scf::SCFDialect"];
}

def PlanMemoryPass : Pass<"norm-plan-memory", "ModuleOp"> {
  let summary = "Move every allocation into the caller's buffers";
  let description = [{
    A call then allocates nothing. Each public function takes its results and a
    workspace as further arguments, and gets a companion that computes their
    sizes.

    Before:

    ```mlir
    func.func @f(%x: memref<4xf32>) -> memref<4xf32> {
      %y = memref.alloc() : memref<4xf32>
      memref.copy %x, %y : memref<4xf32> to memref<4xf32>
      return %y : memref<4xf32>
    }
    ```

    After:

    ```mlir
    func.func @f(%x: memref<4xf32>, %y: memref<4xf32>, %workspace: memref<?xi8>)
        attributes {norm_kernel.results = 1 : i64} {
      ...
    }
    func.func @f.query(...) attributes {norm_kernel.query_of = @f}
    ```
  }];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect", "func::FuncDialect",
    "kernel::KernelDialect", "memref::MemRefDialect", "scf::SCFDialect"];
}

#endif // NORM_CODEGEN_HOST_PASSES_TD
