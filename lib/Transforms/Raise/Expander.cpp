//===- Expander.cpp - Linalg ops as polynomials ---------------------------===//

#include "Expander.h"

#include "Idioms.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Matchers.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/Support/SaveAndRestore.h"

#include <cfloat>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::symbolic;

using Kind = Atom::Kind;

constexpr int kMaxDepth = 32;
constexpr size_t kMaxTerms = 16;
constexpr size_t kMaxSources = 64;
constexpr auto kNearest = arith::RoundingMode::to_nearest_even;

static std::optional<double> getNumber(Value value) {
  APFloat real(0.0);
  APInt integer;
  if (matchPattern(value, m_ConstantFloat(&real)))
    return FloatAttr::getValueAsDouble(real);
  if (matchPattern(value, m_ConstantInt(&integer)))
    return integer.signedRoundToDouble();
  return std::nullopt;
}

SmallVector<Value> symbolic::getSources(ValueRange tensors) {
  SetVector<Value, SmallVector<Value>> sources;
  auto add = [&](ValueRange values) {
    for (Value value : values)
      if (isa<RankedTensorType>(value.getType()) &&
          !value.getDefiningOp<tensor::EmptyOp>())
        sources.insert(value);
  };
  add(tensors);
  for (size_t i = 0; i < std::min(sources.size(), kMaxSources); ++i) {
    Operation *op = sources[i].getDefiningOp();
    auto linalgOp = dyn_cast_if_present<linalg::LinalgOp>(op);
    if (isReshape(op)) {
      add(op->getOperand(0));
    } else if (linalgOp && linalgOp.getNumReductionLoops() == 0) {
      add(op->getOperands());
      for (auto extract : linalgOp.getBlock()->getOps<tensor::ExtractOp>())
        add(extract.getTensor());
    }
  }
  return sources.takeVector();
}

bool symbolic::isReduction(Value tensor) {
  Operation *op = tensor.getDefiningOp();
  auto linalgOp = dyn_cast_if_present<linalg::LinalgOp>(op);
  return isa_and_present<MomentsOp, SumOp, AllReduceOp>(op) ||
         (linalgOp && linalgOp.getNumReductionLoops() > 0);
}

//===----------------------------------------------------------------------===//
// Cancellation
//===----------------------------------------------------------------------===//

static bool hasFactor(const Term &term, Kind kind) {
  return llvm::any_of(term.factors, [&](const Factor &factor) {
    return factor.atom.kind == kind;
  });
}

/// Whether `polynomial` is made of moments, sizes and numbers alone.
static bool isStatistic(const Polynomial &polynomial) {
  return !polynomial.contains([](const Atom &atom) {
    return atom.kind != Kind::Moment && atom.kind != Kind::Unknown;
  });
}

/// Whether `polynomial` has a moment, which no root has yet been taken of.
static bool isUnfinished(const Polynomial &polynomial) {
  auto has = [&](Kind kind) {
    return polynomial.contains(
        [&](const Atom &atom) { return atom.kind == kind; });
  };
  return has(Kind::Moment) && !has(Kind::Root);
}

/// Whether like terms may be collected in the sum of these two. They may if
/// both are numbers that only add up, or are moments of which something
/// remains.
static bool canCollect(const Term &lhs, const Term &rhs, bool inStatistic) {
  if (hasFactor(lhs, Kind::Moment))
    return inStatistic && lhs.coefficient != -rhs.coefficient;
  return lhs.factors.empty() && lhs.coefficient * rhs.coefficient > 0;
}

static std::optional<Polynomial> add(const std::optional<Polynomial> &lhs,
                                     const Polynomial &rhs) {
  if (!lhs)
    return std::nullopt;
  Polynomial sum = *lhs + rhs;
  // A mean may be taken about a pivot, which is then added back.
  bool dropsPivot = isUnfinished(sum) && isStatistic(sum) && !isStatistic(rhs);
  if (dropsPivot || (lhs->isConstant() && rhs.isConstant()))
    return sum;
  for (const Term &left : lhs->getTerms())
    for (const Term &right : rhs.getTerms())
      if (std::ranges::is_permutation(left.factors, right.factors) &&
          !canCollect(left, right, isStatistic(*lhs) && isStatistic(rhs)))
        return std::nullopt;
  return sum;
}

/// Whether `term` is a sum or a count, which a count may be divided out of.
static bool isCounted(const Term &term) {
  return hasFactor(term, Kind::Moment) || isStatistic(term);
}

/// Whether the product of two terms undoes one, other than to make a mean.
static bool undoes(const Term &lhs, const Term &rhs) {
  bool makesMean = hasFactor(lhs, Kind::Moment) ||
                   hasFactor(rhs, Kind::Moment) ||
                   (isCounted(lhs) && isCounted(rhs));
  for (const Factor &left : lhs.factors)
    for (const Factor &right : rhs.factors)
      if (left.power * right.power < 0 && left.atom == right.atom &&
          !(makesMean && left.atom.kind == Kind::Unknown))
        return true;
  return !makesMean &&
         (std::abs(lhs.coefficient) - 1) * (std::abs(rhs.coefficient) - 1) < 0;
}

//===----------------------------------------------------------------------===//
// Tensors
//===----------------------------------------------------------------------===//

/// Whether `polynomial` is a number, a size, or an element up to its sign.
static bool isPlain(const Polynomial &polynomial) {
  auto isElement = [](const Atom &atom) { return atom.kind == Kind::Element; };
  return !polynomial.contains(isElement) || polynomial.getAtom() ||
         (polynomial * -1.0).getAtom();
}

Polynomial Expander::expand(Value tensor, const Index &index) {
  Atom element = Atom::getElement(tensor, index);
  auto result = dyn_cast<OpResult>(tensor);
  if (!result || tensor == options.subject || depth == kMaxDepth)
    return element;
  llvm::SaveAndRestore deeper(depth, depth + 1);
  size_t known = steps.size();
  Expansion expansion = substitute(result, index);
  if (!expansion) {
    steps.truncate(known);
    return element;
  }

  if (expansion->contains([&](const Atom &atom) {
        return atom.value == options.subject || atom.kind == Kind::Root;
      })) {
    steps.push_back({element, *expansion});
    return *expansion;
  }
  // A parameter that was computed, such as `1 + scale`, must stay one factor.
  // Only a variance is of interest without its epsilon.
  return isUnderRoot || isPlain(*expansion) ? *expansion : element;
}

Expander::Expansion Expander::substitute(OpResult tensor, const Index &index) {
  Operation *op = tensor.getOwner();
  if (options.splatsAreNumbers || !isa<FloatType>(getElementTypeOrSelf(tensor)))
    if (std::optional<double> number = getNumber(tensor))
      return *number;

  if (isReshape(op)) {
    Value source = op->getOperand(0);
    if (std::optional<Index> place = space.reshape(op, index, source))
      return expand(source, *place);
  }
  if (isa<tensor::FromElementsOp>(op) && op->getNumOperands() == 1)
    return expandScalar({{}, index}, op->getOperand(0));
  if (auto linalgOp = dyn_cast<linalg::LinalgOp>(op))
    return substituteLinalg(linalgOp, tensor.getResultNumber(), index);
  if (isa<MomentsOp>(op))
    return substituteMoments(tensor, index);
  if (auto sum = dyn_cast<SumOp>(op))
    return expandSum(sum.getInputs()[tensor.getResultNumber()], sum.getAxes(),
                     index);
  return std::nullopt;
}

Expander::Expansion Expander::substituteLinalg(linalg::LinalgOp op,
                                               unsigned result,
                                               const Index &index) {
  if (!op.hasPureTensorSemantics())
    return std::nullopt;
  auto [gather, isNew] = gathers.try_emplace(op);
  if (isNew)
    gather->second = matchGatherAsReshape(op);
  if (Value source = gather->second) {
    int64_t rank = cast<ShapedType>(source.getType()).getRank();
    std::optional<Index> place =
        space.deal(flatten(index), source, llvm::to_vector(llvm::seq(rank)));
    return place ? Expansion(expand(source, *place)) : std::nullopt;
  }

  Digits reduced;
  std::optional<Index> loops = space.bindLoops(op, result, index, reduced);
  if (!loops)
    return std::nullopt;
  Value yielded = op.getBlock()->getTerminator()->getOperand(result);
  if (reduced.empty())
    return expand(op, *loops, yielded);

  OpOperand *init = op.getDpsInitOperand(result);
  std::optional<double> number = getNumber(init->get());
  Polynomial start = number ? *number : expand(init->get(), index);
  if (Value rows = matchPairwiseSum(op)) {
    Expansion sum = expandSum(rows, {0}, index);
    return sum ? Expansion(start + *sum) : std::nullopt;
  }

  Value accumulator = op.getMatchingBlockArgument(init);
  Expansion next = expandScalar({op, *loops, accumulator}, yielded);
  if (!next)
    return std::nullopt;
  Polynomial term = *next - Atom{Kind::Unknown, accumulator};
  if (term.contains([&](const Atom &a) { return a.value == accumulator; }))
    return std::nullopt;
  Expansion mean = average(term, reduced);
  return mean ? Expansion(start + *mean * getSize(reduced)) : std::nullopt;
}

/// The index of `tensor`, with new digits for `axes` and `kept` for the rest.
static Index insertAxes(IndexSpace &space, Value tensor, ArrayRef<int64_t> axes,
                        Index kept, Digits &reduced) {
  for (int64_t axis : axes) {
    Digits digits = space.createAxis(Size::of(tensor, axis));
    kept.insert(kept.begin() + axis, digits);
    reduced.append(digits);
  }
  return kept;
}

Expander::Expansion Expander::expandSum(Value tensor, ArrayRef<int64_t> axes,
                                        const Index &index) {
  Digits reduced;
  Index place = insertAxes(space, tensor, axes, index, reduced);
  return multiply(getSize(reduced), average(expand(tensor, place), reduced));
}

Expander::Expansion Expander::substituteMoments(OpResult result,
                                                const Index &index) {
  auto op = cast<MomentsOp>(result.getOwner());
  if (op.getMask())
    return std::nullopt;
  Size count;
  for (int64_t axis : op.getAxes())
    count = count * Size::of(op.getInput(), axis);
  if (result == op.getCount())
    return count;

  Digits reduced;
  Polynomial x =
      expand(op.getInput(),
             insertAxes(space, op.getInput(), op.getAxes(), index, reduced));
  Expansion mean = average(x, reduced);
  if (!mean || result == op.getMean())
    return mean;
  Expansion deviation = add(x, *mean * -1.0);
  Expansion square = multiply(deviation, deviation);
  return square ? multiply(count, average(*square, reduced)) : std::nullopt;
}

Expander::Expansion Expander::average(const Polynomial &polynomial,
                                      ArrayRef<Digit *> digits) {
  Digits flat = flatten(digits);
  Polynomial mean;
  for (const Term &term : polynomial.getTerms()) {
    Polynomial product = term.coefficient;
    bool hasVaried = false;
    for (const auto &[atom, power] : term.factors) {
      // A sum of a normalization's outputs is no part of it.
      if (atom.kind == Kind::Root)
        return std::nullopt;
      Digits varying = intersect(atom.getDigits(), flat);
      if (varying.empty()) {
        product = product * Term{1, {{atom, power}}};
        continue;
      }
      // The mean of a product is not the product of the means, and that of a
      // diagonal is no moment.
      if (std::exchange(hasVaried, true) || atom.value != options.subject ||
          (atom.kind != Kind::Element && power != 1) ||
          !isPermutation(varying, varying))
        return std::nullopt;
      product = product * atom.getAverage(varying, power);
    }
    mean = mean + product;
  }
  return mean;
}

//===----------------------------------------------------------------------===//
// Scalars
//===----------------------------------------------------------------------===//

std::optional<Polynomial> Expander::expand(linalg::LinalgOp op,
                                           const Index &loops, Value scalar) {
  return expandScalar({op, loops}, scalar);
}

Expander::Expansion Expander::expandArgument(const Frame &frame,
                                             BlockArgument argument) {
  if (argument == frame.accumulator)
    return Atom{Kind::Unknown, argument};
  linalg::LinalgOp op = frame.op;
  OpOperand *operand = op.getMatchingOpOperand(argument);
  if (op.isDpsInit(operand) && (frame.accumulator || op->getNumResults() > 1))
    return std::nullopt;
  if (op.isScalar(operand))
    return expandScalar(frame, operand->get());
  if (std::optional<Index> index = getOperandIndex(op, *operand, frame.loops))
    return expand(operand->get(), *index);
  return std::nullopt;
}

static double round(const Polynomial &constant, Type type) {
  return FloatAttr::get(type, constant.getConstantTerm()).getValueAsDouble();
}

Expander::Expansion Expander::expandScalar(const Frame &frame, Value scalar) {
  if (--fuel < 0)
    return std::nullopt;
  if (std::optional<double> number = getNumber(scalar))
    return *number;
  linalg::LinalgOp owner = frame.op;
  bool isInBody = owner && scalar.getParentBlock() == owner.getBlock();
  Operation *op = scalar.getDefiningOp();
  if (isInBody && !op)
    return expandArgument(frame, cast<BlockArgument>(scalar));
  if (auto extract = dyn_cast_if_present<tensor::ExtractOp>(op);
      extract && extract.getIndices().empty())
    if (Polynomial element = expand(extract.getTensor(), {});
        element.isConstant())
      return element;
  if (!isInBody && scalar.getType().isIntOrIndex() &&
      !isa_and_present<arith::MaxSIOp>(op))
    return Size::of(scalar);
  if (!op || !scalar.getType().isIntOrIndexOrFloat())
    return std::nullopt;

  if (isa<math::SqrtOp, math::RsqrtOp>(op))
    return expandRoot(frame, op->getOperand(0), isa<math::RsqrtOp>(op));
  if (auto select = dyn_cast<arith::SelectOp>(op))
    return expandSelect(frame, select);
  if (!op->hasTrait<OpTrait::Elementwise>() && !isa<CastOpInterface>(op))
    return std::nullopt;

  SmallVector<Polynomial, 3> in;
  for (Value operand : op->getOperands()) {
    // The square of a magnitude, as in a vector norm.
    if (auto magnitude = operand.getDefiningOp<math::AbsFOp>();
        magnitude && isa<math::PowFOp>(op) &&
        expandScalar(frame, op->getOperand(1)) == 2.0)
      operand = magnitude.getOperand();
    Expansion expansion = expandScalar(frame, operand);
    if (!expansion)
      return std::nullopt;
    in.push_back(std::move(*expansion));
  }
  if (isa<math::PowFOp>(op) && in[1].isConstant() &&
      std::abs(in[1].getConstantTerm()) == 0.5)
    return expandRoot(frame, op->getOperand(0), in[1].getConstantTerm() < 0);
  Expansion result = combine(op, in);
  if (result && result->getTerms().size() > kMaxTerms)
    return std::nullopt;
  // Numbers are computed as the program would.
  if (result && result->isConstant() &&
      isa<arith::AddFOp, arith::SubFOp, arith::MulFOp, math::FmaOp>(op))
    return round(*result, scalar.getType());
  return result;
}

Expander::Expansion Expander::expandRoot(const Frame &frame, Value radicand,
                                         bool inverted) {
  if (isUnderRoot)
    return std::nullopt;
  llvm::SaveAndRestore under(isUnderRoot, true);
  Expansion operand = expandScalar(frame, radicand);
  if (!operand)
    return std::nullopt;
  if (double number = operand->getConstantTerm();
      operand->isConstant() && number > 0)
    return round(std::pow(number, inverted ? -0.5 : 0.5), radicand.getType());
  return Term{1, {{Atom::getRoot(*operand), inverted ? -1 : 1}}};
}

/// Whether `polynomial` is a multiple of a variance.
static bool isVariance(const Polynomial &polynomial) {
  const Term *term = findSecondMoment(polynomial);
  if (!term || term->coefficient < 0 || term->factors.size() != 1)
    return false;
  Atom mean = term->factors[0].atom;
  mean.number = 1;
  return polynomial == Polynomial(*term) - Term{term->coefficient, {{mean, 2}}};
}

/// `max(lhs, rhs)`, if one is a number.
static std::optional<Polynomial>
takeMaximum(const Polynomial &lhs, const Polynomial &rhs, bool keepsNaN) {
  if (lhs.isConstant() == rhs.isConstant())
    return std::nullopt;
  const Polynomial &operand = lhs.isConstant() ? rhs : lhs;
  double floor = (lhs.isConstant() ? lhs : rhs).getConstantTerm();
  // Such a floor only guards against rounding. Where it would drop a NaN, the
  // mean or a square is not finite either.
  if (floor <= 0 && isVariance(operand))
    return operand;
  if (!keepsNaN)
    return std::nullopt;
  if (const Term *square = findSecondMoment(operand);
      floor <= 0 && square && operand.getAtom())
    return operand;
  // A length with a floor is the root of a sum with one, unless that
  // underflows.
  double factor = operand.getTerms().front().coefficient;
  Polynomial length = Term{1, operand.getTerms().front().factors};
  if (const Atom *root = length.getAtom();
      root && root->kind == Kind::Root && operand.getTerms().size() == 1 &&
      factor > 0 && floor / factor > std::sqrt(FLT_MIN))
    return Term{factor,
                {{Atom::getRoot(Atom::getMaximum(
                    *root->operand, std::pow(floor / factor, 2)))}}};
  return Atom::getMaximum(operand, floor);
}

/// `a < b ? b : a`, however the comparison is turned.
Expander::Expansion Expander::expandMaximum(const Frame &frame,
                                            arith::SelectOp select) {
  auto test = select.getCondition().getDefiningOp<arith::CmpFOp>();
  auto holds = [&](double lhs, double rhs) {
    return arith::applyCmpPredicate(test.getPredicate(), APFloat(lhs),
                                    APFloat(rhs));
  };
  if (holds(0, 1) == holds(1, 0))
    return std::nullopt;
  auto choose = [&](bool outcome) {
    return outcome ? select.getTrueValue() : select.getFalseValue();
  };
  Value first = choose(holds(1, 0)), second = choose(holds(0, 1));
  Expansion lhs = expandScalar(frame, test.getLhs());
  Expansion rhs = expandScalar(frame, test.getRhs());
  if (!lhs || !rhs ||
      (first != test.getLhs() && expandScalar(frame, first) != lhs) ||
      (second != test.getRhs() && expandScalar(frame, second) != rhs))
    return std::nullopt;
  return takeMaximum(*lhs, *rhs,
                     choose(holds(NAN, 0)) ==
                         (lhs->isConstant() ? second : first));
}

Expander::Expansion Expander::expandSelect(const Frame &frame,
                                           arith::SelectOp select) {
  if (select.getCondition().getDefiningOp<arith::CmpFOp>())
    if (Expansion maximum = expandMaximum(frame, select))
      return maximum;
  if (Expansion known = expandScalar(frame, select.getCondition());
      known && known->isConstant())
    return expandScalar(frame, select.getOperand(*known == 0.0 ? 2 : 1));

  // `count > 0 ? mean : 0` is the mean, as the dialect defines it.
  auto test = select.getCondition().getDefiningOp<arith::CmpIOp>();
  if (!test || test.getPredicate() != arith::CmpIPredicate::sgt ||
      getNumber(test.getRhs()) != 0 || getNumber(select.getFalseValue()) != 0)
    return std::nullopt;
  Expansion mean = expandScalar(frame, select.getTrueValue());
  const Atom *moment = mean ? mean->getAtom() : nullptr;
  if (!moment || moment->kind != Kind::Moment ||
      expandScalar(frame, test.getLhs()) !=
          Polynomial(getSize(moment->averaged)))
    return std::nullopt;
  return mean;
}

/// A count or its reciprocal is rounded when it is stored, so a coefficient
/// that is one rounding from 1 is taken for 1.
Expander::Expansion Expander::multiply(const Expansion &lhs,
                                       const Expansion &rhs) {
  if (!lhs || !rhs)
    return std::nullopt;
  // Zero times an infinity is not zero.
  if ((lhs->getTerms().empty() && !isStatistic(*rhs)) ||
      (rhs->getTerms().empty() && !isStatistic(*lhs)))
    return std::nullopt;
  // A sum about a pivot has terms with no moment in them.
  auto isSumOverCount = [](const Polynomial &sum, const Polynomial &count) {
    return isUnfinished(sum) && isStatistic(count) && !isUnfinished(count);
  };
  bool makesMean = isSumOverCount(*lhs, *rhs) || isSumOverCount(*rhs, *lhs);
  for (const Term &left : lhs->getTerms())
    for (const Term &right : rhs->getTerms())
      if (!makesMean && undoes(left, right))
        return std::nullopt;

  double rounding = options.type.isF64() ? 0x1p-52 : 0x1p-24;
  Polynomial exact = *lhs * *rhs, product;
  for (Term term : exact.getTerms()) {
    if ((makesMean || isCounted(term)) &&
        std::abs(std::abs(term.coefficient) - 1) <= rounding)
      term.coefficient = std::copysign(1, term.coefficient);
    product = product + term;
  }
  return product;
}

Expander::Expansion Expander::combine(Operation *op, ArrayRef<Polynomial> in) {
  if (isa<arith::AddFOp>(op))
    return add(in[0], in[1]);
  if (isa<arith::SubFOp>(op))
    return add(in[0], in[1] * -1.0);
  if (isa<arith::NegFOp>(op))
    return in[0] * -1.0;
  if (isa<arith::MulFOp>(op))
    return multiply(in[0], in[1]);
  if (isa<arith::DivFOp>(op))
    return multiply(in[0], in[1].invert());
  if (isa<math::FmaOp>(op))
    return add(multiply(in[0], in[1]), in[2]);
  if (isa<math::PowFOp, math::FPowIOp>(op) && in[1] == 2.0)
    return multiply(in[0], in[0]);
  if (isa<math::PowFOp, math::FPowIOp>(op) && in[1] == -1.0)
    return in[0].invert();
  if (isa<arith::ExtFOp>(op))
    return in[0];

  if (auto narrow = dyn_cast<arith::TruncFOp>(op);
      narrow && narrow.getRoundingmode().value_or(kNearest) == kNearest) {
    Type type = narrow.getType();
    if (in[0].isConstant())
      return round(in[0], type);
    if (type == options.type ||
        type.getIntOrFloatBitWidth() > options.type.getWidth())
      return in[0];
  }

  if (isa<arith::MaximumFOp, arith::MaxNumFOp>(op))
    return takeMaximum(in[0], in[1], isa<arith::MaximumFOp>(op));
  if (auto test = dyn_cast<arith::CmpFOp>(op);
      test && in[0].isConstant() && in[1].isConstant())
    return arith::applyCmpPredicate(test.getPredicate(),
                                    APFloat(in[0].getConstantTerm()),
                                    APFloat(in[1].getConstantTerm()));
  // Importers give a clamp that has no upper bound one that nothing exceeds.
  if (isa<arith::MinimumFOp>(op) && in[1].isConstant() &&
      in[1].getConstantTerm() == INFINITY)
    return in[0];

  // Integers matter only as counts.
  auto isData = [](const Atom &atom) { return atom.kind != Kind::Unknown; };
  if (in.empty() || in[0].contains(isData))
    return std::nullopt;
  if (isa<arith::SIToFPOp, arith::IndexCastOp>(op))
    return in[0];
  // An empty tensor has no element that this could be wrong for.
  if (isa<arith::MaxSIOp>(op) && in[1] == 1.0)
    return in[0].isConstant() ? std::max(in[0].getConstantTerm(), 1.0) : in[0];
  return std::nullopt;
}
