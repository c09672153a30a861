//===- Distribution.h - What distribution does on every target --*- C++ -*-===//

#ifndef NORM_CODEGEN_EMIT_DISTRIBUTION_H
#define NORM_CODEGEN_EMIT_DISTRIBUTION_H

#include "Codegen/Emit/Tiles.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/BuiltinOps.h"

namespace mlir::norm::codegen {

/// Replaces the fusions and linalg ops of a module by kernels and launches.
class Distribution {
public:
  explicit Distribution(ModuleOp module) : module(module) {}
  virtual ~Distribution() = default;

  LogicalResult run();

protected:
  /// Describes one kernel.
  struct Launch {
    /// The stem of its name.
    StringRef stage;
    Attribute schedule;
    /// Its data-sized buffers.
    Values data;
  };

  /// What the merge stage takes, after a split panel or across the panels.
  struct Merge {
    /// Of each chunk and statistic, in that order.
    PartialBuffer partials;
    Index chunks, statistics;
  };

  /// Says what is wrong if the target cannot use `schedule` at any size.
  virtual std::optional<std::string>
  check(const Fusion &fusion, const kernel::Schedule &schedule) = 0;
  /// Whether the sizes and addresses at hand allow `schedule`.
  virtual Predicate applies(KernelBuilder &b, const Fusion &fusion,
                            const kernel::Schedule &schedule) = 0;

  /// One kernel that does all that `fusion` does, a panel at a time. Across the
  /// panels, it only leaves each worker's results in `partials`.
  virtual void emitPanels(KernelBuilder &b, const Fusion &fusion,
                          const kernel::Schedule &schedule,
                          const Launch &launch,
                          const PartialBuffer &partials) = 0;
  /// A kernel that reduces each chunk for a single phase, into memory from
  /// `allocateMerge`.
  virtual Merge emitPartials(KernelBuilder &b, const Fusion &fusion,
                             const kernel::Schedule &schedule,
                             const Launch &launch) = 0;
  /// A kernel that merges the chunks, and stores statistic and side outputs.
  virtual void emitMerge(KernelBuilder &b, const Fusion &fusion,
                         const kernel::Schedule &schedule, const Merge &merge,
                         const Launch &launch) = 0;
  /// A kernel that runs `body` on each index below `count`.
  virtual void emitForEach(KernelBuilder &b, const Index &count,
                           const Launch &launch,
                           function_ref<void(Index)> body) = 0;

  /// Lets the target make one launch of the kernels that `emitKernels` adds.
  virtual void emitTogether(KernelBuilder &, const Launch &,
                            function_ref<void()> emitKernels) {
    emitKernels();
  }
  /// Whether `emitPanels` can run a single phase of the split schedule.
  virtual bool splitsInOneKernel(const Fusion &, const kernel::Schedule &) {
    return false;
  }

  /// Room for `chunks` results of each statistic, of a single phase.
  static Merge allocateMerge(KernelBuilder &b, const Fusion &fusion,
                             const Index &chunks);
  /// Whether each of `operands` starts at a multiple of `vector` elements, or
  /// of `kAlignment` if that is less.
  static Predicate isAligned(KernelBuilder &b, ArrayRef<Operand> operands,
                             int64_t vector);
  /// A name for a kernel launched at `b` that is valid in PTX.
  std::string getKernelName(KernelBuilder &b, StringRef stage);

  ModuleOp module;

private:
  LogicalResult distribute(kernel::FusionOp op);
  void emitFirstThatApplies(KernelBuilder &b, const Fusion &fusion,
                            ArrayRef<Attribute> schedules,
                            ArrayAttr acrossSchedules = {});
  void emit(KernelBuilder &b, const Fusion &fusion, Attribute attribute);
  void emitSplit(KernelBuilder &b, Fusion fusion, Attribute attribute,
                 const Values &data);
  SmallVector<Operand> emitGroupSums(KernelBuilder &b, const Fusion &fusion,
                                     ArrayRef<Operand> terms,
                                     const Launch &launch);
  void distributePlainly(linalg::LinalgOp op);

  /// Each name that is taken, and the last suffix that it was given.
  llvm::StringMap<int> names;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_DISTRIBUTION_H
