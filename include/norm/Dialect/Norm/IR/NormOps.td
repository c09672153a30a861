//===- NormOps.td - The norm dialect's operations ----------*- tablegen -*-===//
//
// The order of operands and the names of attributes are the generic form, which
// other MLIR revisions read. Neither may change.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_DIALECT_NORM_IR_NORMOPS_TD
#define NORM_DIALECT_NORM_IR_NORMOPS_TD

include "mlir/IR/SymbolInterfaces.td"
include "norm/Dialect/Norm/IR/BatchNormOps.td"
include "norm/Dialect/Norm/IR/GroupNormOps.td"
include "norm/Dialect/Norm/IR/LayerNormOps.td"

//===----------------------------------------------------------------------===//
// What frameworks say besides the normalizations
//===----------------------------------------------------------------------===//

def Norm_UpdateRunningOp : Norm_TensorOp<"update_running",
    ["new_mean", "new_var"], [Pure, AllTypesMatch<["mean", "variance"]>]> {
  let summary = "Moves running statistics towards those of a batch";
  let description = [{
    ```text
    v            = unbiased ? variance * count / max(count - 1, 1) : variance
    new_mean     = (1 - factor) * running_mean     + factor * mean
    new_variance = (1 - factor) * running_variance + factor * v
    ```

    Each result has the type of its running tensor. If `count` is 0, the results
    are the running tensors, unchanged.

    `factor` is the weight of the new batch. That is PyTorch's `momentum`, and
    one minus the `momentum` of ONNX and Keras.

    Constraints:

    1. `mean` and `variance` have the same type.
    2. `running_mean` and `running_variance` have the shape of `mean`.

    Example:

    ```mlir
    func.func @update(%rm: tensor<64xf16>, %rv: tensor<64xf16>,
                      %mean: tensor<64xf32>, %var: tensor<64xf32>,
                      %count: tensor<i64>, %f: tensor<f32>)
        -> (tensor<64xf16>, tensor<64xf16>) {
      %new_mean, %new_var = norm.update_running
          running(%rm, %rv : tensor<64xf16>, tensor<64xf16>)
          batch(%mean, %var, %count : tensor<64xf32>)
          factor(%f : tensor<f32>) unbiased
      return %new_mean, %new_var : tensor<64xf16>, tensor<64xf16>
    }
    ```
  }];
  let arguments = (ins
    Norm_Tensor:$running_mean,
    Norm_Tensor:$running_variance,
    Norm_Tensor:$mean,
    Norm_Tensor:$variance,
    Norm_Count:$count,
    Norm_Scalar:$factor,
    UnitAttr:$unbiased
  );
  let results = (outs Norm_Tensor:$new_mean, Norm_Tensor:$new_variance);
  let assemblyFormat = [{
    `running` `(` $running_mean `,` $running_variance
        `:` type($running_mean) `,` type($running_variance) `)`
    `batch` `(` $mean `,` $variance `,` $count `:` type($mean) `)`
    `factor` `(` $factor `:` type($factor) `)`
    (`unbiased` $unbiased^)? attr-dict
  }];
  let hasCanonicalizeMethod = 1;
}

def Norm_WorldOp : Norm_Op<"world", [Pure]> {
  let summary = "The communicator of all ranks";
  let description = [{
    A program that runs alone is a world of one rank.

    Example:

    ```mlir
    func.func @world() -> !norm.communicator {
      %comm = norm.world
      return %comm : !norm.communicator
    }
    ```
  }];
  let results = (outs Norm_CommunicatorType:$communicator);
  let assemblyFormat = "attr-dict";
}

def Norm_SubgridOp : Norm_Op<"subgrid", [
    Pure, DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "The communicator along some axes of a grid of devices";
  let description = [{
    The devices of a `shard.grid` whose places differ from this device's only
    along the `axes`. Sharding makes this op, and `--convert-norm-to-shard`
    removes it. norm's own runtime knows no grids.

    Constraints:

    1. `grid` names a `shard.grid`.
    2. `axes` are axes of the grid, in increasing order.

    Example:

    ```mlir
    shard.grid @devices(shape = 4x2)

    func.func @data_parallel(%x: tensor<8x32x49xf32>) -> tensor<8x32x49xf32> {
      %comm = norm.subgrid @devices axes([0])
      %y, %mean, %var, %count = norm.sync_batch_norm %x over %comm
          : tensor<8x32x49xf32>
      return %y : tensor<8x32x49xf32>
    }
    ```
  }];
  let arguments = (ins FlatSymbolRefAttr:$grid, DenseI64ArrayAttr:$axes);
  let results = (outs Norm_CommunicatorType:$communicator);
  let assemblyFormat = "$grid `axes` `(` $axes `)` attr-dict";
}

//===----------------------------------------------------------------------===//
// What is computed
//===----------------------------------------------------------------------===//

def Norm_MomentsOp : Norm_TensorOp<"moments", ["count", "mean", "m2"], [Pure]> {
  let summary = "Counts values and takes their mean and squared deviations";
  let description = [{
    Reduces the `axes` of `input`. `mean` and `m2` have the shape of the other
    axes, and the statistics' type.

    ```text
    count = the number of values behind each statistic
    mean  = sum(input) / count
    m2    = sum((input - mean)^2)
    ```

    Only places where the `mask` is true take part; the others may hold
    anything, NaN included. If `count` is 0, so are `mean` and `m2`.

    Constraints:

    1. `axes` are axes of `input`, in increasing order. There may be none.
    2. `mask` has the shape of the reduced axes.

    Example:

    ```mlir
    func.func @padded(%x: tensor<8x100x512xf16>, %keep: tensor<8x100xi1>)
        -> (tensor<i64>, tensor<512xf32>, tensor<512xf32>) {
      %count, %mean, %m2 = norm.moments %x axes([0, 1])
          mask(%keep : tensor<8x100xi1>) : tensor<8x100x512xf16>
      return %count, %mean, %m2 : tensor<i64>, tensor<512xf32>, tensor<512xf32>
    }
    ```
  }];
  let arguments = (ins
    Norm_Tensor:$input,
    Optional<Norm_Mask>:$mask,
    DenseI64ArrayAttr:$axes
  );
  let results = (outs
    Norm_Count:$count,
    Norm_Statistic:$mean,
    Norm_Statistic:$m2
  );
  let assemblyFormat = [{
    $input `axes` `(` $axes `)` (`mask` `(` $mask^ `:` type($mask) `)`)?
    attr-dict `:` type($input)
  }];
  let builders = [
    OpBuilder<(ins "::mlir::Value":$input, "::llvm::ArrayRef<int64_t>":$axes,
                   CArg<"::mlir::Value", "{}">:$mask), [{
      build($_builder, $_state, input, mask,
            $_builder.getDenseI64ArrayAttr(axes));
    }]>
  ];
  let extraClassDeclaration = [{
    /// The axes that are not reduced.
    ::llvm::SmallVector<int64_t> getKeptAxes();
  }];
}

def Norm_SumOp : Norm_TensorOp<"sum", ["sum"], [Pure, SameTypeOperands]> {
  let summary = "Adds up values, accurately at any length";
  let description = [{
    Sums each of the `inputs` over the `axes`. The results have the shape of the
    other axes, and the statistics' type. A sum of no values is 0, and one with
    an infinity is that or NaN.

    Unlike a linalg reduction, which leaves its order open, the op promises an
    error of at most 32 units in the last place of the sum of the magnitudes.

    Constraints:

    1. There is at least one input, and all have one type and the same sizes.
    2. `axes` are axes of the inputs, in increasing order. There may be none.

    Example:

    ```mlir
    func.func @sums(%a: tensor<?x64x49xf32>, %b: tensor<?x64x49xf32>)
        -> (tensor<64xf32>, tensor<64xf32>) {
      %sum:2 = norm.sum %a, %b axes([0, 2]) : tensor<?x64x49xf32>
      return %sum#0, %sum#1 : tensor<64xf32>, tensor<64xf32>
    }
    ```
  }];
  let arguments = (ins Variadic<Norm_Tensor>:$inputs, DenseI64ArrayAttr:$axes);
  let results = (outs Variadic<Norm_Statistic>:$sums);
  let assemblyFormat = [{
    $inputs `axes` `(` $axes `)` attr-dict `:`
    custom<CommonType>(ref($inputs), type($inputs))
  }];
  let hasCanonicalizeMethod = 1;
  let extraClassDeclaration = [{
    /// The axes that are not reduced.
    ::llvm::SmallVector<int64_t> getKeptAxes();
  }];
}

def Norm_AllReduceOp : Norm_Op<"all_reduce", [
    AttrSizedOperandSegments,
    InferTypeOpAdaptor,
    DeclareOpInterfaceMethods<ConditionallySpeculatable>,
    DeclareOpInterfaceMethods<MemoryEffectsOpInterface>,
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                              ["reifyResultShapes"]>]> {
  let summary = "Merges the partial results of several workers";
  let description = [{
    Every worker passes its own `inputs` and receives the merge of everyone's,
    in the same types. The workers are the ranks of a communicator (`over`), or
    the threads or vector lanes of a scope (`within`).

    The kind `moments` merges the count, mean and m2 of `norm.moments` into
    those of all workers' values together:

    ```text
    count = sum(count[i])
    mean  = sum(count[i] * mean[i]) / count
    m2    = sum(m2[i] + count[i] * (mean[i] - mean)^2)
    ```

    The kind `sum` adds each input over the workers.

    Scopes have more kinds. `argmax` takes a key, a rank and perhaps a third value,
    and keeps those with the largest key, where NaN is the largest and the least
    rank breaks a tie. `addi`, `muli`, `andi`, `ori`, `xori`, `maxs`, `mins`, `maxu`,
    `minu`, `mulf`, `maximumf`, `minimumf`, `maxnumf` and `minnumf` merge each
    input by that op of `arith`.

    Other workers wait for this op, so it is never erased, merged with another
    or moved past another collective. The scope `lane` involves one thread and
    is pure.

    Constraints:

    1. There is a communicator or a scope. Only `cluster` and `grid` have both.
    2. `moments` has three inputs, of which mean and m2 have the same type.
    3. Without a scope, the count is a `tensor<i64>`, and the mean is a tensor
       of `f32` or `f64`.
    4. Within a scope, the mean is an `f32` or `f64`, or a 1-D vector of them.
       The count has the mean's type or its element type.
    5. `sum` has at least one input. All have one type, which a mean could have.
    6. The other kinds take 1-D vectors of one length, of `f32`, `f64`, `i32` or
       `i64` as their op needs. A rank is an integer.

    Example:

    ```mlir
    func.func @ranks(%n: tensor<i64>, %mean: tensor<64xf32>, %m2: tensor<64xf32>,
                     %comm: !norm.communicator) -> tensor<64xf32> {
      %all:3 = norm.all_reduce moments(%n, %mean, %m2) over %comm
          : tensor<i64>, tensor<64xf32>, tensor<64xf32>
      return %all#1 : tensor<64xf32>
    }

    func.func @threads(%n: f32, %mean: vector<4xf32>, %m2: vector<4xf32>)
        -> vector<4xf32> {
      %all:3 = norm.all_reduce moments(%n, %mean, %m2)
          within(#norm.scope<workgroup, rows = 64, columns = 4>)
          : f32, vector<4xf32>, vector<4xf32>
      return %all#1 : vector<4xf32>
    }
    ```
  }];
  let arguments = (ins
    Variadic<AnyType>:$inputs,
    Optional<Norm_CommunicatorType>:$communicator,
    Norm_ReductionKindAttr:$kind,
    OptionalAttr<Norm_ScopeAttr>:$scope
  );
  let results = (outs Variadic<AnyType>:$results);
  // Without the parentheses, MLIR would take the first type for the scope's.
  let assemblyFormat = [{
    custom<Keyword>($kind) `` `(` $inputs `)` (`over` $communicator^)?
    (`within` `(` qualified($scope)^ `)`)? attr-dict `:` type($inputs)
  }];
  let builders = [
    OpBuilder<(ins "ReductionKind":$kind, "::mlir::ValueRange":$inputs,
                   "::mlir::Value":$communicator), [{
      build($_builder, $_state, inputs, communicator, kind, ScopeAttr());
    }]>,
    OpBuilder<(ins "ReductionKind":$kind, "::mlir::ValueRange":$inputs,
                   "ScopeAttr":$scope), [{
      build($_builder, $_state, inputs, ::mlir::Value(), kind, scope);
    }]>
  ];
  let hasVerifier = 1;
}

#endif // NORM_DIALECT_NORM_IR_NORMOPS_TD
