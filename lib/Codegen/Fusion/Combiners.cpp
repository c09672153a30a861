//===- Combiners.cpp - What a linalg reduction computes -------------------===//
//
// A body that only compares and selects has many spellings. But it depends on
// nothing except the order of its operands, so a few trials show what it does.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Fusion/Combiners.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"
#include "llvm/ADT/SmallBitVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <array>

namespace mlir::norm::codegen {

using Kind = ReductionKind;

static Value getOld(linalg::GenericOp op, unsigned output) {
  return op.getRegionOutputArgs()[output];
}

static Value getNew(linalg::GenericOp op, unsigned output) {
  Value yielded = op.getBody()->getTerminator()->getOperand(output);
  auto overwrite = yielded.getDefiningOp<kernel::OverwriteOp>();
  return overwrite ? overwrite.getValue() : yielded;
}

static std::optional<Kind> getKind(Operation *op) {
  auto give = [](Kind kind) { return [kind](auto) { return kind; }; };
  return TypeSwitch<Operation *, std::optional<Kind>>(op)
      .Case<arith::AddFOp, arith::SubFOp>(give(Kind::Sum))
      .Case<arith::AddIOp, arith::SubIOp>(give(Kind::AddI))
      .Case<arith::MulIOp>(give(Kind::MulI))
      .Case<arith::AndIOp>(give(Kind::AndI))
      .Case<arith::OrIOp>(give(Kind::OrI))
      .Case<arith::XOrIOp>(give(Kind::XOrI))
      .Case<arith::MaxSIOp>(give(Kind::MaxS))
      .Case<arith::MinSIOp>(give(Kind::MinS))
      .Case<arith::MaxUIOp>(give(Kind::MaxU))
      .Case<arith::MinUIOp>(give(Kind::MinU))
      .Case<arith::MulFOp>(give(Kind::MulF))
      .Case<arith::MaximumFOp>(give(Kind::MaximumF))
      .Case<arith::MinimumFOp>(give(Kind::MinimumF))
      .Case<arith::MaxNumFOp>(give(Kind::MaxNumF))
      .Case<arith::MinNumFOp>(give(Kind::MinNumF))
      .Default([](Operation *) { return std::nullopt; });
}

//===----------------------------------------------------------------------===//
// Selections
//===----------------------------------------------------------------------===//

static bool isCondition(Operation *op) {
  return isa<arith::AndIOp, arith::CmpFOp, arith::CmpIOp, arith::OrIOp,
             arith::SelectOp, arith::XOrIOp, math::IsNaNOp>(op) &&
         op->getResult(0).getType().isInteger(1);
}

static bool isChoice(Operation *op) {
  return isa<arith::MaximumFOp, arith::MaxNumFOp, arith::MaxSIOp,
             arith::MaxUIOp, arith::MinimumFOp, arith::MinNumFOp,
             arith::MinSIOp, arith::MinUIOp, arith::SelectOp>(op);
}

namespace {
/// Runs a selection on constants.
class Trials {
public:
  Trials(linalg::GenericOp op, Combiner &combiner)
      : op(op), combiner(combiner) {}

  /// Fills in the combiner if it keeps the largest or the least of its terms.
  bool run();

private:
  enum class Outcome : uint8_t { Keeps, Takes, Other };
  using Pair = std::array<double, 2>;

  bool keepsKeysApart() const;
  /// What becomes of the old value and its index, where the new ones meet them.
  std::array<Outcome, 2> meet(Pair values, Pair indices = {3, 5}) const;
  bool prefers(double better, double worse) const;

  mutable linalg::GenericOp op;
  Combiner &combiner;
};
} // namespace

/// Whether no op compares a value with an index, or chooses between them.
bool Trials::keepsKeysApart() const {
  DenseMap<Value, size_t> roles;
  for (auto [role, term] : llvm::enumerate(combiner.terms)) {
    Value old = getOld(op, combiner.outputs[role]);
    if (term.getType() != old.getType() || term.getType().isInteger(1) ||
        (role == 1 && !term.getType().isInteger()))
      return false;
    roles[term] = roles[old] = role;
  }
  return llvm::all_of(combiner.ops, [&](Operation *each) {
    SmallVector<size_t> seen;
    for (Value operand : each->getOperands())
      if (roles.contains(operand))
        seen.push_back(roles.at(operand));
    if (isCondition(each))
      return llvm::all_equal(seen);
    if (!isChoice(each) || seen.size() != 2)
      return false;
    roles[each->getResult(0)] = seen[0];
    return seen[0] == seen[1];
  });
}

std::array<Trials::Outcome, 2> Trials::meet(Pair values, Pair indices) const {
  DenseMap<Value, Attribute> known;
  for (auto [output, term, pair] : llvm::zip(combiner.outputs, combiner.terms,
                                             std::array{values, indices})) {
    Type type = term.getType();
    for (auto [value, number] :
         llvm::zip(std::array{getOld(op, output), term}, pair))
      known[value] =
          type.isInteger()
              ? Attribute(IntegerAttr::get(type, static_cast<int64_t>(number)))
              : FloatAttr::get(type, number);
  }
  auto get = [&](Value value) {
    Attribute constant = known.lookup(value);
    if (!constant)
      matchPattern(value, m_Constant(&constant));
    return constant;
  };
  for (Operation *each : combiner.ops) {
    SmallVector<Attribute> operands =
        llvm::map_to_vector(each->getOperands(), get);
    SmallVector<OpFoldResult, 1> folded;
    if (llvm::is_contained(operands, nullptr) ||
        failed(each->fold(operands, folded)) || folded.empty())
      return {Outcome::Other, Outcome::Other};
    auto value = dyn_cast<Value>(folded.front());
    known[each->getResult(0)] =
        value ? get(value) : cast<Attribute>(folded.front());
  }

  std::array<Outcome, 2> outcomes = {};
  for (auto [outcome, output, term] :
       llvm::zip(outcomes, combiner.outputs, combiner.terms)) {
    Attribute result = get(getNew(op, output));
    outcome = result == get(getOld(op, output)) ? Outcome::Keeps
              : result == get(term)             ? Outcome::Takes
                                                : Outcome::Other;
  }
  if (combiner.outputs.size() == 1)
    outcomes[1] = outcomes[0];
  return outcomes;
}

bool Trials::prefers(double better, double worse) const {
  return llvm::all_of(std::array{3.0, 7.0, -1.0}, [&](double index) {
    return meet({worse, better}, {index, 5}) ==
               std::array{Outcome::Takes, Outcome::Takes} &&
           meet({better, worse}, {index, 5}) ==
               std::array{Outcome::Keeps, Outcome::Keeps};
  });
}

bool Trials::run() {
  if (!keepsKeysApart() || (!prefers(2, 1) && !prefers(1, 2)))
    return false;
  bool least = combiner.seeksLeast = prefers(1, 2);
  if (combiner.terms.front().getType().isInteger()) {
    if (!prefers(1, -1) && !prefers(-1, 1))
      return false;
    combiner.isUnsigned = prefers(-1, 1) != least;
    combiner.kind = combiner.isUnsigned ? (least ? Kind::MinU : Kind::MaxU)
                                        : (least ? Kind::MinS : Kind::MaxS);
  } else {
    auto [value, index] = meet({1, NAN});
    combiner.skipsNaN = value == Outcome::Keeps;
    if (value == Outcome::Other || (combiner.skipsNaN && index != value))
      return false;
    combiner.kind = combiner.skipsNaN
                        ? (least ? Kind::MinNumF : Kind::MaxNumF)
                        : (least ? Kind::MinimumF : Kind::MaximumF);
  }
  if (combiner.outputs.size() == 1)
    return true;
  combiner.kind = Kind::ArgMax;
  Outcome tie = meet({1, 1})[1];
  combiner.lastTieWins = tie == Outcome::Takes;
  Outcome reversed = meet({1, 1}, {7, 5})[1];
  combiner.comparesIndices = reversed != tie;
  return tie != Outcome::Other && reversed != Outcome::Other &&
         meet({1, 1}, {-1, 5})[1] == tie;
}

//===----------------------------------------------------------------------===//
// Finding
//===----------------------------------------------------------------------===//

/// Gathers the ops between the old values of `outputs` and the new ones, with
/// the conditions that they use, and what else they take.
static Combiner slice(linalg::GenericOp op, ArrayRef<unsigned> outputs,
                      const DenseSet<Value> &carried) {
  Combiner combiner{Kind::Sum, {}, llvm::to_vector<2>(outputs), {}};
  SetVector<Value> reached;
  for (unsigned output : outputs)
    reached.insert(getNew(op, output));
  DenseSet<Operation *> ops;
  for (size_t i = 0; i < reached.size(); ++i) {
    Value value = reached[i];
    Operation *source = value.getDefiningOp();
    bool isInside = source && value.getParentBlock() == op.getBody();
    if (isInside && (carried.contains(value) || isCondition(source))) {
      ops.insert(source);
      reached.insert_range(source->getOperands());
    } else if (carried.contains(value)) {
      unsigned output =
          cast<BlockArgument>(value).getArgNumber() - op.getNumDpsInputs();
      if (!llvm::is_contained(combiner.outputs, output))
        combiner.outputs.push_back(output);
    } else if (!value.getType().isInteger(1) ||
               !matchPattern(value, m_Constant())) {
      combiner.terms.push_back(value);
    }
  }
  for (Operation &each : *op.getBody())
    if (ops.contains(&each))
      combiner.ops.push_back(&each);
  return combiner;
}

static std::optional<Combiner> findBinary(linalg::GenericOp op, unsigned output,
                                          const DenseSet<Value> &carried) {
  Operation *update = getNew(op, output).getDefiningOp();
  std::optional<Kind> kind = update ? getKind(update) : std::nullopt;
  if (!kind)
    return std::nullopt;
  Value old = update->getOperand(0), term = update->getOperand(1);
  if (term == getOld(op, output) && update->hasTrait<OpTrait::IsCommutative>())
    std::swap(old, term);
  if (old != getOld(op, output) || carried.contains(term))
    return std::nullopt;
  Combiner combiner{*kind, {term}, {output}, {update}};
  combiner.isUnsigned = kind == Kind::MaxU || kind == Kind::MinU;
  return combiner;
}

/// Tries each way of pairing the outputs with the terms.
static std::optional<Combiner> findSelection(linalg::GenericOp op,
                                             Combiner combiner) {
  size_t size = combiner.outputs.size();
  if (size > 2 || combiner.terms.size() != size)
    return std::nullopt;
  for (size_t trial : llvm::seq(size * size)) {
    if (Combiner found = combiner; Trials(op, found).run())
      return found;
    std::ranges::reverse(combiner.terms);
    if (trial % 2)
      std::ranges::reverse(combiner.outputs);
  }
  return std::nullopt;
}

SmallVector<Combiner, 1> findCombiners(linalg::GenericOp op) {
  // Nothing computes in so few bits. Such a body is kept, to be refused.
  if (llvm::any_of(op.getRegionOutputArgs(), [](Value old) {
        auto type = dyn_cast<FloatType>(old.getType());
        return type && type.getWidth() < 16;
      }))
    return {};

  DenseSet<Value> carried(llvm::from_range, op.getRegionOutputArgs());
  for (Operation &each : *op.getBody())
    if (llvm::any_of(each.getOperands(),
                     [&](Value value) { return carried.contains(value); }))
      carried.insert_range(each.getResults());

  // The outputs that use another's old value come first, and take it along.
  auto count = static_cast<unsigned>(op.getNumDpsInits());
  SmallVector<Combiner, 1> found;
  llvm::SmallBitVector covered(count);
  for (bool linked : {true, false}) {
    for (unsigned output : llvm::seq(count)) {
      SmallVector<unsigned, 2> outputs = slice(op, output, carried).outputs;
      if (covered.test(output) || (outputs.size() > 1) != linked)
        continue;
      std::optional<Combiner> combiner = findBinary(op, output, carried);
      if (!combiner)
        combiner = findSelection(op, slice(op, outputs, carried));
      if (!combiner || llvm::any_of(combiner->outputs, [&](unsigned each) {
            return covered.test(each);
          }))
        return {};
      for (unsigned each : combiner->outputs)
        covered.set(each);
      found.push_back(*combiner);
    }
  }
  return found;
}

//===----------------------------------------------------------------------===//
// Emitting
//===----------------------------------------------------------------------===//

static Type widen(Type type) {
  if (type.getIntOrFloatBitWidth() >= 32)
    return type;
  Builder b(type.getContext());
  return type.isInteger() ? Type(b.getI32Type()) : b.getF32Type();
}

Type Combiner::getWideType() const { return widen(terms.front().getType()); }

/// With no terms, a signed extreme is one that a narrower type does not have.
static Value narrow(ImplicitLocOpBuilder &b, Kind kind, Value x, Type type) {
  if (x.getType() != type && (kind == Kind::MaxS || kind == Kind::MinS)) {
    auto op = kind == Kind::MaxS ? arith::AtomicRMWKind::maxs
                                 : arith::AtomicRMWKind::mins;
    Value limit = arith::ExtSIOp::create(
        b, x.getType(), arith::getIdentityValue(op, type, b, b.getLoc()));
    x = arith::getReductionOp(op, b, b.getLoc(), x, limit);
  }
  return convertScalarToDtype(b, b.getLoc(), x, type, /*isUnsignedCast=*/false);
}

/// Reverses the order of numbers, or only that of the negative and the other
/// integers. Doing so twice changes nothing.
static Value flip(ImplicitLocOpBuilder &b, Value x, bool order, bool sign) {
  if (!x.getType().isInteger())
    return order ? arith::NegFOp::create(b, x) : x;
  APInt mask = APInt::getZero(x.getType().getIntOrFloatBitWidth());
  if (sign)
    mask.setSignBit();
  return b.createOrFold<arith::XOrIOp>(
      x, arith::ConstantIntOp::create(b, x.getType(), order ? ~mask : mask));
}

/// Whether `index` is `rank`, in a type that no realistic size overflows.
static bool isRank(Value index, Value rank) {
  while (isa_and_present<arith::IndexCastOp, arith::IndexCastUIOp>(
             index.getDefiningOp()) &&
         (index.getType().isIndex() ||
          index.getType().getIntOrFloatBitWidth() >= 32))
    index = index.getDefiningOp()->getOperand(0);
  auto own = index.getDefiningOp<kernel::IndexOp>();
  auto other = rank.getDefiningOp<kernel::IndexOp>();
  return own && other && own.getAxes() == other.getAxes();
}

static Value isNaN(ImplicitLocOpBuilder &b, Value x) {
  return arith::CmpFOp::create(b, arith::CmpFPredicate::UNO, x, x);
}

/// Replaces a key, a rank and perhaps a third value by those that win, and
/// gives whether there are none.
static Value emitArgMax(ImplicitLocOpBuilder &b, const Combiner &combiner,
                        MutableArrayRef<Value> values) {
  auto flipBoth = [&] {
    values[0] = flip(b, values[0], combiner.seeksLeast, combiner.isUnsigned);
    values[1] = flip(b, values[1], combiner.lastTieWins, /*sign=*/false);
  };
  flipBoth();
  bool isInteger = values[0].getType().isInteger();
  std::array<Value, 2> none = {
      arith::getIdentityValue(isInteger ? arith::AtomicRMWKind::maxs
                                        : arith::AtomicRMWKind::maximumf,
                              values[0].getType(), b, b.getLoc()),
      arith::getIdentityValue(arith::AtomicRMWKind::mins, values[1].getType(),
                              b, b.getLoc())};
  if (combiner.skipsNaN) {
    Value skips = isNaN(b, values[0]);
    for (auto [value, instead] : llvm::zip(values, none))
      value = arith::SelectOp::create(b, skips, instead, value);
  }
  ValueRange terms(values);
  llvm::copy(kernel::ReduceOp::create(b, terms.getTypes(), Kind::ArgMax, terms,
                                      /*mask=*/Value())
                 .getResults(),
             values.begin());
  auto isNone = [&](size_t i) -> Value {
    if (values[i].getType().isInteger())
      return arith::CmpIOp::create(b, arith::CmpIPredicate::eq, values[i],
                                   none[i]);
    return arith::CmpFOp::create(b, arith::CmpFPredicate::OEQ, values[i],
                                 none[i]);
  };
  Value isLeast = isNone(0);
  Value isEmpty = arith::AndIOp::create(b, isLeast, isNone(1));
  flipBoth();
  return isEmpty;
}

SmallVector<Value, 2> Combiner::emit(ImplicitLocOpBuilder &b,
                                     linalg::GenericOp op, IRMapping mapping,
                                     Value rank, kernel::Extent extent) const {
  auto getWide = [&](Value value, bool asUnsigned = false) {
    return convertScalarToDtype(b, b.getLoc(), mapping.lookupOrDefault(value),
                                widen(value.getType()), asUnsigned);
  };
  auto update = [&](ArrayRef<Value> reduced) {
    for (auto [term, value] : llvm::zip(terms, reduced))
      mapping.map(term, narrow(b, kind, value, term.getType()));
    for (Operation *each : ops)
      b.clone(*each, mapping);
    return llvm::map_to_vector<2>(outputs, [&](unsigned output) {
      return mapping.lookup(getNew(op, output));
    });
  };
  Value first = getWide(terms[0], isUnsigned), old = getOld(op, outputs[0]);
  if (kind != Kind::ArgMax) {
    Value reduced = kernel::ReduceOp::create(b, first.getType(), kind, first,
                                             /*mask=*/Value(), extent)
                        .getResult(0);
    if (kind != Kind::Sum && kind != Kind::MulF)
      return update(reduced);
    // Without the init, the result might not fit a narrow type.
    Operation *whole =
        clone(b, ops.front(), reduced.getType(), {getWide(old), reduced});
    return {narrow(b, kind, whole->getResult(0), old.getType())};
  }

  SmallVector<Value, 3> values = {first, getWide(terms[1])};
  if (!comparesIndices && !isRank(values[1], rank))
    values.insert(values.begin() + 1, rank);
  Value isEmpty = emitArgMax(b, *this, values);
  SmallVector<Value, 2> results = update({values.front(), values.back()});
  // A body that lets a NaN take over the value may leave the index as it was.
  if (!skipsNaN && !first.getType().isInteger()) {
    Value wasNumber = arith::CmpFOp::create(
        b, arith::CmpFPredicate::ORD, mapping.lookup(old), mapping.lookup(old));
    Value takes = arith::AndIOp::create(b, wasNumber, isNaN(b, values.front()));
    results[1] =
        arith::SelectOp::create(b, takes, mapping.lookup(terms[1]), results[1]);
  }
  for (auto [result, output] : llvm::zip(results, outputs))
    result = arith::SelectOp::create(
        b, isEmpty, mapping.lookup(getOld(op, output)), result);
  return results;
}

} // namespace mlir::norm::codegen
