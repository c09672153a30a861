//===- Share.cpp - The rows that a GPU thread takes -----------------------===//

#include "Codegen/GPU/Share.h"

namespace mlir::norm::codegen {

Share::Share(const GPUTiling &tiling, const Index &block, const Index &thread)
    : tiling(tiling), thread(thread), schedule(tiling.schedule) {
  if (tiling.getUsedThreads() < tiling.getThreads())
    active = thread < tiling.getUsedThreads();
  Index local = thread, member = 0, panel;
  if (schedule.blockPanels > 1) {
    member = thread / (schedule.rowThreads * schedule.strip);
    local = thread % (schedule.rowThreads * schedule.strip);
  }
  // The grid is never empty, even if the tensor is.
  bool isEven =
      (equal(tiling.panels % schedule.blockPanels, 0) & (0 < tiling.panels))
          .is(true);
  if (tiling.spansBlocks()) {
    bundle = block / tiling.chunks;
    chunk = block % tiling.chunks;
    panel = bundle * schedule.blockPanels + member;
    if (!isEven)
      active = active & (panel < tiling.panels);
  } else {
    // Blocks that run together take neighbouring panels, which share pages.
    Index task = block * schedule.blockPanels + member;
    chunk = tiling.chunks.is(1) ? 0 : task / tiling.panels;
    panel = tiling.chunks.is(1) ? task : task % tiling.panels;
    bundle = schedule.blockPanels == 1 ? panel : block;
    if (!isEven)
      active = active & (task < tiling.panels * tiling.chunks);
  }

  panelStart = tiling.getPanelStart(panel);
  std::tie(firstRow, endRow) = tiling.getChunkRows(chunk);
  rowThread = schedule.rowThreads == 1 ? 0 : local / schedule.strip;
  if (tiling.rotates())
    rowThread =
        (rowThread + schedule.rowThreads - tiling.getMisalignment(panelStart)) %
        schedule.rowThreads;
  columnThread = local % schedule.strip;
  start = panelStart.advance(columnThread * schedule.vector, panelStart.lanes);
  if (tiling.isColumns() &&
      !equal(tiling.innerSize % tiling.columns, 0).is(true))
    active = active & (start.inner < tiling.innerSize);
  start.lanes.valid = active;
}

Index Share::getFirstStatistic() const {
  if (!tiling.isColumns())
    return bundle * schedule.blockPanels;
  return getOffset(tiling.fusion, tiling.fusion.getKeptAxes(),
                   panelStart.getFirstLane(tiling.fusion));
}

Index Share::countStatistics() const {
  Index count = tiling.getBundleMerge().getStatistics();
  if (tiling.isColumns() &&
      !equal(tiling.innerSize % tiling.columns, 0).is(true))
    count = min(count, (tiling.innerSize - panelStart.inner) / tiling.span);
  return select(0 < tiling.panels, count, 0);
}

/// Only the last rows of a chunk can be missing. Dealing its rows out to the
/// tiles in turn puts those last in each tile, so the others need no mask.
std::optional<int64_t> Share::getInterleavedTiles() const {
  if (tiling.holdsInRegisters())
    return 1;
  if (!tiling.holdsInShared())
    return std::nullopt;
  return ceilDiv(tiling.chunkRows, schedule.tile * schedule.rowThreads)
      .getConstant();
}

Index Share::getTiles() const {
  if (std::optional<int64_t> count = getInterleavedTiles())
    return *count;
  // The last blocks of a cluster may start past the end.
  return ceilDiv(max(endRow - firstRow, 0),
                 schedule.tile * schedule.rowThreads);
}

Index Share::getOwnTiles() const {
  return tiling.holdsInRegisters() ? 1 : select(active, getTiles(), 0);
}

Index Share::getOwnRow(const Index &tile, int64_t row) const {
  if (std::optional<int64_t> count = getInterleavedTiles())
    return row * *count + tile;
  return tile * schedule.tile + row;
}

/// A loop over tiles runs in active threads only, so its rows need no more
/// than their own bounds.
SmallVector<Position> Share::getTile(const Index &tile) const {
  std::optional<int64_t> count = getInterleavedTiles();
  int64_t step = schedule.tile * schedule.rowThreads;
  bool even = !count && equal(tiling.rows % step, 0).is(true) &&
              (tiling.chunks.is(1) || schedule.taskRows % step == 0);
  Index shortest = tiling.rows - (tiling.chunks - 1) * tiling.chunkRows;
  Position first = start;
  first.lanes.valid = tiling.holdsInRegisters() ? active : true;
  return llvm::map_to_vector(llvm::seq(schedule.tile), [&](int64_t i) {
    Index row = firstRow + rowThread + getOwnRow(tile, i) * schedule.rowThreads;
    Position position = tiling.getPaddedRow(first, row);
    bool inside =
        even || (count &&
                 ((i + 1) * *count * schedule.rowThreads <= shortest).is(true));
    if (!inside)
      position.lanes.valid = position.lanes.valid & (row < endRow);
    return position;
  });
}

Index Share::getChunkEdges() const {
  return ceilDiv(tiling.runs * tiling.runEdges, tiling.chunks);
}

Index Share::countEdges() const {
  if (!tiling.runEdges)
    return 0;
  Index each = getChunkEdges();
  Index own = min(tiling.runs * tiling.runEdges - chunk * each, each);
  return select(active, ceilDiv(max(own - rowThread, 0), schedule.rowThreads),
                0);
}

Position Share::getEdge(const Index &step) const {
  return tiling.getEdge(panelStart, chunk * getChunkEdges() +
                                        step * schedule.rowThreads + rowThread);
}

Position Share::getOwnStatistics() const {
  return tiling.isColumns() ? start : start.getFirstLane(tiling.fusion);
}

} // namespace mlir::norm::codegen
