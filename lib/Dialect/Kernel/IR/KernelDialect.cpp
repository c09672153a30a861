//===- KernelDialect.cpp - Schedules and targets --------------------------===//

#include "Dialect/Kernel/IR/Kernel.h"

#include "Support/Chips.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Interfaces/FunctionInterfaces.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::norm::kernel;

#include "Dialect/Kernel/IR/KernelDialect.cpp.inc"
#include "Dialect/Kernel/IR/KernelEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "Dialect/Kernel/IR/KernelAttrs.cpp.inc"

void KernelDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "Dialect/Kernel/IR/KernelAttrs.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "Dialect/Kernel/IR/KernelOps.cpp.inc"
      >();
}

static bool areOverwrites(ArrayRef<int64_t> list, int64_t arguments,
                          int64_t results) {
  if (std::ssize(list) < arguments || (list.size() - arguments) % 3 != 0)
    return false;
  for (int64_t i : llvm::seq(std::ssize(list))) {
    int64_t limit = i < arguments              ? arguments
                    : (i - arguments) % 3 == 0 ? results
                                               : arguments + 1;
    if (list[i] < 0 || list[i] >= limit)
      return false;
  }
  return true;
}

LogicalResult
KernelDialect::verifyOperationAttribute(Operation *op,
                                        NamedAttribute attribute) {
  auto function = dyn_cast<FunctionOpInterface>(op);
  StringAttr name = attribute.getName();
  Attribute value = attribute.getValue();
  bool valid = name == getScheduleAttrHelper().getName();
  if (name == getTargetAttrHelper().getName()) {
    valid = isa<ModuleOp>(op) && isa<GPUTargetAttr, CPUTargetAttr>(value);
  } else if (name == getRolesAttrHelper().getName()) {
    valid = isa<StringAttr>(value);
  } else if (name == getCooperativeAttrHelper().getName()) {
    valid = isa<UnitAttr>(value);
  } else if (function && name == getResultsAttrHelper().getName()) {
    auto results = dyn_cast<IntegerAttr>(value);
    valid = results && results.getValue().ult(function.getNumArguments());
  } else if (function && name == getOverwritesAttrHelper().getName()) {
    auto list = dyn_cast<DenseI64ArrayAttr>(value);
    valid = list && areOverwrites(list, function.getNumArguments(),
                                  function.getNumResults());
  } else if (function && name == getQueryOfAttrHelper().getName()) {
    auto symbol = dyn_cast<FlatSymbolRefAttr>(value);
    Operation *entry =
        symbol ? SymbolTable::lookupNearestSymbolFrom(op, symbol) : nullptr;
    valid = entry && getResultsAttrHelper().isAttrPresent(entry);
  }
  if (!valid)
    return op->emitOpError("cannot have ") << name << " = " << value;
  return success();
}

//===----------------------------------------------------------------------===//
// Schedules
//===----------------------------------------------------------------------===//

Schedule Schedule::get(Attribute attribute) {
  auto getShared = [](auto own) {
    return Schedule{.kind = own.getKind(),
                    .layout = own.getLayout(),
                    .vector = own.getVector(),
                    .tile = own.getTile(),
                    .strip = own.getStrip(),
                    .maxRows = own.getMaxRows(),
                    .minPanels = own.getMinPanels(),
                    .tasks = own.getTasks(),
                    .taskRows = own.getTaskRows(),
                    .acrossTasks = own.getAcrossTasks()};
  };
  if (auto cpu = dyn_cast<CPUScheduleAttr>(attribute)) {
    Schedule schedule = getShared(cpu);
    schedule.streaming = cpu.getStreaming();
    schedule.minElements = cpu.getMinElements();
    schedule.minRows = cpu.getMinRows();
    schedule.maxSpan = cpu.getMaxSpan();
    schedule.isForCPU = true;
    return schedule;
  }
  auto gpu = cast<GPUScheduleAttr>(attribute);
  Schedule schedule = getShared(gpu);
  schedule.rowThreads = gpu.getRowThreads();
  schedule.blockPanels = gpu.getBlockPanels();
  schedule.panelBlocks = gpu.getPanelBlocks();
  schedule.indexBits = gpu.getIndexBits();
  return schedule;
}

Attribute Schedule::toAttribute(MLIRContext *context) const {
  if (isForCPU)
    return CPUScheduleAttr::get(context, kind, layout, vector, tile, strip,
                                maxRows, minPanels, tasks, taskRows, streaming,
                                minElements, minRows, maxSpan, acrossTasks);
  return GPUScheduleAttr::get(
      context, kind, layout, vector, tile, strip, rowThreads, blockPanels,
      panelBlocks, maxRows, minPanels, tasks, taskRows, indexBits, acrossTasks);
}

using ErrorEmitter = function_ref<InFlightDiagnostic()>;

namespace {
struct Field {
  StringRef name;
  int64_t value, least, most;
};
} // namespace

static LogicalResult verifyRanges(ErrorEmitter emitError,
                                  ArrayRef<Field> fields) {
  for (const Field &field : fields)
    if (field.value < field.least || field.value > field.most)
      return emitError() << field.name << " is " << field.value
                         << "; use a value from " << field.least << " to "
                         << field.most;
  return success();
}

static LogicalResult verifyShared(ErrorEmitter emitError, Layout layout,
                                  int64_t vector, int64_t tile, int64_t strip,
                                  int64_t maxRows, int64_t minPanels,
                                  int64_t tasks, int64_t taskRows,
                                  int64_t acrossTasks) {
  if (failed(verifyRanges(emitError,
                          {{"vector", vector, 1, 64},
                           {"tile", tile, 1, 64},
                           {"strip", strip, 1, 1024},
                           {"max_rows", maxRows, 0, kMaxCount},
                           {"min_panels", minPanels, 0, kMaxCount},
                           {"tasks", tasks, 1, kMaxCount},
                           {"task_rows", taskRows, 1, kMaxCount},
                           {"across_tasks", acrossTasks, 0, kMaxCount}})))
    return failure();
  if (!llvm::isPowerOf2_64(vector))
    return emitError() << "vector is " << vector << "; use a power of two";
  if (layout == Layout::Rows && strip != 1)
    return emitError() << "strip is " << strip
                       << ", but the rows layout is one vector wide";
  return success();
}

LogicalResult CPUScheduleAttr::verify(ErrorEmitter emitError, ScheduleKind kind,
                                      Layout layout, int64_t vector,
                                      int64_t tile, int64_t strip,
                                      int64_t maxRows, int64_t minPanels,
                                      int64_t tasks, int64_t taskRows, bool,
                                      int64_t, int64_t, int64_t maxSpan,
                                      int64_t acrossTasks) {
  using enum ScheduleKind;
  if (!llvm::is_contained({Cache, Split, Stream}, kind))
    return emitError() << "a CPU's kinds are cache, split and stream";
  if (failed(verifyRanges(emitError, {{"max_span", maxSpan, 0, 1024}})))
    return failure();
  if (maxSpan && layout == Layout::Rows)
    return emitError() << "max_span is for the columns layout";
  return verifyShared(emitError, layout, vector, tile, strip, maxRows,
                      minPanels, tasks, taskRows, acrossTasks);
}

LogicalResult GPUScheduleAttr::verify(
    ErrorEmitter emitError, ScheduleKind kind, Layout layout, int64_t vector,
    int64_t tile, int64_t strip, int64_t rowThreads, int64_t blockPanels,
    int64_t panelBlocks, int64_t maxRows, int64_t minPanels, int64_t tasks,
    int64_t taskRows, int64_t indexBits, int64_t acrossTasks) {
  if (kind == ScheduleKind::Cache)
    return emitError() << "cache is a CPU's kind; use a cpu_schedule";
  if (failed(verifyRanges(emitError, {{"row_threads", rowThreads, 1, 1024},
                                      {"block_panels", blockPanels, 1, 1024},
                                      {"panel_blocks", panelBlocks, 1, 1024}})))
    return failure();
  if (indexBits != 32 && indexBits != 64)
    return emitError() << "index_bits is " << indexBits << "; use 32 or 64";
  bool spansBlocks =
      kind == ScheduleKind::Cluster || kind == ScheduleKind::Team;
  if (!spansBlocks && panelBlocks != 1)
    return emitError() << "panel_blocks is " << panelBlocks
                       << ", but only a cluster or a team shares a panel";
  if (spansBlocks && maxRows < panelBlocks)
    return emitError()
           << "max_rows is " << maxRows
           << "; use panel_blocks times the rows that a block holds";
  return verifyShared(emitError, layout, vector, tile, strip, maxRows,
                      minPanels, tasks, taskRows, acrossTasks);
}

//===----------------------------------------------------------------------===//
// Targets
//===----------------------------------------------------------------------===//

static std::string describeGPU(StringRef chip, int64_t multiprocessors,
                               int64_t shared, int64_t l2, int64_t cluster) {
  return llvm::formatv("{0}:multiprocessors={1}:shared_kilobytes={2}:"
                       "l2_kilobytes={3}:cluster_blocks={4}",
                       chip, multiprocessors, shared, l2, cluster);
}

std::string GPUTargetAttr::describe() const {
  return describeGPU(getChip(), getMultiprocessors(), getSharedKilobytes(),
                     getL2Kilobytes(), getClusterBlocks());
}

LogicalResult GPUTargetAttr::verify(ErrorEmitter emitError, StringRef chip,
                                    int64_t multiprocessors, int64_t shared,
                                    int64_t l2, int64_t cluster) {
  std::string problem = norm::describeUnknownChip(
      describeGPU(chip, multiprocessors, shared, l2, cluster));
  return problem.empty() ? success() : emitError() << problem;
}

LogicalResult CPUTargetAttr::verify(ErrorEmitter emitError, int64_t vectorBits,
                                    int64_t cacheBytes, StringRef) {
  if (!llvm::is_contained({128, 256, 512}, vectorBits))
    return emitError() << "vector-bits is " << vectorBits
                       << "; use 128, 256 or 512";
  return verifyRanges(emitError, {{"cache-bytes", cacheBytes, 1, INT64_MAX}});
}
