//===- Kernel.h - The norm_kernel dialect -----------------------*- C++ -*-===//

#ifndef NORM_DIALECT_KERNEL_IR_KERNEL_H
#define NORM_DIALECT_KERNEL_IR_KERNEL_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Builders.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/DestinationStyleOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "norm/Dialect/Norm/IR/Norm.h"

#include "Dialect/Kernel/IR/KernelDialect.h.inc"
#include "Dialect/Kernel/IR/KernelEnums.h.inc"

namespace mlir::norm::kernel {

/// The most rows, panels or tasks that a schedule can name.
inline constexpr int64_t kMaxCount = int64_t{1} << 24;

/// The most values of a statistic for which `batch_invariant` is promised.
inline constexpr int64_t kMaxInvariantValues = 65536;

/// The fields of a GPU's or a CPU's schedule, as the code that they share reads
/// them. Those of the other target keep their defaults.
struct Schedule {
  static Schedule get(Attribute attribute);
  Attribute toAttribute(MLIRContext *context) const;

  ScheduleKind kind = ScheduleKind::Split;
  Layout layout = Layout::Rows;
  /// The elements of one access.
  int64_t vector = 1;
  /// The rows that a thread loads before it uses any.
  int64_t tile = 1;
  /// The vectors across a panel.
  int64_t strip = 1;
  /// The GPU threads down a panel.
  int64_t rowThreads = 1;
  /// The panels of one GPU block.
  int64_t blockPanels = 1;
  /// The most blocks of a cluster or a team, which share a panel.
  int64_t panelBlocks = 1;
  /// The most rows that a panel may have; 0 for any number.
  int64_t maxRows = 0;
  /// The fewest panels that there may be.
  int64_t minPanels = 0;
  /// Panels are cut into chunks until there are this many...
  int64_t tasks = 1;
  /// ...but a chunk is a multiple of this many rows.
  int64_t taskRows = 1;
  /// The width of divisions. Addresses are always computed in 64 bits.
  int64_t indexBits = 64;
  /// Whether stores bypass the CPU's caches.
  bool streaming = false;
  /// The fewest points that the space may have.
  int64_t minElements = 0;
  /// The fewest rows that a panel may have.
  int64_t minRows = 0;
  /// If set, the columns that share a statistic may be any number up to this.
  int64_t maxSpan = 0;
  /// If set, at least this many workers share the panels, and each also reduces
  /// across its own.
  int64_t acrossTasks = 0;
  bool isForCPU = false;
};

/// Whether `op` can stand in a fusion's body: it works on scalars, maps to
/// vectors, and cannot trap in the lanes past a tensor's end.
bool isLanewise(Operation *op);

/// The values of a fusion's body that are computed from its reductions of each
/// extent, their results included. What has gone into a reduction over a group
/// counts only as that.
struct Dependents {
  explicit Dependents(Block &body);

  DenseSet<Value> ofStatistics, ofGroups, ofKept;
};

/// The location of a message that several layers share, and those layers.
Location joinLayers(Location first, Location second);
SmallVector<Location> getLayers(Location message);

/// A worker of `norm_kernel.parallel` first takes a stage and a range of tasks.
inline constexpr unsigned kWorkerIndices = 3;

} // namespace mlir::norm::kernel

#define GET_ATTRDEF_CLASSES
#include "Dialect/Kernel/IR/KernelAttrs.h.inc"

#define GET_OP_CLASSES
#include "Dialect/Kernel/IR/KernelOps.h.inc"

#endif // NORM_DIALECT_KERNEL_IR_KERNEL_H
