//===- Share.h - The rows that a GPU thread takes ---------------*- C++ -*-===//

#ifndef NORM_CODEGEN_GPU_SHARE_H
#define NORM_CODEGEN_GPU_SHARE_H

#include "Codegen/GPU/Block.h"

namespace mlir::norm::codegen {

/// One thread's share of one chunk of one panel.
class Share {
public:
  /// `block` numbers the chunks of all bundles. A team's blocks are several of
  /// them in turn.
  Share(const GPUTiling &tiling, const Index &block, const Index &thread);

  /// The same for all threads of the block.
  Index getTiles() const;
  /// Those that a loop visits, which are none in an idle thread.
  Index getOwnTiles() const;
  /// The rows that exist come first, unless the tiling has gaps.
  SmallVector<Position> getTile(const Index &tile) const;
  /// Numbers a row of a tile among all those of this thread.
  Index getOwnRow(const Index &tile, int64_t row) const;
  Position getOwnStatistics() const;
  /// The edges of peeled runs are dealt out apart from their rows.
  Index countEdges() const;
  Position getEdge(const Index &step) const;

  /// The statistics of the block's bundle, unless its panels are in different
  /// chunks.
  Index getFirstStatistic() const;
  Index countStatistics() const;

  const GPUTiling &tiling;
  Index thread, rowThread, columnThread, bundle, chunk;
  Position panelStart, start;
  /// False for the threads that only fill up a warp, a strip or the grid.
  Predicate active = true;

private:
  std::optional<int64_t> getInterleavedTiles() const;
  Index getChunkEdges() const;

  const kernel::Schedule &schedule;
  Index firstRow, endRow;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_GPU_SHARE_H
