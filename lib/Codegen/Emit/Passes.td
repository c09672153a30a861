//===- Passes.td - From tiles to vectors -------------------*- tablegen -*-===//

#ifndef NORM_CODEGEN_EMIT_PASSES_TD
#define NORM_CODEGEN_EMIT_PASSES_TD

include "mlir/Pass/PassBase.td"

// What a pass needs that turns fusions into loops over tiles.
defvar distributionDialects = [
  "affine::AffineDialect", "arith::ArithDialect", "kernel::KernelDialect",
  "linalg::LinalgDialect", "math::MathDialect", "memref::MemRefDialect",
  "NormDialect", "scf::SCFDialect", "tensor::TensorDialect", "ub::UBDialect",
  "vector::VectorDialect"];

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

#endif // NORM_CODEGEN_EMIT_PASSES_TD
