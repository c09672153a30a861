//===- Passes.td - Kernels for a GPU -----------------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_GPU_PASSES_TD
#define NORM_CODEGEN_GPU_PASSES_TD

include "Codegen/Emit/Passes.td"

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

#endif // NORM_CODEGEN_GPU_PASSES_TD
