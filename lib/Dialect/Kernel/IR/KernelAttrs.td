//===- KernelAttrs.td - Schedules and targets --------------*- tablegen -*-===//

#ifndef NORM_DIALECT_KERNEL_IR_KERNELATTRS_TD
#define NORM_DIALECT_KERNEL_IR_KERNELATTRS_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"

def Kernel_Dialect : Dialect {
  let name = "norm_kernel";
  let cppNamespace = "::mlir::norm::kernel";
  let summary = "The steps between norm's ops and machine code";
  let description = [{
    The code generators' working ops. They print and parse so that each step can
    be read and tested, but they are not a storage format: they may change in
    any release.
  }];
  let dependentDialects = ["::mlir::norm::NormDialect"];
  let useDefaultAttributePrinterParser = 1;
  let hasOperationAttrVerify = 1;
  let discardableAttrs = (ins
    // On a module: the GPU or the CPU that it is compiled for.
    "::mlir::Attribute":$target,
    // On a launch: the schedule that its kernel follows.
    "::mlir::Attribute":$schedule,
    // On a launch: NormKernel::roles.
    "::mlir::StringAttr":$roles,
    // On a launch: that all its blocks must run at once.
    "::mlir::UnitAttr":$cooperative,
    // On a function that takes its results and workspace as arguments: how many
    // results.
    "::mlir::IntegerAttr":$results,
    // On a function: the number of each argument, in some order, and then
    // triples of a result and the two ends of a range in that list. The result
    // would overwrite any of those too early if the two had one buffer.
    "::mlir::DenseI64ArrayAttr":$overwrites,
    // On a function that computes sizes: the function that it does so for.
    "::mlir::FlatSymbolRefAttr":$query_of
  );
}

def Kernel_Extent : I32Enum<"Extent", "what a reduction runs over", [
  I32EnumCase<"Reduced", 0, "reduced">,
  I32EnumCase<"Group", 1, "group">,
  I32EnumCase<"Kept", 2, "kept">
]> {
  let cppNamespace = Kernel_Dialect.cppNamespace;
}

def Kernel_Receivers : I32Enum<"Receivers", "which blocks get a result", [
  I32EnumCase<"All", 0, "all">,
  I32EnumCase<"Relayed", 1, "relayed">,
  I32EnumCase<"Last", 2, "last">
]> {
  let cppNamespace = Kernel_Dialect.cppNamespace;
}

def Kernel_ScheduleKind : I32Enum<"ScheduleKind", "where a panel is held", [
  I32EnumCase<"Subgroup", 0, "subgroup">,
  I32EnumCase<"Registers", 1, "registers">,
  I32EnumCase<"Shared", 2, "shared">,
  I32EnumCase<"Cache", 3, "cache">,
  I32EnumCase<"Split", 4, "split">,
  I32EnumCase<"Stream", 5, "stream">,
  I32EnumCase<"Cluster", 6, "cluster">,
  I32EnumCase<"Team", 7, "team">
]> {
  let cppNamespace = Kernel_Dialect.cppNamespace;
}

def Kernel_Layout : I32Enum<"Layout", "what the lanes of a vector hold", [
  I32EnumCase<"Rows", 0, "rows">,
  I32EnumCase<"Columns", 1, "columns">
]> {
  let cppNamespace = Kernel_Dialect.cppNamespace;
}

class Kernel_Attr<string name, string attrMnemonic>
    : AttrDef<Kernel_Dialect, name> {
  let mnemonic = attrMnemonic;
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
}

class Kernel_Count<string default> : DefaultValuedParameter<"int64_t", default>;

// docs/schedules.md describes each field, and the conditions that it puts on
// sizes and addresses.
class Kernel_Schedule<string name, string attrMnemonic, dag fields>
    : Kernel_Attr<name, attrMnemonic> {
  let parameters = !con((ins
    EnumParameter<Kernel_ScheduleKind>:$kind,
    EnumParameter<Kernel_Layout>:$layout,
    "int64_t":$vector,
    "int64_t":$tile,
    Kernel_Count<"1">:$strip), fields);
}

def Kernel_GPUScheduleAttr : Kernel_Schedule<"GPUSchedule", "schedule", (ins
    Kernel_Count<"1">:$row_threads,
    Kernel_Count<"1">:$block_panels,
    Kernel_Count<"1">:$panel_blocks,
    Kernel_Count<"0">:$max_rows,
    Kernel_Count<"0">:$min_panels,
    Kernel_Count<"1">:$tasks,
    Kernel_Count<"1">:$task_rows,
    Kernel_Count<"64">:$index_bits,
    Kernel_Count<"0">:$across_tasks)> {
  let summary = "How a fusion's work is dealt out to a GPU's threads";
}

def Kernel_CPUScheduleAttr : Kernel_Schedule<"CPUSchedule", "cpu_schedule", (ins
    Kernel_Count<"0">:$max_rows,
    Kernel_Count<"0">:$min_panels,
    Kernel_Count<"1">:$tasks,
    Kernel_Count<"1">:$task_rows,
    DefaultValuedParameter<"bool", "false">:$streaming,
    Kernel_Count<"0">:$min_elements,
    Kernel_Count<"0">:$min_rows,
    Kernel_Count<"0">:$max_span,
    Kernel_Count<"0">:$across_tasks)> {
  let summary = "How a fusion's work is dealt out to a CPU's tasks";
}

def Kernel_GPUTargetAttr : Kernel_Attr<"GPUTarget", "gpu"> {
  let summary = "The figures of a GPU that its schedules follow from";
  let parameters = (ins
    StringRefParameter<>:$chip,
    "int64_t":$multiprocessors,
    "int64_t":$shared_kilobytes,
    "int64_t":$l2_kilobytes,
    "int64_t":$cluster_blocks
  );
  let extraClassDeclaration = [{
    /// As `findChip` reads it.
    std::string describe() const;
  }];
}

def Kernel_CPUTargetAttr : Kernel_Attr<"CPUTarget", "cpu"> {
  let summary = "The figures of a CPU that its schedules follow from";
  let parameters = (ins
    "int64_t":$vector_bits,
    "int64_t":$cache_bytes,
    StringRefParameter<"as in +avx2,+fma; by default the host's", [{""}]>:$features
  );
}

#endif // NORM_DIALECT_KERNEL_IR_KERNELATTRS_TD
