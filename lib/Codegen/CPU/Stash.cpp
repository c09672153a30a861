//===- Stash.cpp - Keeping a costly value for applying --------------------===//

#include "Codegen/CPU/Stash.h"
#include "Codegen/CPU/Loops.h"
#include "Codegen/Emit/Cost.h"

namespace mlir::norm::codegen {

/// A stash must save more instructions than this for each vector.
static constexpr int64_t kStashCost = 6;

Index getStashPitch(const Tiling &tiling) {
  return tiling.isColumns() ? tiling.pitch
                            : tiling.runRows * tiling.schedule.vector;
}

Index getStashSize(const Tiling &tiling) {
  return tiling.runs * getStashPitch(tiling);
}

static bool fitsOnStack(const Tiling &tiling, Type type) {
  // In the rows layout, a whole group of panels would have to wait.
  Index bytes = getStashSize(tiling) * (type.getIntOrFloatBitWidth() / 8);
  return (!tiling.fusion.group || tiling.isColumns()) &&
         bytes.getConstant().value_or(kNearBytes + 1) <= kNearBytes;
}

/// The output may share its buffer with an input, which is then gone. So
/// `applied` must read no data, and no second pass of moments may either.
static const Operand *findOutput(const Tiling &tiling, Type type,
                                 const Slice &applied) {
  const Fusion &fusion = tiling.fusion;
  auto isData = [&](Value scalar) {
    const Operand *input = fusion.findInput(scalar);
    return input && fusion.isData(*input);
  };
  if (tiling.schedule.streaming || fusion.phases.back().reduction.isMoments() ||
      llvm::any_of(applied.leaves, isData))
    return nullptr;
  const auto *output =
      llvm::find_if(fusion.dataOutputs, [&](const Operand &each) {
        return each.scalar.getType() == type;
      });
  return output == fusion.dataOutputs.end() ? nullptr : output;
}

std::optional<Stash> findStash(const Tiling &tiling) {
  const Fusion &fusion = tiling.fusion;
  if (tiling.schedule.kind != kernel::ScheduleKind::Cache)
    return std::nullopt;
  Values roots = fusion.getAppliedValues();
  Values invariants = tiling.getInvariants(roots);
  auto getApplied = [&](Value stashed) {
    return fusion.getSlice(roots, [&](Value each) {
      return each == stashed || llvm::is_contained(invariants, each);
    });
  };
  auto addCosts = [](const Slice &slice) {
    return llvm::sum_of(llvm::map_range(slice.ops, getCost)) +
           std::ssize(slice.leaves);
  };

  std::optional<Stash> best;
  int64_t least = addCosts(getApplied(Value())) - kStashCost;
  for (Operation *op :
       fusion.getSlice(fusion.phases.back().getOperands()).ops) {
    Value value = op->getResult(0);
    Slice applied = getApplied(value);
    if (addCosts(applied) >= least || !packsLikeArray(value.getType()))
      continue;
    if (fitsOnStack(tiling, value.getType()))
      best = Stash{{Value(), {}, value}, /*isOnStack=*/true};
    else if (const Operand *output =
                 findOutput(tiling, value.getType(), applied))
      best = Stash{{output->buffer, output->axes, value}};
    else
      continue;
    least = addCosts(applied);
  }
  return best;
}

} // namespace mlir::norm::codegen
