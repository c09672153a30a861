//===- Passes.td - Statistics across ranks -----------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_COLLECTIVES_PASSES_TD
#define NORM_CODEGEN_COLLECTIVES_PASSES_TD

include "mlir/Pass/PassBase.td"

def EraseGridsPass : Pass<"norm-erase-grids", "ModuleOp"> {
  let summary = "Prepare a partitioned program for norm's own runtime";
  let description = [{
    Erases the `shard.grid` ops. The runtime has only communicators, so it is an
    error if an op still needs a grid. A function that uses `norm.world` checks
    that the ranks are as many as a grid's devices.

    Before:

    ```mlir
    shard.grid @devices(shape = 2x3)
    func.func @f() -> !norm.communicator {
      %world = norm.world
      return %world : !norm.communicator
    }
    ```

    After:

    ```mlir
    %world = norm.world
    %ranks = norm_kernel.ranks %world : !norm.communicator
    ...
    norm_kernel.check %fits, "... the program is partitioned for 6 devices; ..."
    ```
  }];
  let dependentDialects = ["arith::ArithDialect", "kernel::KernelDialect"];
}

def LowerCollectivesPass : Pass<"norm-lower-collectives"> {
  let summary = "Turn `norm.all_reduce` over ranks into an exchange of doubles";
  let description = [{
    Elementwise `linalg.generic` ops pack the message before the exchange and
    unpack it afterwards, so that they can join the fusions on either side.

    Before:

    ```mlir
    func.func @f(%x: tensor<4xf32>, %comm: !norm.communicator) -> tensor<4xf32> {
      %sum = norm.all_reduce sum(%x) over %comm : tensor<4xf32>
      return %sum : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    ... arith.extf ... : f32 to f64
    ...
    %all = norm_kernel.exchange ... outs(%packed : tensor<4xf64>)
    ... arith.truncf ... : f64 to f32
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "kernel::KernelDialect", "linalg::LinalgDialect",
    "tensor::TensorDialect"];
}

def BatchExchangesPass : Pass<"norm-batch-exchanges"> {
  let summary = "Send independent exchanges as one message";
  let description = [{
    A small message costs its latency, whatever its size. So an exchange joins
    the one before it in its block if they have the same communicator, both sum
    or both gather, and it does not need that one's results. Collectives keep
    their order.

    Before:

    ```mlir
    !t = tensor<4xf64>
    !c = !norm.communicator
    func.func @f(%a: !t, %b: !t, %comm: !c) {
      %0 = norm_kernel.exchange "a"() over(%comm : !c) outs(%a : !t) -> !t
      %1 = norm_kernel.exchange "b"() over(%comm : !c) outs(%b : !t) -> !t
      return
    }
    ```

    After:

    ```mlir
    %both:2 = norm_kernel.exchange "a and b"() over(%comm : !norm.communicator)
        outs(%a, %b : tensor<4xf64>, tensor<4xf64>)
    ```
  }];
}

def FormMessagesPass : Pass<"norm-form-messages"> {
  let summary = "Lay each exchange's buffers out as one message, and send it";
  let description = [{
    The buffers become views of one allocation, so that kernels write the
    message in place. After an all-gather, one linalg op merges the ranks'
    moments.

    Before:

    ```mlir
    func.func @f(%comm: !norm.communicator) {
      %a = memref.alloc() : memref<4xf64>
      %b = memref.alloc() : memref<2xf64>
      norm_kernel.exchange "sums"() over(%comm : !norm.communicator)
          outs(%a, %b : memref<4xf64>, memref<2xf64>)
      return
    }
    ```

    After:

    ```mlir
    %bytes = memref.alloc() : memref<48xi8>
    ...
    norm_kernel.send "sums"() over(%comm : !norm.communicator) %message : memref<6xf64>
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "linalg::LinalgDialect", "math::MathDialect",
    "memref::MemRefDialect", "scf::SCFDialect", "vector::VectorDialect"];
}

#endif // NORM_CODEGEN_COLLECTIVES_PASSES_TD
