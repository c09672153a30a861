//===- Tiling.cpp - A fusion's space as panels of rows --------------------===//

#include "Codegen/Emit/Tiling.h"

#include "llvm/Support/FormatVariadic.h"

namespace mlir::norm::codegen {

//===----------------------------------------------------------------------===//
// Position
//===----------------------------------------------------------------------===//

void Position::assign(const Fusion &fusion, ArrayRef<int64_t> axes,
                      const Index &linear) {
  for (auto [axis, coordinate] :
       llvm::zip(axes, delinearize(linear, fusion.getSizes(axes))))
    coordinates[axis] = coordinate;
}

Position Position::advance(const Index &offset, const Lanes &newLanes) const {
  return {coordinates, innerBegin, innerEnd, inner + offset, newLanes};
}

Position Position::getFirstLane(const Fusion &fusion) const {
  Position point{coordinates};
  point.assign(fusion, llvm::to_vector(llvm::seq(innerBegin, innerEnd)), inner);
  point.lanes.valid = lanes.valid;
  return point;
}

Position getPoint(const Fusion &fusion, ArrayRef<int64_t> axes,
                  const Index &linear) {
  Position point{SmallVector<Index>(fusion.getRank(), 0)};
  point.assign(fusion, axes, linear);
  return point;
}

Stride getStride(const Operand &operand, int64_t innerBegin, int64_t innerEnd) {
  auto inner = llvm::seq(innerBegin, innerEnd);
  if (llvm::none_of(operand.axes, [&](int64_t axis) {
        return llvm::is_contained(inner, axis);
      }))
    return Stride::Zero;
  if (operand.isVectorizable() &&
      (!operand.strides || operand.strides->contiguous >= inner.size()) &&
      llvm::equal(ArrayRef(operand.axes).take_back(inner.size()), inner))
    return Stride::Unit;
  return Stride::Other;
}

static Index getInner(ArrayRef<int64_t> axes, const Position &position) {
  bool hasInner = position.innerBegin < position.innerEnd &&
                  llvm::is_contained(axes, position.innerBegin);
  return hasInner ? position.inner : 0;
}

Index getOffset(const Fusion &fusion, ArrayRef<int64_t> axes,
                const Position &position) {
  // As a sum of products, from which LLVM can take what a loop does not change.
  Index offset = 0, stride = 1;
  for (auto [place, axis] : llvm::enumerate(llvm::reverse(axes))) {
    if (place > 0)
      stride = stride * fusion.sizes[axes[axes.size() - place]];
    offset = offset + position.coordinates[axis] * stride;
  }
  return offset + getInner(axes, position);
}

Index getOffset(const Fusion &fusion, const Operand &operand,
                const Position &position) {
  if (!operand.strides)
    return getOffset(fusion, operand.axes, position);
  Index offset = operand.strides->offset;
  for (auto [axis, step] : llvm::zip(operand.axes, operand.strides->steps))
    offset = offset + position.coordinates[axis] * step;
  return offset + getInner(operand.axes, position);
}

//===----------------------------------------------------------------------===//
// Tiling
//===----------------------------------------------------------------------===//

static int64_t getFewestInnerAxes(const Fusion &fusion, int64_t vector) {
  int64_t rank = fusion.getRank(), begin = rank;
  while (begin > fusion.getKeptEnd()) {
    std::optional<int64_t> size = fusion.getVolume(--begin, rank).getConstant();
    if (!size || *size % vector == 0)
      break;
  }
  return begin;
}

bool canReduceAcross(const Fusion &fusion) {
  return fusion.across && fusion.reduces() && !fusion.dataOutputs.empty() &&
         fusion.reduced.any() && !fusion.hasRuns();
}

std::optional<std::string> Tiling::check(const Fusion &fusion,
                                         const kernel::Schedule &schedule) {
  if ((schedule.kind == kernel::ScheduleKind::Stream) == fusion.reduces())
    return "stream is the kind for fusions without a reduction, and only those";
  using enum kernel::ScheduleKind;
  if (schedule.tasks > 1 &&
      !llvm::is_contained({Cluster, Team, Split, Stream}, schedule.kind))
    return "only cluster, team, split and stream can cut a panel into tasks";
  if (schedule.acrossTasks && !fusion.across)
    return "across_tasks is for a fusion that reduces over its kept axes, and "
           "such schedules come first";
  if (schedule.acrossTasks &&
      (!canReduceAcross(fusion) || schedule.layout != kernel::Layout::Rows ||
       !llvm::is_contained({Subgroup, Registers, Shared, Cache},
                           schedule.kind)))
    return "across_tasks needs data outputs, and contiguous panels in the rows "
           "layout that one worker holds";
  if (schedule.layout == kernel::Layout::Rows)
    return std::nullopt;

  if (schedule.maxSpan && fusion.getKeptEnd() > 0)
    return std::nullopt;
  int64_t span = fusion.getSpan();
  if (span == 0)
    return "the columns layout needs an axis that is not reduced, with static "
           "sizes after it, or on a CPU max_span";
  int64_t columns = schedule.strip * schedule.vector;
  if (columns % span != 0 &&
      !(fusion.getVolume(fusion.getColumnAxis(), fusion.getRank()) <= columns)
           .is(true))
    return llvm::formatv("a strip of {0} columns cuts through a statistic of "
                         "{1}; use a multiple",
                         columns, span);
  return std::nullopt;
}

/// About `columns`, in whole statistics and whole vectors.
static Index fitStrip(int64_t columns, const Index &span, int64_t vector) {
  Index unit = span * vector;
  for (int64_t factor = 2; factor <= vector; factor *= 2)
    unit = select(equal(span % factor, 0), span * (vector / factor), unit);
  return max(columns / unit, 1) * unit;
}

Tiling::Tiling(const Fusion &fusion, const kernel::Schedule &schedule,
               std::optional<int64_t> firstInner)
    : fusion(fusion), schedule(schedule),
      innerBegin(isColumns() ? fusion.getColumnAxis()
                             : firstInner.value_or(getFewestInnerAxes(
                                   fusion, schedule.vector))),
      innerSize(fusion.getVolume(innerBegin, fusion.getRank())),
      columns(schedule.strip * schedule.vector), span(columns), pitch(columns) {
  for (int64_t axis : llvm::seq(innerBegin))
    (fusion.reduced.test(axis) ? runAxes : panelAxes).push_back(axis);
  if (isColumns()) {
    span = fusion.getSpan();
    if (schedule.maxSpan)
      pitch = fitStrip(columns, fusion.getSpanSize(), schedule.vector);
    strips = ceilDiv(innerSize, pitch);
  } else {
    runRows = ceilDiv(innerSize, schedule.vector);
  }
  panels = product(fusion.getSizes(panelAxes)) * strips;
  runs = product(fusion.getSizes(runAxes));
  rows = chunkRows = runs * runRows;
  if (schedule.acrossTasks) {
    // A worker adds its panels' terms plainly, so the error grows with them.
    constexpr int64_t kMaxTurns = 32;
    Index turns = max(ceilDiv(panels, schedule.blockPanels), 1);
    acrossTurns = min(ceilDiv(turns, schedule.acrossTasks), kMaxTurns);
    acrossWorkers = ceilDiv(turns, acrossTurns);
  }
  Index wanted = countChunksFor(panels);
  if (wanted.is(1))
    return;
  chunkRows = roundUp(max(ceilDiv(rows, wanted), 1), schedule.taskRows);
  chunks = max(ceilDiv(rows, chunkRows), 1);
}

Index Tiling::countChunksFor(const Index &count) const {
  if (schedule.tasks == 1 || fusion.isBatchInvariant)
    return schedule.tasks;
  return ceilDiv(schedule.tasks, count);
}

Predicate Tiling::isWithinLimits() const {
  Predicate within = true;
  // A team reads again what it cannot hold.
  if (schedule.maxRows && schedule.kind != kernel::ScheduleKind::Team)
    within = rows * ceilDiv(pitch, columns) <= schedule.maxRows;
  if (schedule.minRows)
    within = within & (schedule.minRows <= rows);
  if (Index size = fusion.getSpanSize(); schedule.maxSpan)
    within = within & (0 < size) & (size <= schedule.maxSpan);
  if (schedule.minPanels)
    within = within & (schedule.minPanels <= panels);
  if (schedule.minElements)
    within = within & (schedule.minElements <= product(fusion.sizes));
  if (schedule.indexBits == 32) {
    // Leaves room for the threads and tiles that overshoot.
    constexpr int64_t kLimit = int64_t{1} << 30;
    for (const Index &extent :
         {rows, innerSize, product(fusion.getSizes(fusion.getKeptAxes()))})
      within = within & (extent < kLimit);
  }
  return within;
}

Predicate Tiling::hasWholeVectors() const {
  return equal(innerSize % schedule.vector, 0);
}

Position Tiling::getPanelStart(const Index &panel) const {
  Position start = getPoint(fusion, panelAxes, panel / strips);
  start.innerBegin = innerBegin;
  start.innerEnd = fusion.getRank();
  start.inner = panel % strips * pitch;
  start.lanes.width = schedule.vector;
  return start;
}

Position Tiling::getRun(Position position, const Index &run) const {
  position.assign(fusion, runAxes, run);
  return position;
}

Position Tiling::getRow(const Position &position, const Index &row) const {
  if (runAxes.empty() && !isColumns())
    return position.advance(row * schedule.vector, position.lanes);
  // Unlike a remainder, these products join those of an offset.
  Index run = row / runRows;
  return getRun(position, run)
      .advance(row * schedule.vector - run * (runRows * schedule.vector),
               position.lanes);
}

std::pair<Index, Index> Tiling::getChunkRows(const Index &chunk) const {
  if (chunks.is(1))
    return {0, rows};
  Index begin = chunk * chunkRows;
  return {begin, min(begin + chunkRows, rows)};
}

bool Tiling::variesByRow(const Operand &input) const {
  return fusion.isData(input) || llvm::any_of(input.axes, [&](int64_t axis) {
           return fusion.reduced.test(axis) &&
                  (axis < innerBegin || !isColumns());
         });
}

Values Tiling::getInvariants(ArrayRef<Value> roots, int64_t axis) const {
  auto varies = [&](Value leaf) {
    const Operand *input = fusion.findInput(leaf);
    return input &&
           (variesByRow(*input) || llvm::is_contained(input->axes, axis));
  };
  auto isInvariant = [&](Value value) {
    SetVector<Value> leaves = fusion.getSlice(value).leaves;
    return packsLikeArray(value.getType()) && !leaves.empty() &&
           llvm::none_of(leaves, varies);
  };
  return llvm::filter_to_vector(fusion.getSlice(roots, isInvariant).leaves,
                                isInvariant);
}

} // namespace mlir::norm::codegen
