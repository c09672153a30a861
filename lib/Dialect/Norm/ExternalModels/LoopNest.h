//===- LoopNest.h - A norm op as loops over its input -----------*- C++ -*-===//
//
// Tiling and sharding both cut an op along its input's axes, and need to know
// only what is here.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_DIALECT_NORM_EXTERNALMODELS_LOOPNEST_H
#define NORM_LIB_DIALECT_NORM_EXTERNALMODELS_LOOPNEST_H

#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/IR/Builders.h"

#include <optional>

namespace mlir::norm::models {

/// There is a loop for each axis of the op's first operand. In a group norm,
/// that of the channels counts groups.
struct LoopNest {
  /// What the parts owe each other if a loop is cut.
  enum class Coupling : uint8_t {
    None,
    /// The results that lack the loop must be added up.
    Sum,
    /// The statistics must be merged, as a synchronized op does.
    Statistics,
    /// More than any op provides.
    Full,
  };

  /// An operand or a result.
  struct Tensor {
    /// The loop of each axis.
    SmallVector<int64_t> loops = {};
    /// Whether it has an element per group, and not per channel.
    bool isPerGroup = false;
  };

  /// Where a part of a tensor, or of the loops, lies.
  struct Tile {
    SmallVector<OpFoldResult> offsets = {}, sizes = {};
  };

  explicit LoopNest(Operation *op);

  SmallVector<utils::IteratorType> getIteratorTypes() const;
  Tile getDomain(OpBuilder &b) const;
  /// The part of `tensor` that a `tile` of the loops touches.
  Tile getTile(OpBuilder &b, const Tensor &tensor, const Tile &tile) const;

  /// Slices all operands for a `tile` of the loops.
  SmallVector<Value> buildSlices(OpBuilder &b, const Tile &tile) const;
  /// The same op on parts of the operands, which hold `partGroups` groups.
  Operation *buildPart(OpBuilder &b, ValueRange parts,
                       int64_t partGroups) const;

  Operation *op;
  SmallVector<Coupling> couplings;
  SmallVector<Tensor> operands, results;
  std::optional<int64_t> groupLoop;
  int64_t groups = 0;
};

Value buildSlice(OpBuilder &b, Value tensor, const LoopNest::Tile &tile);

} // namespace mlir::norm::models

#endif // NORM_LIB_DIALECT_NORM_EXTERNALMODELS_LOOPNEST_H
