//===- FusionBuilder.h - The ops that become one fusion ---------*- C++ -*-===//

#ifndef NORM_CODEGEN_FUSION_FUSIONBUILDER_H
#define NORM_CODEGEN_FUSION_FUSIONBUILDER_H

#include "Codegen/Fusion/Combiners.h"
#include "Codegen/Fusion/Fusible.h"
#include "Codegen/Fusion/Placement.h"

#include <map>
#include <memory>

namespace mlir::norm::codegen {

/// A scalar program over one iteration space, which grows from a seed op.
///
/// A *member* is an op that the program replaces. What a member reads from an
/// elementwise op outside is recomputed, and that op is a *producer*. A program
/// stops growing at a size that LLVM and a GPU's parameters still take easily.
class FusionBuilder {
public:
  /// A tensor and its element in the body.
  struct Element {
    Value tensor;
    Axes axes;
    Value scalar;
  };

  /// Tells which values other than members' can be computed before the fusion.
  using Availability = function_ref<bool(Value)>;

  /// `seed` is elementwise or a reduction.
  FusionBuilder(Operation *seed, bool allowGroups);

  /// Makes `op` a member if it is elementwise over axes of this space, or a
  /// reduction that fits in with those here.
  bool absorb(Operation *op, Availability isAvailable);

  /// Whether a fusion with this body could have these outputs.
  bool canStore(ArrayRef<Element> outputs) const;

  bool isMember(Operation *op) const { return members.contains(op); }
  bool isInput(Value tensor) const;
  bool isFull(const Element &element) const {
    return element.axes.size() == space.sizes.size();
  }
  ArrayRef<Operation *> getMembers() const { return members.getArrayRef(); }
  /// The results of the members and of the producers.
  ArrayRef<Element> getComputed() const { return computed; }

  /// Creates the fusion, which takes the body, and returns a tensor for each of
  /// `outputs`.
  Operation *createFusion(OpBuilder &b, ArrayRef<Element> outputs);

private:
  std::optional<Shape> inferLoops(linalg::GenericOp op) const;
  std::optional<Shape> findInputShape(Operation *op) const;
  std::optional<kernel::Extent>
  findExtent(const Shape &loops, const Axes &along, ArrayRef<Value> used) const;
  bool fitsAcross(ReductionKind kind, Type type) const;
  bool absorb(linalg::GenericOp op, ArrayRef<Value> used);
  bool absorb(MomentsOp op, ArrayRef<Value> used);
  bool absorb(SumOp op, ArrayRef<Value> used);
  bool absorbSumOfStatistics(SumOp op, const Shape &shape);

  /// The tensor that holds an input's elements.
  Value getBuffer(const Element &input) const;
  Value getElement(Value tensor, const Shape &shape);
  Value getTerm(Value tensor, const Shape &shape);
  Value getIndex(const Axes &axes);
  IRMapping cloneBody(linalg::GenericOp op, const Shape &loops);
  void inlineBody(linalg::GenericOp op, const Shape &loops);
  void inlineReduction(linalg::GenericOp op, const Shape &loops,
                       kernel::Extent extent);
  void inlineMoments(MomentsOp op, const Shape &shape);
  void inlineSums(SumOp op, const Shape &shape, kernel::Extent extent);
  void noteReduction(Operation *op, ValueRange results, kernel::Extent extent);
  void record(Value tensor, const Shape &shape, Value scalar);

  /// By the number of the input, with a stride for each of its axes.
  using Placements = std::map<int64_t, Placement>;
  Placements placeSlices(OpBuilder &b) const;
  /// The axes that may not follow on from the one before them in some slice.
  llvm::SmallBitVector findGaps(OpBuilder &b,
                                const Placements &placements) const;
  llvm::SmallBitVector findReducedAxes() const;

  Location loc;
  bool allowGroups;
  std::unique_ptr<Block> body = std::make_unique<Block>();
  OpBuilder inBody;
  Space space;
  /// Set if the seed is a reduction.
  std::optional<llvm::SmallBitVector> reduced;
  SetVector<Operation *> members;
  /// The tensors that depend on reductions of each extent.
  DenseSet<Value> needStatistics, needGroups, needKept;
  /// The members that reduce all of the space.
  int64_t reductions = 0;
  bool isBatchInvariant = false;
  SmallVector<Element> inputs;
  /// The inputs that are read within a larger tensor, by their scalars.
  DenseMap<Value, std::pair<Placement, Shape>> slices;
  SmallVector<Element> computed;
  /// Of what has been inlined, and the weight at which producers no longer are.
  int64_t weight = 0, weightLimit;
};

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_FUSION_FUSIONBUILDER_H
