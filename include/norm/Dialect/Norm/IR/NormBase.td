//===- NormBase.td - The norm dialect and its types --------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORMBASE_TD
#define NORM_DIALECT_NORM_IR_NORMBASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"

def Norm_Dialect : Dialect {
  let name = "norm";
  let cppNamespace = "::mlir::norm";
  let summary = "Normalization layers and their gradients";
  let description = [{
    The dialect has two levels. The normalizations, their gradients and
    `update_running` say what a framework means. `--norm-decompose` rewrites
    them into the primitives `moments`, `sum` and `all_reduce`, joined by
    elementwise `linalg.generic` ops. Activations, residuals and casts are no
    part of the dialect: they are `linalg.generic` neighbours.

    These rules hold for every op.

    - Tensors are ranked, have no encoding, and hold `f16`, `bf16`, `f32` or
      `f64`. Each parameter may have its own element type.
    - The *statistics' type* is `f64` for `f64` data and `f32` otherwise.
      Arithmetic is at least that wide, and a result is rounded to its own type
      once, to nearest even.
    - Sizes that must be equal may be static in one type and dynamic in another.
      The verifier compares the static ones, and the lowerings check the rest
      when the program runs.
    - Result types are inferred. Optional clauses follow the required ones, in
      any order.
    - A statistic of no values has mean 0 and variance 0.

    The decompositions of `layer_norm` and `rms_norm` mark their reduction as
    `norm.batch_invariant`. The code generators then take up to 65,536 values
    in an order that does not depend on the sizes of the axes before them.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect",
    "::mlir::tensor::TensorDialect"
  ];
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
  let discardableAttrs = (ins "::mlir::UnitAttr":$batch_invariant);
}

def Norm_CommunicatorType : TypeDef<Norm_Dialect, "Communicator"> {
  let mnemonic = "communicator";
  let summary = "a group of ranks";
  let description = [{
    The ranks that take part in a collective. A communicator is a function
    argument or the result of `norm.world`, so one compiled function serves
    groups of any membership.
  }];
}

def Norm_Float : AnyTypeOf<[F16, BF16, F32, F64]>;

// An encoding, such as sparsity, changes which elements there are, and no
// lowering could honour one that it does not know.
class Norm_TensorOf<Type element, list<Pred> predicates, string text>
    : RankedTensorOf<[element], !listconcat(predicates, [
        CPred<"!::llvm::cast<::mlir::RankedTensorType>($_self).getEncoding()">
      ])> {
  let summary = text;
}

def Norm_Tensor : Norm_TensorOf<Norm_Float, [],
    "ranked tensor of f16, bf16, f32 or f64 without an encoding">;
def Norm_Statistic : Norm_TensorOf<AnyTypeOf<[F32, F64]>, [],
    "ranked tensor of f32 or f64 without an encoding">;
def Norm_Scalar : Norm_TensorOf<Norm_Float, [HasAnyRankOfPred<[0]>],
    "rank-0 tensor of f16, bf16, f32 or f64 without an encoding">;
def Norm_Mask : Norm_TensorOf<I1, [],
    "ranked tensor of i1 without an encoding">;
def Norm_Count : Norm_TensorOf<I64, [HasAnyRankOfPred<[0]>], "`tensor<i64>`">,
    BuildableType<"::mlir::RankedTensorType::get({}, $_builder.getI64Type())">;

#endif // NORM_DIALECT_NORM_IR_NORMBASE_TD
