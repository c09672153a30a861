//===- RunningMoments.cpp - A thread's moments, from one pass -------------===//

#include "Codegen/GPU/RunningMoments.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Math/IR/Math.h"

namespace mlir::norm::codegen {

/// The rows from one move of the center to the next.
static constexpr size_t kRowsPerCenter = 8;

namespace {
/// The values of the state. Only a long chain has the errors.
enum Field : uint8_t {
  kCount,
  kCenter,
  kDeviations,
  kSquares,
  kCountError,
  kSquaresError
};
} // namespace

RunningMoments::RunningMoments(KernelBuilder &b, TileEmitter &emitter,
                               Type element, int64_t lanes,
                               const Index &longest)
    : b(b), emitter(emitter), type(VectorType::get(lanes, element)),
      isCompensated(Chain::isLong(longest)) {}

Value RunningMoments::getConstant(double value) const {
  return arith::ConstantOp::create(
      b, b.getFloatAttr(type.getElementType(), value));
}

Values RunningMoments::getEmpty() const {
  // An addition to -0 folds away, and one to +0 does not.
  Value nothing = broadcast(b, getConstant(-0.0), type);
  Values state = {getConstant(0), buildZero(b, type), nothing, nothing};
  if (isCompensated)
    state.append({state[kCount], nothing});
  return state;
}

/// Taken about the first lane, so that equal values give exactly their value.
Value RunningMoments::getFirstCenter(Value row, const Lanes &lanes) const {
  if (lanes.width > type.getNumElements()) {
    Value first = slice(b, row, 0, 1);
    Value deviations =
        arith::SubFOp::create(b, row, broadcast(b, first, row.getType()));
    Value sum = mergeLanes(b, {ReductionKind::Sum, {deviations}}).values[0];
    Value weight = getConstant(1 / static_cast<double>(lanes.width));
    row = math::FmaOp::create(b, sum, broadcast(b, weight, type), first);
  }
  return keepLanes(b, row, {type.getNumElements(), lanes.valid});
}

void RunningMoments::addRows(Values &state, ArrayRef<Value> values,
                             ArrayRef<Position> rows) const {
  auto add = [&](Field sum, Field error, Value increment) {
    if (isCompensated)
      accumulate(b, state[sum], state[error], increment);
    else
      state[sum] = b.createOrFold<arith::AddFOp>(state[sum], increment);
  };
  Partial sums = emitter.sumDeviations(values, rows, state[kCenter]);
  int64_t perRow = rows.front().lanes.width / type.getNumElements();
  if (perRow > 1)
    sums = mergeLanes(b, sums);
  Value count;
  for (auto [index, row] : llvm::enumerate(rows))
    count = b.createOrFold<arith::SelectOp>(
        row.lanes.valid.get(b),
        getConstant(static_cast<double>((index + 1) * perRow)),
        count ? count : getConstant(0));
  add(kCount, kCountError, count);

  // What rounding keeps the center from moving stays in the deviations.
  Value before = arith::AddFOp::create(b, state[kDeviations], sums.values[0]);
  Value center = math::FmaOp::create(
      b, before, broadcast(b, invertCount(b, state[kCount]), type),
      state[kCenter]);
  Value back = arith::SubFOp::create(b, state[kCenter], center);
  Value after =
      math::FmaOp::create(b, back, broadcast(b, state[kCount], type), before);
  add(kSquares, kSquaresError,
      math::FmaOp::create(b, back, arith::AddFOp::create(b, before, after),
                          sums.values[1]));
  state[kCenter] = center;
  state[kDeviations] = after;
}

Values RunningMoments::add(ValueRange state, const Predicate &isFirst,
                           Value matrix, ArrayRef<Position> rows) const {
  Values next = state;
  Values values =
      llvm::map_to_vector(llvm::seq(std::ssize(rows)),
                          [&](int64_t row) { return extract(b, matrix, row); });
  next[kCenter] = buildIf(b, isFirst, next[kCenter], [&] {
                    return Values{getFirstCenter(values[0], rows[0].lanes)};
                  }).front();
  for (size_t first = 0; first < rows.size(); first += kRowsPerCenter)
    addRows(next, ArrayRef(values).drop_front(first).take_front(kRowsPerCenter),
            rows.drop_front(first).take_front(kRowsPerCenter));
  return next;
}

/// Squares that underflow can leave m2 just below zero.
Partial RunningMoments::finish(ValueRange state) const {
  return Partial::getMoments(
      state[kCount], state[kCenter],
      arith::MaximumFOp::create(b, state[kSquares], buildZero(b, type)));
}

} // namespace mlir::norm::codegen
