//===- KernelOps.td - The code generators' ops -------------*- tablegen -*-===//

#ifndef NORM_DIALECT_KERNEL_IR_KERNELOPS_TD
#define NORM_DIALECT_KERNEL_IR_KERNELOPS_TD

include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "norm/Dialect/Kernel/IR/KernelAttrs.td"

class Kernel_Op<string mnemonic, list<Trait> traits = []>
    : Op<Kernel_Dialect, mnemonic, traits>;

def Kernel_Buffer : AnyTypeOf<[
  RankedTensorOf<[AnyInteger, AnyFloat]>, MemRefOf<[AnyInteger, AnyFloat]>]>;

// Reads `inputs` and overwrites all of `outputs`, as tensors or as contiguous
// memrefs.
class Kernel_DestinationOp<string mnemonic, list<Trait> traits = []>
    : Kernel_Op<mnemonic, traits # [
        AttrSizedOperandSegments, DestinationStyleOpInterface,
        DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let results = (outs Variadic<AnyRankedTensor>:$results);
  string buffersFormat = [{
    (`ins` `(` $inputs^ `:` type($inputs) `)`)?
    (`outs` `(` $outputs^ `:` type($outputs) `)`)?
  }];
  code destinationDeclaration = [{
    ::mlir::MutableOperandRange getDpsInitsMutable() {
      return getOutputsMutable();
    }
  }];
  let hasVerifier = 1;
}

def Kernel_FusionOp : Kernel_DestinationOp<"fusion", [SingleBlock]> {
  let summary = "Elementwise work around at most one reduction";
  let description = [{
    The body runs once per point of a space of the given `sizes`. It takes an
    element of each input and yields one of each output. `axes` lists, for each
    input and then each output, the axes that its elements run over in row-major
    order. The operand's own shape does not matter, so reshapes vanish.

    The body may have one `norm_kernel.moments`, or any number of independent
    `norm_kernel.sum`, which merge over the `reduced` axes. An output that
    depends on them has either every axis, or just those not reduced.

    Sums may go on into `norm_kernel.group_sum`. Only outputs with every axis
    can then depend on the group sums, and those can use no other sums.

    The first of the `schedules` whose conditions hold at run time is used.
  }];
  let arguments = (ins
    Variadic<Kernel_Buffer>:$inputs,
    Variadic<Kernel_Buffer>:$outputs,
    Variadic<Index>:$dynamic_sizes,
    DenseI64ArrayAttr:$static_sizes,
    DenseI64ArrayAttr:$reduced,
    TypedArrayAttrBase<I64ArrayAttr, "a list of axes per operand">:$axes,
    OptionalAttr<TypedArrayAttrBase<Kernel_ScheduleAttr, "schedules">>:$schedules
  );
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `sizes` custom<DynamicIndexList>($dynamic_sizes, $static_sizes)
    `reduced` $reduced
  }] # buffersFormat # [{
    `axes` $axes (`schedules` $schedules^)? attr-dict-with-keyword $region
    (`->` type($results)^)?
  }];
  let extraClassDeclaration = destinationDeclaration # [{
    /// The axes of an input or an output, counting the inputs first.
    ::llvm::SmallVector<int64_t> getOperandAxes(unsigned index);
    void setSchedules(::llvm::ArrayRef<Schedule> schedules);
    }];
  let hasRegionVerifier = 1;
}

def Kernel_MomentsOp : Kernel_Op<"moments", [
    Pure, HasParent<"FusionOp">, AllTypesMatch<["value", "mean", "m2"]>]> {
  let summary = "The moments of a value over its fusion's reduced axes";
  let arguments = (ins AnyTypeOf<[F32, F64]>:$value, Optional<I1>:$mask);
  let results = (outs AnyFloat:$mean, AnyFloat:$m2);
  let assemblyFormat = "$value (`mask` $mask^)? attr-dict `:` type($value)";
}

class Kernel_SumOpBase<string mnemonic> : Kernel_Op<mnemonic, [
    Pure, HasParent<"FusionOp">, AllTypesMatch<["value", "sum"]>]> {
  let arguments = (ins AnyTypeOf<[F32, F64]>:$value);
  let results = (outs AnyFloat:$sum);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def Kernel_SumOp : Kernel_SumOpBase<"sum"> {
  let summary = "The sum of a value over its fusion's reduced axes";
}

def Kernel_GroupSumOp : Kernel_SumOpBase<"group_sum"> {
  let summary = "The sum of a value per statistic over a group of statistics";
  let description = [{
    A *group* is the statistics along the last axis that is not reduced.
  }];
}

def Kernel_YieldOp : Kernel_Op<"yield", [
    Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "Gives an element of each of a fusion's outputs";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Kernel_ExchangeOp : Kernel_DestinationOp<"exchange"> {
  let summary = "`norm.all_reduce` over a communicator, with destinations";
  let arguments = (ins
    AnyType:$communicator,
    Variadic<Kernel_Buffer>:$inputs,
    Variadic<Kernel_Buffer>:$outputs
  );
  let assemblyFormat = "`over` `(` $communicator `:` type($communicator) `)`"
      # buffersFormat # "attr-dict (`->` type($results)^)?";
  let extraClassDeclaration = destinationDeclaration;
}

def Kernel_ParallelOp : Kernel_Op<"parallel", [
    MemoryEffects<[MemRead, MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs tasks on the CPU's threads";
  let description = [{
    Each thread calls `worker` with the first task of its range, the end of that
    range, and `args`.
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$worker, Index:$tasks, Variadic<AnyType>:$args);
  let assemblyFormat = [{
    $worker `tasks` `(` $tasks `)` (`args` `(` $args^ `:` type($args) `)`)?
    attr-dict
  }];
}

def Kernel_CheckOp : Kernel_Op<"check", [MemoryEffects<[MemWrite]>]> {
  let summary = "Fails the call unless a condition holds";
  let description = [{
    `{0}`, `{1}` and so on in the message stand for `values`.
  }];
  let arguments = (ins I1:$holds, StrAttr:$message, Variadic<Index>:$values);
  let assemblyFormat = "$holds `,` $message (`(` $values^ `)`)? attr-dict";
  let hasCanonicalizeMethod = 1;
}

#endif // NORM_DIALECT_KERNEL_IR_KERNELOPS_TD
