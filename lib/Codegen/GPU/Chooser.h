//===- Chooser.h - Fitting each kind of schedule to a GPU -------*- C++ -*-===//
//
// A panel that fits on the chip is read once, in the narrowest scope that both
// holds it and leaves few multiprocessors idle.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_CODEGEN_GPU_CHOOSER_H
#define NORM_CODEGEN_GPU_CHOOSER_H

#include "Codegen/GPU/Block.h"
#include "Support/Chips.h"

#include <numeric>

namespace mlir::norm::codegen {

inline constexpr int64_t kLineBytes = 128, kMinStripBytes = 2 * kSectorBytes;

/// Chooses among the schedules whose vectors have at most `maxLanes` lanes,
/// and whose strips are at least `stripBytes` wide.
class Chooser {
public:
  using Schedule = kernel::Schedule;
  using ScheduleKind = kernel::ScheduleKind;

  Chooser(const Fusion &fusion, const Chip &chip, int64_t maxLanes,
          int64_t stripBytes = kMinStripBytes);

  int64_t getVector() const { return base.vector; }
  /// The schedule of that kind, unless no panel could fit it.
  std::optional<Schedule> getOnChip(ScheduleKind kind) const;
  /// The schedules that hold the data, best first, up to one that covers.
  SmallVector<Schedule> listOnChip(bool allowTeam) const;
  /// The schedules that also reduce across the panels.
  SmallVector<Schedule> listAcross() const;
  /// Split, or stream if there is no reduction.
  Schedule getChunked() const;
  /// Whether `schedule` runs at every size that the fusion can have.
  bool alwaysRuns(const Schedule &schedule) const {
    return schedule.kind != ScheduleKind::Team &&
           tile(schedule).isWithinLimits().is(true);
  }
  /// Whether no later schedule of this vector width could be needed. For a
  /// batch-invariant fusion, the number of rows must not change that answer.
  bool covers(Schedule schedule) const {
    if (fusion.isBatchInvariant)
      schedule.indexBits = 64;
    return alwaysRuns(schedule);
  }
  bool mayNotFit(const Schedule &schedule) const {
    return tile(schedule).mayNotFit();
  }
  bool overflows(const Schedule &schedule) const {
    return tile(schedule).overflows.is(true);
  }
  bool mayHaveOddRuns() const { return !tile(base).allowsVectors().is(true); }
  bool outgrowsL2() const {
    return ((chip.l2Kilobytes << 10) < getBytes()).is(true);
  }

private:
  GPUTiling tile(const Schedule &schedule) const { return {fusion, schedule}; }
  /// In a batch-invariant fusion these are unknown, so that they sway no
  /// choice.
  Index getBytes() const {
    return fusion.isBatchInvariant ? Index()
                                   : product(fusion.sizes) * narrowest;
  }
  Index getBundles(const Schedule &schedule) const {
    return fusion.isBatchInvariant ? Index() : tile(schedule).bundles;
  }
  /// Blocks for nine in ten multiprocessors can take the memory's bandwidth.
  int64_t getEnoughBlocks() const {
    return llvm::divideCeilSigned(chip.multiprocessors * 9, int64_t{10});
  }
  /// The fewest rows that make whole sectors.
  int64_t getSectorRows(const Schedule &schedule) const {
    return kSectorBytes /
           std::gcd(schedule.strip * schedule.vector * narrowest, kSectorBytes);
  }
  bool starves(const Schedule &schedule) const;
  bool wastesLastWave(const Schedule &schedule) const;
  bool isMostlyMerges(const Schedule &team) const;

  std::optional<Schedule> getColumns(int64_t minBytes, int64_t group) const;
  int64_t getRowThreads(const Schedule &schedule, int64_t threads,
                        const Index &rows) const;
  int64_t getLoopTile(const Schedule &schedule, const Index &rows) const;
  void packPanels(Schedule &schedule) const;
  bool fitInRegisters(Schedule &schedule, int64_t threads, int64_t loads) const;
  bool fitInShared(Schedule &schedule, int64_t threads, int64_t bytes) const;
  bool fitInBlocks(Schedule &schedule) const;

  /// The fusion, and the least that it can be if it is not empty.
  Fusion fusion, smallest;
  const Chip &chip;
  /// Of the data's elements.
  int64_t narrowest, widest;
  int64_t maxVector;
  /// The layout, the vector, and the narrowest good strip or bundle.
  Schedule base;
  bool suitsColumns = false;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_CHOOSER_H
