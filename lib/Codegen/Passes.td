//===- Passes.td - The code generators' passes -------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_PASSES_TD
#define NORM_CODEGEN_PASSES_TD

include "mlir/Pass/PassBase.td"

//===----------------------------------------------------------------------===//
// Every target
//===----------------------------------------------------------------------===//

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

def DecomposeSoftmaxPass : Pass<"norm-decompose-softmax"> {
  let summary = "Spell out `linalg.softmax` as reductions";
  let description = [{
    Applies upstream's decomposition, which has no pass of its own. The result
    then fuses like any other linalg.

    Before:

    ```mlir
    func.func @f(%x: tensor<8xf32>) -> tensor<8xf32> {
      %y = linalg.softmax dimension(0) ins(%x : tensor<8xf32>)
          outs(%x : tensor<8xf32>) -> tensor<8xf32>
      return %y : tensor<8xf32>
    }
    ```

    After:

    ```mlir
    ... arith.maxnumf ... math.exp ... arith.addf ... arith.divf ...
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "math::MathDialect", "tensor::TensorDialect"];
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

def FusePass : Pass<"norm-fuse"> {
  let summary = "Gather reductions and elementwise ops into fusions";
  let description = [{
    A fusion becomes one kernel, which stores only what is used outside it. It
    starts from a `norm.moments`, a `norm.sum`, or a `linalg.generic` that
    reduces by a body whose order does not matter. It takes in the elementwise
    ops before and after, through reshapes, and further reductions: over the
    same axes, as later phases, or over the kept axes. The elementwise ops that
    remain are fused with each other.

    Before:

    ```mlir
    #all = affine_map<(i, j) -> (i, j)>
    #row = affine_map<(i, j) -> (i)>
    func.func @f(%x: tensor<8x64xf32>) -> tensor<8x64xf32> {
      %sums = norm.sum %x axes([1]) : tensor<8x64xf32>
      %y = linalg.generic {indexing_maps = [#row, #all],
                           iterator_types = ["parallel", "parallel"]}
          ins(%sums : tensor<8xf32>) outs(%x : tensor<8x64xf32>) {
      ^bb0(%sum: f32, %value: f32):
        %share = arith.divf %value, %sum : f32
        linalg.yield %share : f32
      } -> tensor<8x64xf32>
      return %y : tensor<8x64xf32>
    }
    ```

    After:

    ```mlir
    %y = norm_kernel.fusion sizes [8, 64] reduced [1]
        ins(%x : tensor<8x64xf32>) outs(...) axes [[0, 1], [0, 1]] {
    ^bb0(%value: f32):
      %sum = norm_kernel.reduce sum(%value) : f32 -> f32
      %share = arith.divf %value, %sum : f32
      norm_kernel.yield %share : f32
    } -> tensor<8x64xf32>
    ```
  }];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect",
    "bufferization::BufferizationDialect", "kernel::KernelDialect",
    "tensor::TensorDialect"];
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

def LowerTileReductionsPass : Pass<"norm-lower-tile-reductions"> {
  let summary = "Turn each tile's moments and sums into linalg reductions";
  let description = [{
    A tile is the few rows that a worker holds at once. It is short enough to be
    summed in its own type. Its moments take two passes, about its first row, so
    that a large mean costs no digits. Other reductions are left alone.

    Before:

    ```mlir
    func.func @f(%tile: tensor<8x4xf32>) -> tensor<4xf32> {
      %sum = norm.sum %tile axes([0]) : tensor<8x4xf32>
      return %sum : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    %sum = linalg.generic {... iterator_types = ["reduction", "parallel"]}
        ins(%tile : tensor<8x4xf32>) ... {
      ... arith.addf ...
    }
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "linalg::LinalgDialect", "tensor::TensorDialect"];
}

def VectorizeTilesPass : Pass<"norm-vectorize-tiles"> {
  let summary = "Turn the linalg ops on tiles into operations on their rows";
  let description = [{
    Applies upstream's vectorizer, and then splits each matrix into its rows,
    which LLVM keeps in registers. A tile's tensor folds away where a vector was
    written to it.

    Before:

    ```mlir
    func.func @f(%tile: tensor<2x4xf32>) -> tensor<4xf32> {
      %zero = arith.constant dense<0.0> : tensor<4xf32>
      %sum = linalg.reduce { arith.addf } ins(%tile : tensor<2x4xf32>)
          outs(%zero : tensor<4xf32>) dimensions = [0]
      return %sum : tensor<4xf32>
    }
    ```

    After:

    ```mlir
    %rows = vector.transfer_read %tile[...
    %first = vector.extract %rows[0] : vector<4xf32> from vector<2x4xf32>
    %second = vector.extract %rows[1] : vector<4xf32> from vector<2x4xf32>
    %sum = arith.addf %first, %second fastmath<contract> : vector<4xf32>
    ```
  }];
  let dependentDialects = [
    "affine::AffineDialect", "arith::ArithDialect", "ub::UBDialect",
    "vector::VectorDialect"];
}

def LowerLaneScopesPass : Pass<"norm-lower-lane-scopes"> {
  let summary = "Lower `norm.all_reduce` across the lanes of a vector";
  let description = [{
    Merges the two halves of the vector until one lane is left, and broadcasts
    that. Moments whose lanes share one count take a shorter way, with no
    division.

    Before:

    ```mlir
    func.func @f(%x: vector<2xf32>) -> vector<2xf32> {
      %max = norm.all_reduce maximumf(%x) within(#norm.scope<lane>) : vector<2xf32>
      return %max : vector<2xf32>
    }
    ```

    After:

    ```mlir
    %low = vector.extract_strided_slice %x {offsets = [0], ...
    %high = vector.extract_strided_slice %x {offsets = [1], ...
    %max = arith.maximumf %low, %high : vector<1xf32>
    ... vector.broadcast ... to vector<2xf32>
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "math::MathDialect", "vector::VectorDialect"];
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

//===----------------------------------------------------------------------===//
// Collectives
//===----------------------------------------------------------------------===//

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

//===----------------------------------------------------------------------===//
// CPU
//===----------------------------------------------------------------------===//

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

defvar distributionDialects = [
  "affine::AffineDialect", "arith::ArithDialect", "kernel::KernelDialect",
  "linalg::LinalgDialect", "math::MathDialect", "memref::MemRefDialect",
  "NormDialect", "scf::SCFDialect", "tensor::TensorDialect", "ub::UBDialect",
  "vector::VectorDialect"];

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

//===----------------------------------------------------------------------===//
// GPU
//===----------------------------------------------------------------------===//

def ChooseGPUSchedulesPass : Pass<"norm-choose-gpu-schedules", "ModuleOp"> {
  let summary = "Give each fusion without schedules a list of them, for a GPU";
  let description = [{
    The [schedules](schedules.md) follow by formula from the fusion's sizes and
    the module's target. Where sizes or addresses are known only at run time,
    the list has one for each case. Here the second is for data that is not
    aligned.

    Before:

    ```mlir
    func.func @f(%x: memref<4096x512xf32>, %y: memref<4096x512xf32>) {
      norm_kernel.fusion sizes [4096, 512] reduced [1] ins(%x : memref<4096x512xf32>)
          outs(%y : memref<4096x512xf32>) axes [[0, 1], [0, 1]] {
      ^bb0(%value: f32):
        %sum = norm_kernel.reduce sum(%value) : f32 -> f32
        %share = arith.divf %value, %sum : f32
        norm_kernel.yield %share : f32
      }
      return
    }
    ```

    After:

    ```mlir
    norm_kernel.fusion ... schedules [
        #norm_kernel.schedule<kind = subgroup, layout = rows, vector = 4, ...>,
        #norm_kernel.schedule<... vector = 1, ...>]
    ```
  }];
  let options = [
    Option<"prefer", "schedule", "std::string", "",
           "Use this kind wherever it can run: subgroup, registers, shared, "
           "cluster, team or split">
  ];
  let dependentDialects = ["kernel::KernelDialect"];
}

def DistributeToGPUPass : Pass<"norm-distribute-to-gpu", "ModuleOp"> {
  let summary = "Turn fusions into GPU kernels on tiles, by their schedules";
  let description = [{
    Each schedule becomes a kernel or a few. A thread reduces its own tiles, and
    merges with others by a `norm.all_reduce` in each scope that the schedule
    spans. The host code launches the first schedule whose conditions hold.
    Other linalg ops get a plain kernel.

    Before:

    ```mlir
    func.func @f(%x: memref<64x32xf32>, %y: memref<64xf32>) {
      norm_kernel.fusion sizes [64, 32] reduced [1] ins(%x : memref<64x32xf32>)
          outs(%y : memref<64xf32>) axes [[0, 1], [0]]
          schedules [#norm_kernel.schedule<kind = subgroup, layout = rows, vector = 1,
                                           tile = 1, row_threads = 32, max_rows = 32>] {
      ^bb0(%value: f32):
        %max = norm_kernel.reduce maximumf(%value) : f32 -> f32
        norm_kernel.yield %max : f32
      }
      return
    }
    ```

    After:

    ```mlir
    gpu.launch_func @norm.kernels::@subgroup_f ...
    gpu.func @subgroup_f(...) kernel ... {
      ... vector.load ...
      ... norm.all_reduce maximumf(...) within(#norm.scope<subgroup, rows = 32>) ...
    }
    ```
  }];
  let dependentDialects =
      distributionDialects # ["gpu::GPUDialect", "NVVM::NVVMDialect"];
}

def LowerThreadScopesPass
    : Pass<"norm-lower-thread-scopes", "gpu::GPUModuleOp"> {
  let summary = "Lower `norm.all_reduce` among a GPU's threads and blocks";
  let description = [{
    Each merge has a fixed order, so its result has the same bits in every
    thread and in every run.

    | Scope | Merges | Through |
    |---|---|---|
    | `subgroup` | threads of a warp | shuffles |
    | `workgroup` | threads of a block | shared memory, between barriers |
    | `cluster` | blocks of a cluster | each other's shared memory |
    | `grid` | any blocks | global memory, and a counter of arrivals |

    Before:

    ```mlir
    gpu.module @kernels {
      gpu.func @f(%x: vector<1xf32>) kernel
          attributes {known_block_size = array<i32: 32, 1, 1>} {
        %max = norm.all_reduce maximumf(%x)
            within(#norm.scope<subgroup, rows = 2>) : vector<1xf32>
        vector.print %max : vector<1xf32>
        gpu.return
      }
    }
    ```

    After:

    ```mlir
    ... gpu.shuffle xor ...
    ... arith.maximumf ...
    ... gpu.shuffle idx ...
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "LLVM::LLVMDialect", "math::MathDialect",
    "memref::MemRefDialect", "NVVM::NVVMDialect", "scf::SCFDialect",
    "vector::VectorDialect"];
}

def SplitOffsetsPass : Pass<"norm-split-offsets", "gpu::GPUModuleOp"> {
  let summary = "Give each access a variable start and a constant offset";
  let description = [{
    A GPU adds a constant to an address for free, so the rows of a tile can
    share one pointer. Left in one sum, the constants are lost once LLVM has
    narrowed it or merged it into bitwise ops, and each row takes two registers.

    Before:

    ```mlir
    gpu.module @kernels {
      gpu.func @f(%m: memref<4096xf32>, %i: index, %x: vector<4xf32>) kernel {
        %c4 = arith.constant 4 : index
        %c32 = arith.constant 32 : index
        %row = arith.addi %i, %c32 : index
        %at = arith.muli %row, %c4 : index
        vector.store %x, %m[%at] : memref<4096xf32>, vector<4xf32>
        gpu.return
      }
    }
    ```

    After:

    ```mlir
    %view = memref.subview %m[...] [1] [1] : ...
    %c128 = arith.constant 128 : index
    vector.store %x, %view[%c128] ...
    ```
  }];
  let dependentDialects = ["arith::ArithDialect", "memref::MemRefDialect"];
}

def NarrowIndicesPass : Pass<"norm-narrow-indices", "gpu::GPUModuleOp"> {
  let summary = "Compute indices in 32 bits where their ranges allow";
  let description = [{
    A GPU takes two or more instructions over an index of 64 bits. The ranges
    follow from static sizes, and from the known sizes of the block and the grid.

    Before:

    ```mlir
    gpu.module @kernels {
      gpu.func @f() kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
        %thread = gpu.thread_id x
        %twice = arith.addi %thread, %thread : index
        gpu.return
      }
    }
    ```

    After:

    ```mlir
    %twice = arith.addi ... : i32
    %index = arith.index_castui %twice : i32 to index
    ```
  }];
  let dependentDialects = ["arith::ArithDialect"];
}

def LowerKernelsToNVVMPass
    : Pass<"norm-lower-kernels-to-nvvm", "gpu::GPUModuleOp"> {
  let summary = "Convert kernels to NVVM that needs no libdevice";
  let description = [{
    Upstream's conversion turns `math` ops into calls to libdevice, which comes
    with the CUDA toolkit. This one prefers LLVM's intrinsics. A memref argument
    becomes a bare pointer.

    Before:

    ```mlir
    gpu.module @kernels {
      gpu.func @f(%m: memref<f32>) kernel {
        %x = memref.load %m[] : memref<f32>
        %y = math.sqrt %x : f32
        memref.store %y, %m[] : memref<f32>
        gpu.return
      }
    }
    ```

    After:

    ```mlir
    llvm.func @f(%m: !llvm.ptr) attributes {gpu.kernel, nvvm.kernel, ...} {
      ...
      %y = llvm.intr.sqrt(%x) : (f32) -> f32
      ...
    }
    ```
  }];
  let dependentDialects = [
    "arith::ArithDialect", "LLVM::LLVMDialect", "NVVM::NVVMDialect",
    "ub::UBDialect", "vector::VectorDialect"];
}

#endif // NORM_CODEGEN_PASSES_TD
