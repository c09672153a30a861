//===- Fusion.h - A fusion as the code generators see it --------*- C++ -*-===//

#ifndef NORM_CODEGEN_EMIT_FUSION_H
#define NORM_CODEGEN_EMIT_FUSION_H

#include "Codegen/Emit/Index.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "llvm/ADT/SmallBitVector.h"

namespace mlir::norm::codegen {

/// How an input lies in a larger buffer, in elements.
struct Strides {
  Index offset;
  /// One for each of the input's axes.
  SmallVector<Index> steps;
  /// This many of its last axes are known to be contiguous.
  size_t contiguous = 0;
};

/// An input or an output of a fusion, or a `norm_kernel.index` in its body.
struct Operand {
  /// A one-dimensional memref, once code is being emitted. An index has none.
  Value buffer;
  SmallVector<int64_t> axes;
  /// Its element in the fusion's body.
  Value scalar;
  bool isIndex = false;
  /// Without these, its elements are all of the buffer's, in row-major order.
  std::optional<Strides> strides = std::nullopt;

  /// An i1 takes a byte in memory but a bit in a vector.
  bool isVectorizable() const;
  int64_t getElementBytes() const;
};

/// Whether a vector of `type` is laid out in memory as an array of it is.
bool packsLikeArray(Type type);

/// The part of a fusion's body that computes some values.
struct Slice {
  /// In the body's order.
  SmallVector<Operation *> ops;
  /// Where it starts: inputs, reductions, and what the caller already has.
  SetVector<Value> leaves;
};

/// What workers merge.
struct Reduction {
  ReductionKind kind;
  /// Of each value: a count, a mean and m2; a key and a rank; or one for each
  /// term of another kind.
  SmallVector<Type> types;

  bool isMoments() const { return kind == ReductionKind::Moments; }
  /// Of all values together.
  int64_t getBytes() const;
};

/// Values of a fusion's body that a worker holds: a vector if it is the same in
/// every row, else a matrix.
using Bindings = DenseMap<Value, Value>;

/// Binds `results` to the last of `values`. The count of moments is no result.
Bindings bindResults(ArrayRef<Value> results, ValueRange values);

/// The reductions that one pass over the data computes.
struct Phase {
  Reduction reduction;
  Values terms, results;
  /// Null unless moments have one.
  Value mask;

  /// The terms, and then the mask if there is one.
  Values getOperands() const;
};

class Fusion {
public:
  /// For choosing a schedule. Dynamic sizes are unknown.
  explicit Fusion(kernel::FusionOp op);
  /// For emitting code. `op` is on memrefs.
  Fusion(KernelBuilder &b, kernel::FusionOp op);

  /// The reductions across the panels as a fusion of their own, and the rest.
  Fusion getAcross() const;
  Fusion dropAcross() const;
  /// What a schedule may depend on. Where there is one row, a scale has every
  /// axis. So a batch-invariant fusion keeps only the inputs that it reduces.
  Fusion getForChoosing() const;

  int64_t getRank() const { return std::ssize(sizes); }
  SmallVector<int64_t> getKeptAxes() const;
  SmallVector<int64_t> getReducedAxes() const;
  /// One past the last axis that is not reduced.
  int64_t getKeptEnd() const;
  SmallVector<Index> getSizes(ArrayRef<int64_t> axes) const;
  /// The number of points in the axes from `begin` up to `end`.
  Index getVolume(int64_t begin, int64_t end) const;
  /// The points after the last kept axis, which share a statistic and are
  /// contiguous; 0 if no axis is kept.
  Index getSpanSize() const;
  /// The same, or 0 if that is not a static number.
  int64_t getSpan() const { return getSpanSize().getConstant().value_or(0); }
  /// Whether a statistic has several such spans.
  bool hasRuns() const;
  /// The first axis that the columns layout runs along: the last kept one, or
  /// the one that numbers its groups.
  int64_t getColumnAxis() const;
  bool isData(const Operand &operand) const {
    return std::ssize(operand.axes) == getRank() && !operand.isIndex;
  }
  int64_t countData(ArrayRef<Operand> operands) const;
  /// The data-sized inputs and outputs.
  SmallVector<Operand> getData() const;
  /// Of the widest of them. An outer product has none, and gives 1.
  int64_t getElementBytes() const;
  /// Null unless `scalar` is the element of an input, or an index.
  const Operand *findInput(Value scalar) const;

  Slice getSlice(ArrayRef<Value> values,
                 function_ref<bool(Value)> isKnown = {}) const;
  bool reduces() const { return !phases.empty(); }
  /// The operands and the results of all phases.
  Values getReducedValues() const;
  Values getResults() const;
  /// What the last pass over a panel computes: the data outputs, and the terms
  /// that are reduced across the panels.
  Values getAppliedValues() const;
  SmallVector<Operand> getReducedInputs() const;
  SmallVector<Operand> getAppliedInputs() const;
  /// The data that several passes read, which is worth keeping on the chip.
  SmallVector<Operand> getHeldInputs() const;

  SmallVector<Index> sizes;
  llvm::SmallBitVector reduced;
  bool isBatchInvariant;
  SmallVector<Operand> inputs, indices;
  /// Outputs with every axis.
  SmallVector<Operand> dataOutputs;
  /// Smaller outputs that need the phases.
  SmallVector<Operand> statisticOutputs;
  /// Smaller outputs that need the reductions across the panels.
  SmallVector<Operand> acrossOutputs;
  /// The other smaller outputs, which can be computed at any time.
  SmallVector<Operand> sideOutputs;
  /// Over the reduced axes. Each may use the results of those before it.
  SmallVector<Phase, 1> phases;
  /// Over each group of statistics, and across the panels.
  std::optional<Phase> group, across;

private:
  void findPhases();
  SmallVector<Operand> getInputsOf(ArrayRef<Value> values) const;

  Block *body;
};

Values getScalars(ArrayRef<Operand> operands);

/// Gives `op` each list of schedules that it needs and lacks.
void chooseSchedules(
    kernel::FusionOp op,
    function_ref<SmallVector<kernel::Schedule>(const Fusion &)> choose);

/// Asks `findProblem` about each of the schedules of `op`, with the part of the
/// fusion that it is for, and reports the first problem.
LogicalResult checkSchedules(kernel::FusionOp op,
                             function_ref<std::optional<std::string>(
                                 const Fusion &, const kernel::Schedule &)>
                                 findProblem);

} // namespace mlir::norm::codegen

#endif // NORM_CODEGEN_EMIT_FUSION_H
