//===- KernelOps.td - The code generators' ops -------------*- tablegen -*-===//

#ifndef NORM_DIALECT_KERNEL_IR_KERNELOPS_TD
#define NORM_DIALECT_KERNEL_IR_KERNELOPS_TD

include "mlir/IR/OpBase.td"
include "mlir/IR/SymbolInterfaces.td"
include "mlir/Interfaces/ControlFlowInterfaces.td"
include "mlir/Interfaces/DestinationStyleOpInterface.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"
include "Dialect/Kernel/IR/KernelAttrs.td"
include "norm/Dialect/Norm/IR/NormAttrs.td"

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

def Kernel_Schedules : TypedArrayAttrBase<
  AnyAttrOf<[Kernel_GPUScheduleAttr, Kernel_CPUScheduleAttr]>, "schedules">;

def Kernel_FusionOp : Kernel_DestinationOp<"fusion", [SingleBlock]> {
  let summary = "Reductions with the elementwise work around them";
  let description = [{
    The body runs once per point of a space of the given `sizes`. It takes an
    element of each input and yields one of each output. `axes` lists, for each
    input and then each output, the axes that its elements run over in row-major
    order. The operand's own shape does not matter, so reshapes vanish.

    The inputs that `strided` names lie otherwise. For each in turn, the list
    after `by` has the place of its first element and then a stride per axis.

    A `norm_kernel.reduce` in the body may use the results of earlier ones. An
    output that depends on those over the `reduced` axes has either every axis,
    or just the others, which are the *kept* axes.

    The first of the `schedules` whose conditions hold at run time is used. If
    it has no `across_tasks`, the reductions over the kept axes run first and
    alone, by one of the `across_schedules`.

    In a `batch_invariant` fusion, the order in which a statistic takes its
    values does not depend on the kept axes in front of the reduced ones.
  }];
  let arguments = (ins
    Variadic<Kernel_Buffer>:$inputs,
    Variadic<Kernel_Buffer>:$outputs,
    Variadic<Index>:$dynamic_sizes,
    Variadic<Index>:$dynamic_strides,
    DenseI64ArrayAttr:$static_sizes,
    DenseI64ArrayAttr:$reduced,
    TypedArrayAttrBase<I64ArrayAttr, "a list of axes per operand">:$axes,
    DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$strided,
    DefaultValuedOptionalAttr<DenseI64ArrayAttr, "{}">:$static_strides,
    UnitAttr:$batch_invariant,
    OptionalAttr<Kernel_Schedules>:$schedules,
    OptionalAttr<Kernel_Schedules>:$across_schedules
  );
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = [{
    `sizes` custom<DynamicIndexList>($dynamic_sizes, $static_sizes)
    `reduced` $reduced
  }] # buffersFormat # [{
    `axes` $axes
    (`strided` $strided^ `by`
        custom<DynamicIndexList>($dynamic_strides, $static_strides))?
    (`batch_invariant` $batch_invariant^)? (`schedules` $schedules^)?
    (`across_schedules` $across_schedules^)? attr-dict-with-keyword $region
    (`->` type($results)^)?
  }];
  let extraClassDeclaration = destinationDeclaration # [{
    /// The axes of an input or an output, counting the inputs first.
    ::llvm::SmallVector<int64_t> getOperandAxes(unsigned index);
  }];
  let hasRegionVerifier = 1;
}

def Kernel_ViewOp : Kernel_Op<"view", [
    Pure, AttrSizedOperandSegments,
    AllElementTypesMatch<["source", "result"]>,
    DeclareOpInterfaceMethods<ReifyRankedShapedTypeOpInterface,
                              ["reifyResultShapes"]>]> {
  let summary = "Elements of a flat tensor, a stride apart along each axis";
  let description = [{
    This is `memref.reinterpret_cast` for tensors. A slice cannot say as much,
    since its source would have to go on to the end of the last row's stride.
    The call fails unless the elements exist. `--norm-fuse` removes the op.
  }];
  let arguments = (ins
    1DTensorOf<[AnyInteger, AnyFloat]>:$source,
    Variadic<Index>:$offsets, Variadic<Index>:$sizes, Variadic<Index>:$strides,
    DenseI64ArrayAttr:$static_offsets, DenseI64ArrayAttr:$static_sizes,
    DenseI64ArrayAttr:$static_strides);
  let results = (outs AnyRankedTensor:$result);
  let assemblyFormat = [{
    $source `to` `offset` `` `:` custom<DynamicIndexList>($offsets, $static_offsets)
    `` `,` `sizes` `` `:` custom<DynamicIndexList>($sizes, $static_sizes)
    `` `,` `strides` `` `:` custom<DynamicIndexList>($strides, $static_strides)
    attr-dict `:` type($source) `to` type($result)
  }];
  let hasVerifier = 1;
}

def Kernel_ReduceOp : Kernel_Op<"reduce", [
    Pure, HasParent<"FusionOp">, AttrSizedOperandSegments]> {
  let summary = "Reduces a value of a fusion's body";
  let description = [{
    The `kind` is one of `norm.all_reduce`. `moments` takes a term, perhaps with
    a `mask`, and gives its mean and m2. `argmax` gives a result for each of its
    terms. The others take one term and give one result.

    | `over` | Reduces | Its terms can use |
    |---|---|---|
    | `reduced`, the default | the fusion's reduced axes | earlier results of this extent |
    | `group` | a value per statistic, along the last kept axis | the same, which must be independent sums |
    | `kept` | the kept axes, and so across the panels | no other reduction |

    All reductions over groups are sums. Only outputs with every axis can use
    them, and those can then use no others. The reductions over the kept axes
    have one kind and type, and their outputs have the reduced axes.

    Example, in which the sum is a later *phase* than the maximum:

    ```mlir
    %max = norm_kernel.reduce maximumf(%x) : f32 -> f32
    %d = arith.subf %x, %max : f32
    %e = math.exp %d : f32
    %sum = norm_kernel.reduce sum(%e) : f32 -> f32
    ```
  }];
  let arguments = (ins
    EnumProp<Norm_ReductionKind>:$kind,
    Variadic<AnyType>:$terms,
    Optional<I1>:$mask,
    DefaultValuedProp<EnumProp<Kernel_Extent>, "Extent::Reduced">:$extent);
  let results = (outs Variadic<AnyType>:$results);
  let assemblyFormat = [{
    $kind `` `(` $terms `)` (`mask` $mask^)? (`over` $extent^)? attr-dict
    `:` type($terms) `->` type($results)
  }];
  let hasVerifier = 1;
}

def Kernel_IndexOp : Kernel_Op<"index", [Pure, HasParent<"FusionOp">]> {
  let summary = "Numbers the points of some of a fusion's axes";
  let description = [{
    The order is row-major, as for the elements of an operand with these axes.
  }];
  let arguments = (ins DenseI64ArrayAttr:$axes);
  let results = (outs I64:$result);
  let assemblyFormat = "$axes attr-dict";
}

def Kernel_YieldOp : Kernel_Op<"yield", [
    Pure, Terminator, HasParent<"FusionOp">]> {
  let summary = "Gives an element of each of a fusion's outputs";
  let arguments = (ins Variadic<AnyType>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
}

def Kernel_JoinOp : Kernel_Op<"join", [
    AttrSizedOperandSegments, MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Names the GPU blocks of one `norm.all_reduce`";
  let description = [{
    This block is number `rank` of `size`, which is at most `most`. Only the
    first `statistics` results of the collective's scope exist.

    In the scope `grid`, the blocks meet at place number `place` of a `mailbox`.
    That is an array of counters, which start at zero, and an array for each
    value, in which a place has `size` + 1 slots for every statistic.

    | `to` | Who merges |
    |---|---|
    | `all`, the default | every block |
    | `relayed` | the last block to arrive, which passes the result on |
    | `last` | the last block to arrive; the others do not wait, and keep their own values |
  }];
  let arguments = (ins
    Index:$rank, Index:$size, ConfinedAttr<I64Attr, [IntPositive]>:$most,
    Index:$statistics, Optional<Index>:$place,
    Variadic<MemRefRankOf<[AnyType], [1]>>:$mailbox,
    DefaultValuedProp<EnumProp<Kernel_Receivers>, "Receivers::All">:$receivers);
  let results = (outs Norm_CommunicatorType:$blocks);
  let assemblyFormat = [{
    $rank `of` $size `at_most` $most `statistics` $statistics
    (`at` $place^ `in` `(` $mailbox `:` type($mailbox) `)`)?
    (`to` $receivers^)? attr-dict
  }];
}

def Kernel_ReceivedOp : Kernel_Op<"received", [MemoryEffects<[MemRead]>]> {
  let summary = "Whether this block got the result of the collective before";
  let arguments = (ins Norm_CommunicatorType:$blocks);
  let results = (outs I1:$result);
  let assemblyFormat = "$blocks attr-dict";
}

def Kernel_OverwriteOp : Kernel_Op<"overwrite", [
    Pure, AllTypesMatch<["old", "value", "result"]>]> {
  let summary = "Gives `value`, and counts as a use of `old`";
  let description = [{
    In a linalg body, `old` is an element of an init. Upstream preserves an
    init's contents only while the body uses them.
  }];
  let arguments = (ins AnyType:$old, AnyType:$value);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$old `with` $value attr-dict `:` type($value)";
}

def Kernel_ExchangeOp : Kernel_DestinationOp<"exchange"> {
  let summary = "Merges arrays of doubles over the ranks, in place";
  let description = [{
    The `outputs` are the sections of one message. Each element becomes its sum
    over the ranks. With `gathers`, the sections are instead a count, means and
    m2s, any number of times, and are merged as moments in rank order.

    `contents` tells a user what the message holds, with a `{}` for each of
    `sizes`. The ranks check that they agree on it.
  }];
  let arguments = (ins
    AnyType:$communicator,
    Variadic<AnyTypeOf<[RankedTensorOf<[F64]>, MemRefOf<[F64]>]>>:$outputs,
    UnitAttr:$gathers,
    StrAttr:$contents,
    Variadic<Index>:$sizes
  );
  let assemblyFormat = [{
    (`gathers` $gathers^)? $contents `` `(` $sizes `)`
    `over` `(` $communicator `:` type($communicator) `)`
    (`outs` `(` $outputs^ `:` type($outputs) `)`)?
    attr-dict (`->` type($results)^)?
  }];
  let extraClassDeclaration = destinationDeclaration;
}

def Kernel_SendOp : Kernel_Op<"send", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "An all-reduce or an all-gather of one contiguous message";
  let description = [{
    Without a result, sums `message` over the ranks in place. A result has each
    rank's message as a row. It belongs to the communicator, since no workspace
    can be sized for an unknown number of ranks, and lasts until the layer's
    next call. `contents` and `sizes` are those of `norm_kernel.exchange`.
  }];
  let arguments = (ins
    AnyType:$communicator, MemRefRankOf<[F64], [1]>:$message,
    StrAttr:$contents, Variadic<Index>:$sizes);
  let results = (outs Optional<MemRefRankOf<[F64], [2]>>:$joined);
  let assemblyFormat = [{
    $contents `` `(` $sizes `)` `over` `(` $communicator `:` type($communicator) `)`
    $message attr-dict `:` type($message) (`->` type($joined)^)?
  }];
  let hasVerifier = 1;
}

def Kernel_RanksOp : Kernel_Op<"ranks", [Pure]> {
  let summary = "The number of a communicator's ranks";
  let arguments = (ins AnyType:$communicator);
  let results = (outs I32:$ranks);
  let assemblyFormat = "$communicator attr-dict `:` type($communicator)";
}

def Kernel_ParallelOp : Kernel_Op<"parallel", [
    AttrSizedOperandSegments, MemoryEffects<[MemRead, MemWrite]>,
    DeclareOpInterfaceMethods<SymbolUserOpInterface>]> {
  let summary = "Runs tasks on the CPU's threads";
  let description = [{
    There is a stage for each number in `tasks`, and all threads finish one
    before any starts the next. In each, a thread calls `worker` with the stage,
    the first task of its range, the end of that range, and `args`.
  }];
  let arguments = (ins
    FlatSymbolRefAttr:$worker, Variadic<Index>:$tasks,
    Variadic<AnyType>:$args);
  let assemblyFormat = [{
    $worker `tasks` `(` $tasks `)` (`args` `(` $args^ `:` type($args) `)`)?
    attr-dict
  }];
}

def Kernel_ResidentBlocksOp : Kernel_Op<"resident_blocks", [NoMemoryEffect]> {
  let summary = "How many blocks of a kernel the GPU can run at once";
  let description = [{
    With `cluster_blocks`, it counts blocks in clusters of that size. Without,
    it is the limit on a cooperative launch. It is 0 if the GPU allows neither.
  }];
  let arguments = (ins
    SymbolRefAttr:$kernel, Index:$threads, Index:$shared_bytes,
    Optional<Index>:$cluster_blocks);
  let results = (outs Index:$blocks);
  let assemblyFormat = [{
    $kernel `threads` `(` $threads `)` `shared_bytes` `(` $shared_bytes `)`
    (`cluster_blocks` `(` $cluster_blocks^ `)`)? attr-dict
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
