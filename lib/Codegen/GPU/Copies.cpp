//===- Copies.cpp - Loads that a thread does not wait for -----------------===//

#include "Codegen/GPU/Copies.h"
#include "Codegen/GPU/SharedMemory.h"

#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

namespace mlir::norm::codegen {

using NVVM::NVVMMemorySpace;

/// What a multiprocessor must have in flight to get its part of the bandwidth.
static constexpr int64_t kBytesInFlight = 32 << 10;

static bool isContiguous(const GPUTiling &tiling, const Operand &input) {
  return tiling.fusion.isData(input) &&
         getStride(input, tiling.innerBegin, tiling.fusion.getRank()) ==
             Stride::Unit;
}

/// The tiles of `inputs` that a block needs to make that many bytes.
static int64_t countTilesInFlight(const GPUTiling &tiling,
                                  ArrayRef<Operand> inputs) {
  int64_t bytes = 0;
  for (const Operand &input : inputs)
    bytes += tiling.fusion.isData(input) ? input.getElementBytes() : 0;
  bytes *= tiling.getUsedThreads() * tiling.schedule.tile;
  return llvm::divideCeilSigned(
      kBytesInFlight, std::max<int64_t>(bytes * tiling.schedule.vector, 1));
}

static Value getSource(KernelBuilder &b, const Fusion &fusion,
                       const Operand &input, const Position &row) {
  return getPointer(b, input.buffer, getOffset(fusion, input, row),
                    NVVMMemorySpace::Global);
}

static void prefetchTile(KernelBuilder &b, const Share &share,
                         ArrayRef<Operand> inputs, const Index &tile) {
  auto level =
      b.getAttr<NVVM::PrefetchCacheLevelAttr>(NVVM::PrefetchCacheLevel::L2);
  for (const Position &row : share.getTile(tile))
    buildIf(b, row.lanes.valid, [&] {
      for (const Operand &input : inputs)
        if (isContiguous(share.tiling, input))
          NVVM::PrefetchOp::create(
              b, level, /*evictPriority=*/nullptr,
              getSource(b, share.tiling.fusion, input, row),
              /*predicate=*/nullptr);
    });
}

void prefetch(KernelBuilder &b, const Share &share, ArrayRef<Operand> inputs) {
  Index tiles =
      min(share.getOwnTiles(), countTilesInFlight(share.tiling, inputs));
  buildFor(b, 0, tiles, 1,
           [&](Index tile) { prefetchTile(b, share, inputs, tile); });
}

HeldTiles::HeldTiles(KernelBuilder &b, const Share &share, TileEmitter &emitter,
                     const Chip &chip)
    : b(b), share(share), tiling(share.tiling), emitter(emitter), chip(chip),
      inputs(tiling.fusion.getHeldInputs()),
      isAsynchronous(llvm::any_of(
          inputs,
          [&](const Operand &input) { return copiesAsynchronously(input); })),
      tiles(share.getTiles()), kept(tiles) {
  Index offset = tiling.getHeldBytes();
  for (const Operand &input : inputs) {
    offset = offset - tiling.getHeldBytes(input);
    arrays.push_back(viewDynamicShared(b, input.scalar.getType(), offset,
                                       tiling.getHeldElements()));
  }
  // One more tile is in use. Tiny tiles make no ring longer than this.
  constexpr int64_t kMaxDepth = 8;
  depth = isAsynchronous
              ? std::min(countTilesInFlight(tiling, inputs) + 1, kMaxDepth)
              : 1;
  if (tiling.mayOverflow()) {
    depth = std::min(depth, tiling.getHeldTiles());
    kept = select(tiling.overflows, tiling.getHeldTiles() - depth, tiles);
  }
  depth = std::min(depth, tiles.getConstant().value_or(depth));
  buildFor(b, 0, depth, 1,
           [&](Index tile) { copyIf(share.active & (tile < tiles), tile); });
}

void HeldTiles::prefetchOverflow() {
  buildIf(b, tiling.overflows & share.active & (kept + depth < tiles),
          [&] { prefetchTile(b, share, inputs, tiles - depth - 1); });
}

bool HeldTiles::copiesAsynchronously(const Operand &input) const {
  constexpr int64_t kMinBytes = 4;
  int64_t bytes = tiling.schedule.vector * input.getElementBytes();
  return chip.hasAsynchronousCopies() && isContiguous(tiling, input) &&
         bytes >= kMinBytes && bytes <= kAccessBytes;
}

/// A warp's vectors are side by side, so no two share a bank.
Access HeldTiles::getAccess(const Index &tile, int64_t row,
                            const Lanes &lanes) const {
  Index slot = share.getOwnRow(tile, row);
  if (tiling.mayOverflow())
    slot =
        (min(tile, kept) + max(tile - kept, 0) % depth) * tiling.schedule.tile +
        row;
  return {(slot * tiling.getUsedThreads() + share.thread) *
              tiling.schedule.vector,
          lanes, /*aligned=*/true};
}

/// Each call makes a group of copies, if only an empty one, so that a tile's
/// group is always `depth` behind the latest.
void HeldTiles::copyIf(const Predicate &condition, const Index &tile) {
  buildIf(b, condition, [&] {
    SmallVector<Position> rows = share.getTile(tile);
    Bindings loaded;
    for (const Operand &input : inputs)
      if (!copiesAsynchronously(input))
        emitter.evaluate(input.scalar, rows, loaded);
    for (auto [i, row] : llvm::zip(llvm::seq(tiling.schedule.tile), rows))
      for (auto [input, array] : llvm::zip(inputs, arrays)) {
        Access to = getAccess(tile, i, row.lanes);
        if (Value matrix = loaded.lookup(input.scalar)) {
          store(b, extract(b, matrix, i), array, to);
          continue;
        }
        // Only the widest copies can bypass L1.
        int64_t bytes = row.lanes.width * input.getElementBytes();
        Value target = getPointer(b, array, to.offset, NVVMMemorySpace::Shared);
        Value source = getSource(b, tiling.fusion, input, row);
        buildIf(b, row.lanes.valid, [&] {
          NVVM::CpAsyncOp::create(b, target, source, bytes,
                                  bytes == kAccessBytes
                                      ? NVVM::LoadCacheModifierKind::CG
                                      : NVVM::LoadCacheModifierKind::CA,
                                  /*cpSize=*/nullptr);
        });
      }
  });
  if (isAsynchronous)
    NVVM::CpAsyncCommitGroupOp::create(b);
}

void HeldTiles::visit(int64_t pass, const Index &step, Bindings &bindings,
                      function_ref<void(ArrayRef<Position>)> use) {
  bool copies = pass == 0 || tiling.mayOverflow();
  bool isReversed = copies && pass % 2 == 1;
  Index tile = isReversed ? tiles - 1 - step : step;
  if (copies && isAsynchronous)
    NVVM::CpAsyncWaitGroupOp::create(b, depth - 1);
  SmallVector<Position> rows = share.getTile(tile);
  for (auto [input, array] : llvm::zip(inputs, arrays))
    bindings[input.scalar] = stackRows(
        b, llvm::map_to_vector(llvm::seq(tiling.schedule.tile), [&](int64_t i) {
          return load(b, array, getAccess(tile, i, rows[i].lanes));
        }));
  use(rows);
  if (!copies)
    return;
  // In the ring, the next tile takes the slot of the one that was just used.
  Index next = isReversed ? tile - depth : tile + depth;
  Predicate isMissing = isReversed ? kept <= next : next < tiles;
  if (pass > 0 && !isReversed)
    isMissing = isMissing & (kept <= tile);
  copyIf((tiles <= depth).is(true) ? false : isMissing, next);
}

} // namespace mlir::norm::codegen
