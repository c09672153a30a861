//===- Block.cpp - How a block's threads cover its panels -----------------===//

#include "GPU/Block.h"

#include "norm/Support/Chips.h"

namespace mlir::norm::codegen {

ThreadMerge ThreadMerge::get(const Tiling &tiling) {
  const kernel::Schedule &schedule = tiling.schedule;
  if (tiling.span % schedule.vector == 0)
    return {schedule.rowThreads, schedule.strip, tiling.span / schedule.vector,
            1};
  return {schedule.rowThreads, schedule.strip, tiling.span, schedule.vector};
}

bool ThreadMerge::fitsSubgroup() const {
  return rows * columns <= kWarpSize && llvm::isPowerOf2_64(rows * columns) &&
         (span == 1 || (lanes == 1 && columns % span == 0));
}

bool ThreadMerge::shufflesFirst() const {
  return kWarpSize % columns == 0 && rows * columns % kWarpSize == 0;
}

int64_t ThreadMerge::getSharedRows() const {
  return shufflesFirst() ? rows * columns / kWarpSize : rows;
}

int64_t ThreadMerge::getSharedBytes(const Reduction &reduction,
                                    bool masked) const {
  int64_t perThread = reduction.size * lanes;
  if (reduction.kind == ReductionKind::Moments && !masked)
    perThread -= lanes - 1;
  int64_t elements =
      getSharedRows() * columns * perThread + reduction.size * getStatistics();
  // Each value has an aligned array of partial results, and one of results.
  return elements * reduction.type.getIntOrFloatBitWidth() / 8 +
         (2 * reduction.size + 1) * kAccessBytes;
}

int64_t getBlockThreads(const kernel::Schedule &schedule) {
  return llvm::divideCeilSigned(schedule.blockPanels * schedule.rowThreads *
                                    schedule.strip,
                                kWarpSize) *
         kWarpSize;
}

Index getHeldBytes(const Tiling &tiling, const Operand &operand,
                   const Index &rows) {
  return roundUp(rows * (tiling.columns * operand.getElementBytes()),
                 kAccessBytes);
}

int64_t getMergeBytes(const Tiling &tiling) {
  ThreadMerge merge = ThreadMerge::get(tiling);
  if (!tiling.fusion.reduces() || merge.fitsSubgroup())
    return 0;
  return merge.getSharedBytes(tiling.fusion.getReduction(),
                              static_cast<bool>(tiling.fusion.mask));
}

} // namespace mlir::norm::codegen
