//===- Registers.cpp - A kernel's budget of registers ---------------------===//

#include "Codegen/GPU/Registers.h"
#include "Codegen/Emit/Cost.h"

namespace mlir::norm::codegen {

using llvm::divideCeilSigned;

/// For addresses, counters and an element's intermediate values.
static constexpr int64_t kBaseRegisters = 16;
/// For the loads that a thread has in flight.
static constexpr int64_t kLoadRegisters = 32;
static constexpr int64_t kMaxRegisters = 255;

/// Lanes narrower than a register are packed.
static int64_t countRegisters(Value scalar, int64_t lanes) {
  Type type = scalar.getType();
  int64_t bits = type.isIndex() ? 64 : type.getIntOrFloatBitWidth();
  return divideCeilSigned(lanes * bits, int64_t{32});
}

/// For one row of those of `inputs` that differ from row to row.
static int64_t countRowRegisters(const GPUTiling &tiling,
                                 ArrayRef<Operand> inputs) {
  int64_t registers = 0;
  for (const Operand &input : inputs) {
    if (input.isIndex || !tiling.variesByRow(input))
      continue;
    Stride stride =
        getStride(input, tiling.innerBegin, tiling.fusion.getRank());
    int64_t lanes = tiling.schedule.vector;
    registers +=
        stride == Stride::Other
            ? lanes * countRegisters(input.scalar, 1)
            : countRegisters(input.scalar, stride == Stride::Unit ? lanes : 1);
  }
  return registers;
}

/// A tile that stays in registers does so as the last values that reducing
/// computes and applying uses.
static int64_t countHeldRegisters(const GPUTiling &tiling) {
  if (!tiling.holdsInRegisters())
    return 0;
  const Fusion &fusion = tiling.fusion;
  Slice reducing = fusion.getSlice(fusion.getReducedValues());
  auto isHeld = [&](Value value) {
    return (reducing.leaves.contains(value) ||
            llvm::is_contained(reducing.ops, value.getDefiningOp())) &&
           llvm::any_of(fusion.getSlice(value).leaves, [&](Value leaf) {
             const Operand *input = fusion.findInput(leaf);
             return input && fusion.isData(*input);
           });
  };
  int64_t row = 0;
  for (Value value :
       fusion.getSlice(getScalars(fusion.dataOutputs), isHeld).leaves)
    row += isHeld(value) ? countRegisters(value, tiling.schedule.vector) : 0;
  return row * tiling.schedule.tile;
}

static int64_t countUnheldRegisters(const GPUTiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  Values held;
  if (tiling.holdsInRegisters())
    held = getScalars(fusion.getReducedInputs());
  else if (tiling.holdsInShared())
    held = getScalars(fusion.getHeldInputs());
  return countRowRegisters(
      tiling, llvm::filter_to_vector(
                  fusion.getAppliedInputs(), [&](const Operand &input) {
                    return !llvm::is_contained(held, input.scalar);
                  }));
}

int64_t getRowsAhead(const GPUTiling &tiling) {
  int64_t room = kLoadRegisters;
  if (countHeldRegisters(tiling) > kLoadRegisters)
    room /= 2;
  return std::clamp<int64_t>(
      room / std::max<int64_t>(countUnheldRegisters(tiling), 1), 1,
      tiling.schedule.tile);
}

/// A little more than ptxas needs if it is not to spill.
static int64_t estimateRegisters(const GPUTiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  int64_t tile = tiling.schedule.tile, lanes = tiling.getPanelMerge().lanes;
  int64_t held = countHeldRegisters(tiling);
  int64_t reducing = std::max(
      held, tile * countRowRegisters(tiling, fusion.getReducedInputs()));
  int64_t applying = getRowsAhead(tiling) * countUnheldRegisters(tiling) + held;
  if (tiling.holdsInShared()) {
    // Shared memory is near enough for two rows to be on their way.
    int64_t row = countRowRegisters(tiling, fusion.getHeldInputs());
    reducing -= (tile - 2) * row;
    applying += 2 * row;
  }
  if (!tiling.holdsInRegisters()) {
    // A loop also carries its addresses.
    reducing += kBaseRegisters;
    applying += kBaseRegisters;
  }
  // Rows of different runs do not share an address.
  if ((!tiling.isColumns() && !tiling.runAxes.empty()) || tiling.hasGaps()) {
    reducing += 2 * tile;
    applying += 2 * tile;
  }
  // A lane has a result so far, and that of a tile or of another thread.
  for (const Phase &phase : fusion.phases)
    reducing +=
        divideCeilSigned(phase.reduction.getBytes(), 4) *
        (tiling.countsPerLane(phase) ? 4 * tiling.schedule.vector : 2 * lanes);
  auto countInvariants = [&](ArrayRef<Value> roots) {
    int64_t registers = 0;
    for (Value value : tiling.getInvariants(roots))
      registers += countRegisters(value, tiling.schedule.vector);
    // In the rows layout they are scalars.
    return tiling.isColumns() ? registers : 0;
  };
  reducing += countInvariants(fusion.getReducedValues());
  applying += countInvariants(fusion.getAppliedValues());

  Values computed = fusion.getReducedValues();
  computed.append(fusion.getAppliedValues());
  bool isIntricate =
      tiling.schedule.indexBits == 64 ||
      llvm::any_of(fusion.getSlice(computed).ops, [](Operation *op) {
        return (isLongFunction(op) && !asksForEstimate(op)) ||
               op->getResult(0).getType().isF64();
      });
  return std::max(reducing, applying) + kBaseRegisters * (isIntricate ? 3 : 1);
}

Occupancy getOccupancy(const GPUTiling &tiling, const Chip &chip) {
  // Each quarter of a multiprocessor deals out its own registers to warps.
  constexpr int64_t kQuarters = 4, kUnit = 8;
  constexpr int64_t kPerLane =
      kRegistersPerMultiprocessor / kQuarters / kWarpSize;
  // These leave a multiprocessor 24 and 16 warps. More would gain little, and
  // leave the estimate no room for error.
  constexpr int64_t kFewRegisters = 80, kManyRegisters = 128;
  int64_t needed = estimateRegisters(tiling);
  // Turing has no instruction that rounds to bf16.
  if (chip.name == "sm_75" &&
      llvm::any_of(tiling.fusion.dataOutputs, [](const Operand &output) {
        return output.scalar.getType().isBF16();
      }))
    needed += kUnit;
  needed = needed <= kFewRegisters ? kFewRegisters
                                   : std::max(needed, kManyRegisters);
  if (tiling.takesTurns() || needed > kMaxRegisters)
    needed = kMaxRegisters;
  int64_t warps = tiling.getThreads() / kWarpSize;
  int64_t quarterWarps = kPerLane / (divideCeilSigned(needed, kUnit) * kUnit);
  int64_t byRegisters = quarterWarps * kQuarters / warps;
  int64_t byMemory = chip.countBlocksInShared(tiling.getMostSharedBytes());
  int64_t blocks = std::max<int64_t>(std::min(byRegisters, byMemory), 1);
  // What shared memory leaves unused is slack, which a plain row does not need.
  bool isPlainRow = needed == kFewRegisters && tiling.fusion.isBatchInvariant &&
                    !tiling.isColumns();
  if ((byMemory < byRegisters && !isPlainRow) || blocks == 1)
    quarterWarps = divideCeilSigned(blocks * warps, kQuarters);
  return {std::min(kPerLane / quarterWarps / kUnit * kUnit, kMaxRegisters),
          blocks};
}

} // namespace mlir::norm::codegen
