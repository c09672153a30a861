//===- Tiles.cpp - A fusion's body on one tile ----------------------------===//

#include "Codegen/Emit/Tiles.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/StructuredOpsUtils.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

static Value toTensor(KernelBuilder &b, Value vector) {
  auto type = cast<VectorType>(vector.getType());
  Value empty =
      tensor::EmptyOp::create(b, type.getShape(), type.getElementType());
  return vector::TransferWriteOp::create(
             b, vector, empty, Values(type.getRank(), Index(0).get(b)),
             SmallVector<bool>(type.getRank(), true))
      .getResult();
}

static Value toVector(KernelBuilder &b, Value tensor) {
  auto type = cast<RankedTensorType>(tensor.getType());
  return vector::TransferReadOp::create(
      b, VectorType::get(type.getShape(), type.getElementType()), tensor,
      Values(type.getRank(), Index(0).get(b)), /*padding=*/std::nullopt,
      SmallVector<bool>(type.getRank(), true));
}

//===----------------------------------------------------------------------===//
// Operands
//===----------------------------------------------------------------------===//

static Position getLane(const Fusion &fusion, const Position &position,
                        int64_t lane) {
  Lanes one{.valid = position.lanes.valid};
  if (position.lanes.count)
    one.valid = one.valid & (lane < *position.lanes.count);
  return position.advance(lane, one).getFirstLane(fusion);
}

Stride TileEmitter::getStride(const Operand &operand,
                              const Position &position) const {
  return codegen::getStride(operand, position.innerBegin, position.innerEnd);
}

Value TileEmitter::keep(Value vector, const Lanes &lanes, TypedAttr padding) {
  if (!splitsPairs)
    return keepLanes(b, vector, lanes, padding);
  Value all = buildMask(b, {lanes.width}), mask = keepLanes(b, all, lanes);
  if (mask == all)
    return vector;
  return arith::SelectOp::create(b, splitPairs(b, mask), vector,
                                 buildSplat(b, vector.getType(), padding));
}

Value TileEmitter::buildIndices(const Index &first, int64_t lanes,
                                int64_t step) {
  Value steps = arith::ConstantOp::create(
      b, DenseElementsAttr::get(VectorType::get(lanes, b.getI64Type()),
                                ArrayRef<int64_t>(llvm::map_to_vector(
                                    llvm::seq(lanes), [&](int64_t lane) {
                                      return lane * step;
                                    }))));
  Value start =
      b.createOrFold<arith::IndexCastOp>(b.getI64Type(), first.get(b));
  return b.createOrFold<arith::AddIOp>(broadcast(b, start, steps.getType()),
                                       steps);
}

/// Where `input` changes at most once within a vector, as a channel's scale
/// does along its images, the first and the last lane have all its values.
Value TileEmitter::loadEnds(const Operand &input, const Position &position) {
  int64_t width = position.lanes.width, end = position.innerEnd;
  while (!llvm::is_contained(input.axes, end - 1))
    --end;
  Index period = fusion.getVolume(end, position.innerEnd);
  if (width <= 2 || position.lanes.count || !(width <= period).is(true))
    return {};
  auto getEnd = [&](int64_t lane) {
    return broadcast(
        b, extract(b, load(input, getLane(fusion, position, lane)), 0),
        VectorType::get(width, input.scalar.getType()));
  };
  Value first = getEnd(0), last = getEnd(width - 1);
  Value isFirst = buildMask(b, {width, true, period - position.inner % period});
  return arith::SelectOp::create(b, isFirst, first, last);
}

Value TileEmitter::load(const Operand &input, const Position &position) {
  auto type = VectorType::get(position.lanes.width, input.scalar.getType());
  Stride stride = getStride(input, position);
  if (stride == Stride::Other) {
    if (Value two = loadEnds(input, position))
      return two;
    Values lanes;
    for (int64_t lane : llvm::seq(position.lanes.width))
      lanes.push_back(
          extract(b, load(input, getLane(fusion, position, lane)), 0));
    return vector::FromElementsOp::create(b, type, lanes);
  }
  Index offset = getOffset(fusion, input, position);
  if (input.isIndex)
    return buildIndices(offset, position.lanes.width, stride == Stride::Unit);
  if (stride == Stride::Unit)
    return codegen::load(b, input.buffer,
                         {offset, position.lanes,
                          (data == Data::Aligned && fusion.isData(input)) ||
                              aligned.contains(input.scalar)});
  Value one =
      codegen::load(b, input.buffer, {offset, {.valid = position.lanes.valid}});
  return broadcast(b, extract(b, one, 0), type);
}

void TileEmitter::store(const Operand &output, const Position &position,
                        Value vector) {
  Stride stride = getStride(output, position);
  if (stride == Stride::Other) {
    for (int64_t lane : llvm::seq(position.lanes.width))
      store(output, getLane(fusion, position, lane), extract(b, vector, lane));
    return;
  }
  Access access{getOffset(fusion, output, position), position.lanes};
  if (stride == Stride::Unit && fusion.isData(output)) {
    access.aligned = data != Data::Unaligned;
    access.streaming = data == Data::Streamed;
  }
  codegen::store(b, vector, output.buffer, access);
}

void TileEmitter::prefetch(const Operand &input, const Position &position) {
  constexpr uint32_t kSecondLevelCache = 2;
  if (fusion.isData(input) && getStride(input, position) == Stride::Unit)
    memref::PrefetchOp::create(
        b, input.buffer, getOffset(fusion, input, position).get(b),
        /*isWrite=*/false, kSecondLevelCache, /*isDataCache=*/true);
}

//===----------------------------------------------------------------------===//
// The body
//===----------------------------------------------------------------------===//

Value TileEmitter::loadRows(const Operand &input, ArrayRef<Position> rows) {
  return stackRows(b, llvm::map_to_vector(rows, [&](const Position &row) {
                     Value vector = load(input, row);
                     bool varies = getStride(input, row) != Stride::Zero;
                     return splitsPairs && varies ? splitPairs(b, vector)
                                                  : vector;
                   }));
}

/// Binds every leaf of the slice that computes `values`.
Slice TileEmitter::loadLeaves(ArrayRef<Value> values, ArrayRef<Position> rows,
                              Bindings &bindings) {
  Slice slice = fusion.getSlice(
      values, [&](Value value) { return bindings.contains(value); });
  for (Value leaf : slice.leaves)
    if (!bindings.contains(leaf))
      bindings[leaf] = loadRows(*fusion.findInput(leaf), rows);
  return slice;
}

Values TileEmitter::evaluate(ArrayRef<Value> values, ArrayRef<Position> rows,
                             Bindings &bindings) {
  Slice slice = loadLeaves(values, rows, bindings);
  auto widen = [&](Type type) -> Type {
    return VectorType::get(rows.front().lanes.width, type);
  };
  // A vector for each row. What is not computed here is bound, or is a scalar
  // from outside the body.
  DenseMap<Value, Values> vectors;
  auto get = [&](Value scalar) -> const Values & {
    Values &known = vectors[scalar];
    Value bound = bindings.lookup_or(scalar, scalar);
    auto type = dyn_cast<VectorType>(bound.getType());
    for (int64_t row : llvm::seq(std::ssize(known), std::ssize(rows)))
      known.push_back(type && type.getRank() == 2
                          ? extract(b, bound, row)
                          : broadcast(b, bound, widen(scalar.getType())));
    return known;
  };
  for (Operation *op : slice.ops) {
    if (op->hasTrait<OpTrait::ConstantLike>()) {
      Value constant = b.clone(*op)->getResult(0);
      vectors[op->getResult(0)].assign(
          rows.size(), broadcast(b, constant, widen(constant.getType())));
      continue;
    }
    for (size_t row : llvm::seq(rows.size())) {
      Values operands = llvm::map_to_vector(
          op->getOperands(), [&](Value operand) { return get(operand)[row]; });
      Operation *wide = clone(
          b, op, llvm::map_to_vector(op->getResultTypes(), widen), operands);
      for (OpResult result : wide->getResults())
        vectors[op->getResult(result.getResultNumber())].push_back(result);
    }
  }
  return llvm::map_to_vector(
      values, [&](Value value) { return stackRows(b, get(value)); });
}

//===----------------------------------------------------------------------===//
// Reducing
//===----------------------------------------------------------------------===//

/// One row of terms, as a partial result.
Partial TileEmitter::getRow(ReductionKind kind, ArrayRef<Value> matrices,
                            int64_t row, const Lanes &lanes) {
  Partial terms = Partial{kind, Values(matrices)}.map(
      [&](Value matrix) { return extract(b, matrix, row); });
  for (auto [term, padding] :
       llvm::zip(terms.values, getIdentity(terms.getReduction())))
    term = keep(term, lanes, padding);
  return terms;
}

/// Pairs cost a shuffle to join unless they are bf16, and only vectors that
/// overlap or are cut short need it.
bool TileEmitter::reordersStash(const Position &row) const {
  Index run = fusion.getVolume(row.innerBegin, row.innerEnd);
  return splitsPairs && (stash->place.scalar.getType().isBF16() ||
                         !equal(run % row.lanes.width, 0).is(true));
}

/// Also fills the stash, if this is the last phase.
Values TileEmitter::evaluateOperands(const Phase &phase,
                                     ArrayRef<Position> rows,
                                     Bindings &bindings) {
  if (!stash || &phase != &fusion.phases.back())
    return evaluate(phase.getOperands(), rows, bindings);
  const Operand &place = stash->place;
  Value matrix = evaluate(place.scalar, rows, bindings).front();
  bindings[place.scalar] = matrix;
  Values operands = evaluate(phase.getOperands(), rows, bindings);
  if (!stash->isOnStack) {
    store(place, rows, bindings);
    return operands;
  }
  for (auto [index, row] : llvm::enumerate(rows)) {
    Value vector = extract(b, matrix, static_cast<int64_t>(index));
    codegen::store(b, reordersStash(row) ? joinPairs(b, vector) : vector,
                   place.buffer, {stash->locate(row), row.lanes});
  }
  return operands;
}

Value TileEmitter::loadStash(ArrayRef<Position> rows) {
  if (!stash->isOnStack)
    return loadRows(stash->place, rows);
  return stackRows(b, llvm::map_to_vector(rows, [&](const Position &row) {
                     Value vector =
                         codegen::load(b, stash->place.buffer,
                                       {stash->locate(row), row.lanes});
                     return reordersStash(row) ? splitPairs(b, vector) : vector;
                   }));
}

Partial TileEmitter::reduce(const Phase &phase, ArrayRef<Position> rows,
                            Bindings &bindings, bool hasGaps) {
  Values matrices = evaluateOperands(phase, rows, bindings);
  ReductionKind kind = phase.reduction.kind;
  if (kind == ReductionKind::Sum)
    return sum(matrices, rows);
  if (kind != ReductionKind::Moments)
    return mergeAll(
        b, llvm::map_to_vector<4>(llvm::seq(std::ssize(rows)), [&](int64_t i) {
          return getRow(kind, matrices, i, rows[i].lanes);
        }));
  if (hasGaps && !phase.mask) {
    Value all = buildMask(b, {rows.front().lanes.width});
    return takeMaskedMoments(matrices[0],
                             stackRows(b, Values(rows.size(), all)), rows);
  }
  return phase.mask ? takeMaskedMoments(matrices[0], matrices[1], rows)
                    : takeMoments(matrices[0], rows);
}

Partial TileEmitter::sum(ArrayRef<Value> matrices, ArrayRef<Position> rows) {
  Partial sums{ReductionKind::Sum, {}};
  for (Value matrix : matrices) {
    Values terms;
    for (auto [index, row] : llvm::enumerate(rows))
      terms.push_back(
          keep(extract(b, matrix, static_cast<int64_t>(index)), row.lanes));
    sums.values.push_back(terms.size() == 1 ? terms.front()
                                            : toTensor(b, stackRows(b, terms)));
  }
  if (rows.size() == 1)
    return sums;
  sums.values =
      SumOp::create(b, sums.values, ArrayRef<int64_t>{0}).getResults();
  return sums.map([&](Value tensor) { return toVector(b, tensor); });
}

Partial TileEmitter::sumDeviations(const Phase &phase, ArrayRef<Position> rows,
                                   Value center, Bindings bindings) {
  Value matrix = evaluateOperands(phase, rows, bindings).front();
  return sumDeviations(
      llvm::map_to_vector(llvm::seq(std::ssize(rows)),
                          [&](int64_t row) { return extract(b, matrix, row); }),
      rows, center);
}

Partial TileEmitter::sumDeviations(ArrayRef<Value> values,
                                   ArrayRef<Position> rows, Value center) {
  Values deviations, squares;
  SmallVector<Position> whole(rows);
  for (auto [x, row] : llvm::zip_equal(values, whole)) {
    Value d =
        keep(arith::SubFOp::create(b, x, broadcast(b, center, x.getType())),
             row.lanes);
    deviations.push_back(d);
    squares.push_back(
        arith::MulFOp::create(b, d, d, arith::FastMathFlags::contract));
    row.lanes = {row.lanes.width};
  }
  return sum({stackRows(b, deviations), stackRows(b, squares)}, whole);
}

/// As `takeMoments`, but each lane has its own first value and its own count.
Partial TileEmitter::takeMaskedMoments(Value matrix, Value mask,
                                       ArrayRef<Position> rows) {
  Values values, masks;
  for (auto [index, row] : llvm::enumerate(rows)) {
    values.push_back(extract(b, matrix, static_cast<int64_t>(index)));
    masks.push_back(
        keep(extract(b, mask, static_cast<int64_t>(index)), row.lanes));
  }
  Type type = values.front().getType();
  Value zero = buildZero(b, type);
  Value one = arith::ConstantOp::create(b, b.getOneAttr(type));
  auto sumKept = [&](function_ref<Value(Value)> getTerm) {
    Value total = zero;
    for (auto [value, counts] : llvm::zip(values, masks))
      total = arith::AddFOp::create(
          b, total, arith::SelectOp::create(b, counts, getTerm(value), zero));
    return total;
  };

  Value first = zero;
  for (auto [value, counts] : llvm::reverse(llvm::zip_equal(values, masks)))
    first = arith::SelectOp::create(b, counts, value, first);
  for (Value &value : values)
    value = arith::SubFOp::create(b, value, first);
  Value count = sumKept([&](Value) { return one; });
  Value shift = arith::DivFOp::create(b, sumKept([](Value d) { return d; }),
                                      arith::MaxNumFOp::create(b, count, one));
  Value m2 = sumKept([&](Value d) -> Value {
    d = arith::SubFOp::create(b, d, shift);
    return arith::MulFOp::create(b, d, d);
  });
  return Partial::getMoments(count, arith::AddFOp::create(b, first, shift), m2);
}

Partial TileEmitter::takeMoments(Value matrix, ArrayRef<Position> rows) {
  Type type = getElementTypeOrSelf(matrix);
  auto constant = [&](double value) -> Value {
    return arith::ConstantOp::create(b, b.getFloatAttr(type, value));
  };
  if (rows.size() == 1) {
    // One value is its own mean, so here a mask can tell lanes apart. What is
    // not finite must spoil m2 too, as it does in a taller tile.
    const Lanes &lanes = rows.front().lanes;
    Value row = extract(b, matrix, 0), zero = buildZero(b, row.getType());
    Value mask = buildMask(b, lanes);
    Value mean = b.createOrFold<arith::SelectOp>(mask, row, zero);
    Value one = constant(1);
    Value count = lanes.count
                      ? b.createOrFold<arith::SelectOp>(
                            mask, broadcast(b, one, row.getType()), zero)
                      : b.createOrFold<arith::SelectOp>(lanes.valid.get(b), one,
                                                        constant(0));
    return Partial::getMoments(count, mean,
                               arith::SubFOp::create(b, mean, mean));
  }

  Value mask;
  if (!rows.back().lanes.valid.is(true))
    mask = toTensor(b, vector::FromElementsOp::create(
                           b, VectorType::get(std::ssize(rows), b.getI1Type()),
                           llvm::map_to_vector(rows, [&](const Position &row) {
                             return row.lanes.valid.get(b);
                           })));
  auto moments = MomentsOp::create(b, b.getLoc(), toTensor(b, matrix),
                                   ArrayRef<int64_t>{0}, mask);
  Value count = constant(static_cast<double>(rows.size()));
  if (mask) {
    Value wide = vector::ExtractOp::create(b, toVector(b, moments.getCount()));
    count = arith::SIToFPOp::create(
        b, type, arith::TruncIOp::create(b, b.getI32Type(), wide));
  }
  return Partial::getMoments(count, toVector(b, moments.getMean()),
                             toVector(b, moments.getM2()));
}

Partial TileEmitter::getGroupTerms(const Position &position,
                                   Bindings statistics) {
  return sum(evaluate(fusion.group->terms, position, statistics), position);
}

//===----------------------------------------------------------------------===//
// Applying
//===----------------------------------------------------------------------===//

void TileEmitter::store(ArrayRef<Operand> outputs, ArrayRef<Position> rows,
                        Bindings bindings) {
  Values matrices = evaluate(getScalars(outputs), rows, bindings);
  for (auto [output, matrix] : llvm::zip(outputs, matrices))
    for (auto [index, row] : llvm::enumerate(rows)) {
      Value vector = extract(b, matrix, static_cast<int64_t>(index));
      store(output, row, splitsPairs ? joinPairs(b, vector) : vector);
    }
}

void TileEmitter::accumulate(ArrayRef<Position> rows, Bindings &bindings,
                             Accumulator into) {
  Values matrices = evaluate(fusion.across->terms, rows, bindings);
  for (auto [index, row] : llvm::enumerate(rows)) {
    Partial terms = getRow(fusion.across->reduction.kind, matrices,
                           static_cast<int64_t>(index), row.lanes);
    if (splitsPairs)
      terms = terms.map([&](Value term) { return joinPairs(b, term); });
    into(terms, {getOffset(fusion, fusion.getReducedAxes(), row), row.lanes});
  }
}

void TileEmitter::apply(ArrayRef<Position> rows, Bindings bindings) {
  if (stash)
    bindings[stash->place.scalar] = loadStash(rows);
  if (accumulator)
    accumulate(rows, bindings, accumulator);
  store(fusion.dataOutputs, rows, bindings);
}

/// `count` rows of each matrix, from `first` on.
static Bindings takeRows(KernelBuilder &b, Bindings bindings,
                         ArrayRef<Value> values, int64_t first, int64_t count) {
  for (Value value : values) {
    Value &bound = bindings[value];
    if (auto type = dyn_cast<VectorType>(bound.getType());
        type && type.getRank() == 2)
      bound = stackRows(b, llvm::map_to_vector(llvm::seq(first, first + count),
                                               [&](int64_t i) {
                                                 return extract(b, bound, i);
                                               }));
  }
  return bindings;
}

void TileEmitter::forEachRow(
    ArrayRef<Value> values, ArrayRef<Position> rows, Bindings &bindings,
    int64_t ahead, function_ref<void(const Position &, Bindings &)> use) {
  auto isBound = [&](Value value) { return bindings.contains(value); };
  Values leaves(fusion.getSlice(values, isBound).leaves.getArrayRef());
  Values unbound = llvm::filter_to_vector(leaves, std::not_fn(isBound));
  SmallVector<Values> vectors(unbound.size());
  for (int64_t first = 0; first < std::ssize(rows); first += ahead) {
    ArrayRef<Position> some = rows.drop_front(first).take_front(ahead);
    Bindings loaded =
        takeRows(b, bindings, llvm::filter_to_vector(leaves, isBound), first,
                 std::ssize(some));
    loadLeaves(values, some, loaded);
    for (int64_t row : llvm::seq(std::ssize(some))) {
      Bindings own = takeRows(b, loaded, leaves, row, 1);
      for (auto [leaf, each] : llvm::zip(unbound, vectors))
        each.push_back(extract(b, own[leaf], 0));
      use(some[row], own);
    }
  }
  for (auto [leaf, each] : llvm::zip(unbound, vectors))
    bindings[leaf] = stackRows(b, each);
}

Bindings TileEmitter::bind(ArrayRef<Value> values, const Position &position,
                           Bindings bindings) {
  Bindings bound;
  for (auto [value, matrix] :
       llvm::zip(values, evaluate(values, position, bindings)))
    bound[value] = extract(b, matrix, 0);
  return bound;
}

void TileEmitter::storeSideOutputs(const Index &worker, const Index &workers) {
  SmallVector<Operand> left = fusion.sideOutputs;
  while (!left.empty()) {
    SmallVector<int64_t> axes = left.front().axes;
    auto hasAxes = [&](const Operand &output) { return output.axes == axes; };
    buildFor(b, worker, product(fusion.getSizes(axes)), workers,
             [&](Index element) {
               store(llvm::filter_to_vector(left, hasAxes),
                     getPoint(fusion, axes, element), Bindings());
             });
    llvm::erase_if(left, hasAxes);
  }
}

} // namespace mlir::norm::codegen
