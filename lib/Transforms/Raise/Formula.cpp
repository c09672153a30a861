//===- Formula.cpp - Normalizations among polynomials ---------------------===//

#include "Formula.h"

#include <cfloat>
#include <cmath>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::symbolic;

using Kind = Atom::Kind;

//===----------------------------------------------------------------------===//
// The formula
//===----------------------------------------------------------------------===//

static Digits getDigitsOf(const Polynomial &polynomial, const Atom &input) {
  Digits digits;
  for (const Term &term : polynomial.getTerms())
    for (const Factor &factor : term.factors)
      digits.append(factor.atom.getDigits());
  return intersect(input.getDigits(), digits);
}

Digits Formula::getStatisticDigits() const {
  return getDigitsOf(variance, input);
}

std::optional<Digits> Formula::getParameterDigits() const {
  if (!scale && !bias)
    return std::nullopt;
  return getDigitsOf(scale ? *scale : *bias, input);
}

static bool isElement(const Atom *atom) {
  return atom && atom->kind == Kind::Element;
}

static Polynomial divide(const Polynomial &polynomial, double divisor) {
  Polynomial quotient;
  for (const Term &term : polynomial.getTerms())
    quotient = quotient + Term{term.coefficient / divisor, term.factors};
  return quotient;
}

/// Matches `input * r * scale`. A vector's length times the root of its count
/// is a root mean square, if that factor is right to within `rounding`.
static std::optional<Formula> matchLeadingTerm(const Term &term, Value subject,
                                               double rounding) {
  std::optional<Atom> input, scale, root;
  for (const auto &[atom, power] : term.factors) {
    bool isRoot = atom.kind == Kind::Root;
    std::optional<Atom> &role = isRoot                  ? root
                                : atom.value == subject ? input
                                                        : scale;
    if (role || power != (isRoot ? -1 : 1) || !(isRoot || isElement(&atom)))
      return std::nullopt;
    role = atom;
  }
  if (term.coefficient <= 0 || !input || !root)
    return std::nullopt;

  Formula formula = {*input, scale};
  const Polynomial &radicand = *root->operand;
  if (const Atom *atom = radicand.getAtom();
      atom && atom->kind == Kind::Maximum) {
    formula.epsilonMode = EpsilonMode::Max;
    formula.epsilon = atom->floor;
    formula.variance = *atom->operand;
  } else {
    formula.epsilon = radicand.getConstantTerm();
    formula.variance = radicand - formula.epsilon;
  }
  if (term.coefficient != 1) {
    const Term *squares = findSecondMoment(formula.variance);
    double count = squares ? squares->coefficient : 0;
    // An unbiased variance has a factor of at most 2.
    if (count <= 2 ||
        std::abs(term.coefficient / std::sqrt(count) - 1) > rounding)
      return std::nullopt;
    formula.variance = divide(formula.variance, count);
    formula.epsilon /= count;
    if (formula.epsilon > 0 && formula.epsilon < FLT_MIN)
      return std::nullopt;
  }
  if (!std::isfinite(formula.epsilon) || formula.epsilon < 0)
    return std::nullopt;
  return formula;
}

static std::optional<Formula::Statistics> classify(const Formula &formula) {
  Digits kept = formula.getStatisticDigits();
  const Atom *mean = formula.mean.getAtom();
  const Atom *variance = formula.variance.getAtom();
  if (isElement(mean) && isElement(variance) &&
      isPermutation(mean->getDigits(), kept) &&
      isPermutation(variance->getDigits(), kept))
    return Formula::Statistics::Given;

  Digits reduced = subtract(formula.input.getDigits(), kept);
  Polynomial first = formula.input.getAverage(reduced);
  Polynomial second = formula.input.getAverage(reduced, 2);
  if (formula.mean == first && formula.variance == second - first * first)
    return Formula::Statistics::Own;
  if (formula.mean == 0.0 && formula.variance == second)
    return Formula::Statistics::Uncentered;
  return std::nullopt;
}

std::optional<Formula> symbolic::matchFormula(const Polynomial &y,
                                              Value subject, FloatType type) {
  // Even in f64, a root and a reciprocal take a few roundings.
  double rounding = std::exp2(-std::min<int>(type.getFPMantissaWidth(), 50));
  for (const Term &term : y.getTerms()) {
    std::optional<Formula> formula = matchLeadingTerm(term, subject, rounding);
    if (!formula)
      continue;

    // What is left is bias - mean * r * scale.
    Polynomial rest = y - term;
    for (const Term &other : y.getTerms()) {
      Polynomial alone = other;
      if (!formula->bias && isElement(alone.getAtom())) {
        formula->bias = *alone.getAtom();
        rest = rest - alone;
      }
    }
    formula->mean = divide(rest, -term.coefficient) * formula->input *
                    *Polynomial(Term{1, term.factors}).invert();

    std::optional<Formula::Statistics> statistics = classify(*formula);
    auto fits = [&](const std::optional<Atom> &parameter) {
      return !parameter ||
             isPermutation(parameter->getDigits(),
                           formula->getParameterDigits().value_or(Digits()));
    };
    if (!statistics || !fits(formula->scale) || !fits(formula->bias))
      return std::nullopt;
    formula->statistics = *statistics;
    return formula;
  }
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// The op
//===----------------------------------------------------------------------===//

/// Splits each axis wherever its digits enter or leave `set`.
static Index separate(const Index &index, ArrayRef<Digit *> set) {
  Index runs;
  for (const Digits &axis : index) {
    runs.emplace_back();
    for (Digit *digit : axis) {
      if (!runs.back().empty() && llvm::is_contained(set, digit) !=
                                      llvm::is_contained(set, runs.back()[0]))
        runs.emplace_back();
      runs.back().push_back(digit);
    }
  }
  return runs;
}

static bool overlaps(ArrayRef<Digit *> axis, ArrayRef<Digit *> set) {
  return !intersect(axis, set).empty();
}

static Layout getBatchLayout(const Index &input, const Digits &kept) {
  Layout layout = {Layout::Kind::Batch, separate(input, kept), {}, {}, {}};
  for (auto [position, axis] : llvm::enumerate(layout.input)) {
    if (overlaps(axis, kept)) {
      layout.axes.push_back(static_cast<int64_t>(position));
      layout.statistics.push_back(axis);
    }
  }
  layout.parameters = layout.statistics;
  return layout;
}

static std::optional<Layout> getLayerLayout(const Index &input,
                                            const Digits &kept) {
  Layout layout = {Layout::Kind::Layer, separate(input, kept), {}, {}, {}};
  for (auto [position, axis] : llvm::enumerate(layout.input)) {
    // An axis of size 1 goes with the one before it.
    bool followsNormalized = llvm::is_contained(layout.axes, position - 1);
    if (axis.empty() ? followsNormalized : !overlaps(axis, kept)) {
      layout.axes.push_back(static_cast<int64_t>(position));
      layout.parameters.push_back(axis);
    } else {
      layout.statistics.push_back(axis);
    }
  }
  return layout.axes.empty() ? std::nullopt : std::optional(layout);
}

bool Layout::hasTrailingAxes() const {
  return axes.front() + axes.size() == input.size();
}

static std::optional<Layout>
getGroupLayout(const Index &input, const Digits &kept, const Digits &channel) {
  Digits sample = subtract(kept, channel), group = intersect(kept, channel);
  Layout layout = {
      Layout::Kind::Group, {sample}, {sample, group}, {channel}, {}};
  if (!input.empty() && input.front() == sample &&
      llvm::is_contained(llvm::drop_begin(input), channel)) {
    layout.input = input;
  } else {
    for (const Digits &axis : separate(separate(input, sample), channel)) {
      if (!overlaps(axis, channel) && !overlaps(axis, sample))
        layout.input.push_back(axis);
      else if (overlaps(axis, channel) && axis.front() == channel.front())
        layout.input.push_back(channel);
    }
  }

  auto *axis = llvm::find(llvm::drop_begin(layout.input), channel);
  if (axis == layout.input.end() || flatten(layout.input) != flatten(input) ||
      ArrayRef(channel).take_front(group.size()) != ArrayRef(group) ||
      !getSize(group).isStatic())
    return std::nullopt;
  layout.axes = {axis - layout.input.begin()};
  return layout;
}

/// Without parameters, several ops compute the same. This picks the one that
/// the front end most likely had.
static Layout guessLayout(const Index &input, const Digits &kept) {
  Layout batch = getBatchLayout(input, kept);
  bool splitsAnAxis = batch.input.size() > input.size();
  // The rows of one sample, as a transformer has them.
  bool isOneSample =
      input.front().empty() && subtract(flatten(input), kept) == input.back();
  if (!splitsAnAxis && !overlaps(input.front(), kept) && !isOneSample)
    return batch;

  std::optional<Layout> layer = getLayerLayout(input, kept), group;
  if (layer && !layer->hasTrailingAxes() && splitsAnAxis)
    layer.reset();
  if (input.size() > 1 &&
      (splitsAnAxis || !layer || layer->parameters.size() > 1)) {
    const auto *channel =
        llvm::find_if(llvm::drop_begin(input),
                      [&](const Digits &axis) { return overlaps(axis, kept); });
    group = getGroupLayout(input, kept,
                           channel == input.end() ? input[1] : *channel);
  }
  if (group && group->input == input)
    return *group;
  return layer.value_or(batch);
}

std::optional<Layout> symbolic::chooseLayout(const Formula &formula,
                                             const Index &output) {
  Index input = flattenAxes(formula.input.index);
  Digits kept = formula.getStatisticDigits();
  std::optional<Digits> parameters = formula.getParameterDigits();
  if (input.empty())
    return std::nullopt;
  if (parameters.value_or(kept) == kept && flatten(output) == flatten(input) &&
      canView(input, output) && canView(output, input) &&
      getBatchLayout(flattenAxes(output), kept).axes.size() <
          getBatchLayout(input, kept).axes.size())
    input = flattenAxes(output);

  if (formula.statistics == Formula::Statistics::Given) {
    Layout batch = getBatchLayout(input, kept);
    // Without an axis to share them along, these are no statistics.
    if (parameters.value_or(kept) != kept ||
        batch.axes.size() == batch.input.size())
      return std::nullopt;
    return batch;
  }

  Digits reduced = subtract(flatten(input), kept);
  std::optional<Layout> layer;
  if (parameters.value_or(reduced) == reduced)
    layer = getLayerLayout(input, kept);
  if (formula.statistics == Formula::Statistics::Uncentered)
    return layer;
  if (!parameters)
    return guessLayout(input, kept);
  if (parameters == kept)
    return getBatchLayout(input, kept);
  if (layer)
    return layer;
  // Channels are one axis. What runs along more is data, such as a residual.
  auto holdsChannels = [&](const Digits &axis) {
    return subtract(*parameters, flatten(axis)).empty();
  };
  if (llvm::none_of(input, holdsChannels) &&
      llvm::none_of(output, holdsChannels))
    return std::nullopt;
  return getGroupLayout(input, kept, *parameters);
}
