//===- NormAttrs.td - The norm dialect's attributes --------*- tablegen -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORMATTRS_TD
#define NORM_DIALECT_NORM_IR_NORMATTRS_TD

include "mlir/IR/EnumAttr.td"
include "norm/Dialect/Norm/IR/NormBase.td"

class Norm_Enum<string name, string summary, list<EnumCase> cases>
    : I32Enum<name, summary, cases> {
  let cppNamespace = Norm_Dialect.cppNamespace;
}

class Norm_EnumAttr<EnumInfo enum, string mnemonic>
    : EnumAttr<Norm_Dialect, enum, mnemonic> {
  let assemblyFormat = "`<` $value `>`";
}

def Norm_EpsilonMode : Norm_Enum<"EpsilonMode",
    "how epsilon keeps the variance from zero", [
  I32EnumCase<"Add", 0, "add">,
  I32EnumCase<"Max", 1, "max">
]>;

def Norm_EpsilonModeAttr : Norm_EnumAttr<Norm_EpsilonMode, "epsilon_mode"> {
  let description = [{
    Chooses the inverse standard deviation `r` for a variance `v`. A NaN in `v`
    gives a NaN in either mode.

    | Mode | `r` |
    |---|---|
    | `add` | `1 / sqrt(v + epsilon)` |
    | `max` | `1 / sqrt(max(v, epsilon))` |
  }];
}

def Norm_Parameters : I32BitEnum<"Parameters", "a layer's parameters", [
  I32BitEnumCaseBit<"Scale", 0, "scale">,
  I32BitEnumCaseBit<"Bias", 1, "bias">
]> {
  let cppNamespace = Norm_Dialect.cppNamespace;
  let separator = ", ";
}

def Norm_ParametersAttr : Norm_EnumAttr<Norm_Parameters, "parameters">;

def Norm_ReductionKind : Norm_Enum<"ReductionKind", "what a collective merges", [
  I32EnumCase<"Moments", 0, "moments">,
  I32EnumCase<"Sum", 1, "sum">,
  I32EnumCase<"ArgMax", 2, "argmax">,
  // These are spelled like the arith::AtomicRMWKind that they stand for.
  I32EnumCase<"AddI", 3, "addi">,
  I32EnumCase<"MulI", 4, "muli">,
  I32EnumCase<"AndI", 5, "andi">,
  I32EnumCase<"OrI", 6, "ori">,
  I32EnumCase<"XOrI", 7, "xori">,
  I32EnumCase<"MaxS", 8, "maxs">,
  I32EnumCase<"MinS", 9, "mins">,
  I32EnumCase<"MaxU", 10, "maxu">,
  I32EnumCase<"MinU", 11, "minu">,
  I32EnumCase<"MulF", 12, "mulf">,
  I32EnumCase<"MaximumF", 13, "maximumf">,
  I32EnumCase<"MinimumF", 14, "minimumf">,
  I32EnumCase<"MaxNumF", 15, "maxnumf">,
  I32EnumCase<"MinNumF", 16, "minnumf">
]>;

def Norm_ReductionKindAttr : Norm_EnumAttr<Norm_ReductionKind, "reduction">;

def Norm_ScopeKind : Norm_Enum<"ScopeKind", "a level of the hardware", [
  I32EnumCase<"Lane", 0, "lane">,
  I32EnumCase<"Subgroup", 1, "subgroup">,
  I32EnumCase<"Workgroup", 2, "workgroup">,
  I32EnumCase<"Cluster", 3, "cluster">,
  I32EnumCase<"Grid", 4, "grid">
]>;

def Norm_ScopeAttr : AttrDef<Norm_Dialect, "Scope"> {
  let mnemonic = "scope";
  let summary = "the workers of one device that a collective merges";
  let description = [{
    In the scopes `subgroup` and `workgroup`, the threads form a row-major grid
    of `rows` by `columns`, and each holds a scalar or a 1-D vector. Number the
    lanes of a grid row from left to right. Each run of `span` adjacent lanes is
    merged, over all rows, and every lane receives the result of its run.

    The scopes `cluster` and `grid` merge each run over several GPU blocks, which
    a communicator names. Within a block, the lanes of a run must already agree.
    A cluster's blocks meet in shared memory, and a grid's in global memory.

    The scope `lane` merges all lanes of one thread's vector, and every lane
    receives the result.

    `rows`, `columns` and `span` are positive and default to 1.
  }];
  let parameters = (ins
    EnumParameter<Norm_ScopeKind>:$kind,
    DefaultValuedParameter<"int64_t", "1">:$rows,
    DefaultValuedParameter<"int64_t", "1">:$columns,
    DefaultValuedParameter<"int64_t", "1">:$span
  );
  let assemblyFormat = "`<` $kind (`,` struct($rows, $columns, $span)^)? `>`";
  let genVerifyDecl = 1;
}

// An F64Attr whose accessors and builders take a double.
def Norm_DoubleAttr : FloatAttrBase<F64, "64-bit float attribute"> {
  let returnType = "double";
  let convertFromStorage = "$_self.getValueAsDouble()";
}

// An I64Attr whose accessor is signed, so that a negative value is seen as one.
def Norm_Int64Attr
    : TypedSignlessIntegerAttrBase<I64, "int64_t", "64-bit integer attribute"> {
  let convertFromStorage = "$_self.getInt()";
}

#endif // NORM_DIALECT_NORM_IR_NORMATTRS_TD
