//===- NormToShard.td - Collectives in the shard dialect ---*- tablegen -*-===//

#ifndef NORM_CONVERSION_NORMTOSHARD_NORMTOSHARD_TD
#define NORM_CONVERSION_NORMTOSHARD_NORMTOSHARD_TD

include "mlir/Pass/PassBase.td"

def ConvertNormToShardPass : Pass<"convert-norm-to-shard", "::mlir::ModuleOp"> {
  let summary = "Hand the collectives to the shard dialect";
  let description = [{
    Decomposes the synchronized ops, rewrites `norm.all_reduce` over ranks as
    sums by `shard.all_reduce`, and removes the communicators, from signatures
    too. Other norm ops stay.

    `norm.world` and communicator arguments stand for all devices of one grid:
    the one named by `grid`, or else the module's only one. A module without a
    grid gets `@world`, with one axis of dynamic size.

    Unlike norm's collectives, `shard.all_reduce` is pure. All devices must
    therefore run the same program.

    Before:

    ```mlir
    shard.grid @devices(shape = 2)
    func.func @f(%x: tensor<4xf64>, %comm: !norm.communicator) -> tensor<4xf64> {
      %sum = norm.all_reduce sum(%x) over %comm : tensor<4xf64>
      return %sum : tensor<4xf64>
    }
    ```

    After:

    ```mlir
    func.func @f(%x: tensor<4xf64>) -> tensor<4xf64> {
      ... shard.all_reduce ... on @devices grid_axes = [0]
    ```
  }];
  let options = [
    Option<"gridName", "grid", "std::string", "",
           "The shard.grid of norm.world and of communicator arguments">
  ];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::linalg::LinalgDialect",
    "::mlir::math::MathDialect",
    "::mlir::shard::ShardDialect",
    "::mlir::tensor::TensorDialect"
  ];
}

#endif // NORM_CONVERSION_NORMTOSHARD_NORMTOSHARD_TD
