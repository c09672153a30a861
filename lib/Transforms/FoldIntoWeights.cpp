//===- FoldIntoWeights.cpp - Inference into the op before it --------------===//
//
// With gain = r * scale,
//
//   (sum(x * w) + offset - mean) * gain + bias
//     = sum(x * (w * gain)) + ((offset - mean) * gain + bias).
//
// That holds for any sum of products whose weights run along all the features,
// so the indexing maps decide, and no convolution is known by name.
//
//===----------------------------------------------------------------------===//

#include "Steps.h"
#include "Transforms/Raise/Driver.h"
#include "Transforms/Raise/Expander.h"
#include "Transforms/Raise/Idioms.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

#include <cmath>

namespace mlir::norm {
#define GEN_PASS_DEF_FOLDINTOWEIGHTSPASS
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::symbolic;

/// The most standard deviations between the mean and the offset. The two parts
/// of the folded sum cancel, which leaves that many roundings of the result.
constexpr double kMaxMean = 64;

namespace {
/// A norm and the sum of products before it. All indices share their digits.
struct Folding {
  BatchNormInferenceOp norm;
  linalg::LinalgOp product;
  OpOperand *weights;
  /// What is added to the products, as their init or on the way to the norm.
  Polynomial offset;
  Index normIndex, featureIndex, productIndex, weightIndex;
};

/// New weights, and a shift for each feature.
struct Folded {
  Value weights, shift;
};

/// The axes of a tensor that run along the features.
struct FeatureAxes {
  FeatureAxes(const Index &tensor, const Index &features) {
    for (auto [position, axis] : llvm::enumerate(flattenAxes(tensor))) {
      if (!intersect(axis, flatten(features)).empty()) {
        positions.push_back(static_cast<int64_t>(position));
        index.push_back(axis);
      }
    }
  }

  SmallVector<int64_t> positions;
  Index index;
};

using Numbers = std::vector<double>;
} // namespace

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

/// The inputs that are factors of what `op` sums, the likely weights first.
static SmallVector<OpOperand *> getFactors(linalg::LinalgOp op) {
  if (op->getNumResults() != 1 || !op.hasPureTensorSemantics())
    return {};
  Value sum = op.getMatchingBlockArgument(op.getDpsInitOperand(0));
  auto add = op.getBlock()
                 ->getTerminator()
                 ->getOperand(0)
                 .getDefiningOp<arith::AddFOp>();
  if (!add || !sum.hasOneUse() || *sum.user_begin() != add)
    return {};
  auto multiply = add->getOperand(add.getLhs() == sum ? 1 : 0)
                      .getDefiningOp<arith::MulFOp>();
  SmallVector<OpOperand *> factors;
  for (OpOperand *input : op.getDpsInputOperands()) {
    Value factor = op.getMatchingBlockArgument(input);
    if (multiply && factor.hasOneUse() && *factor.user_begin() == multiply &&
        !op.isScalar(input))
      factors.insert(factors.begin(), input);
  }
  return factors;
}

static bool hasOneReader(Value tensor) {
  return llvm::count_if(tensor.getUsers(), [](Operation *user) {
           return !isa<tensor::DimOp>(user);
         }) == 1;
}

/// Whether `offset` is a constant plus tensors with an element per feature.
static bool isPerFeature(const Polynomial &offset, const Index &features) {
  return llvm::all_of(offset.getTerms(), [&](const Term &term) {
    if (term.factors.empty())
      return true;
    const auto &[atom, power] = term.factors.front();
    return term.factors.size() == 1 && power == 1 &&
           atom.kind == Atom::Kind::Element && canView(atom.index, features);
  });
}

static std::optional<Folding> match(BatchNormInferenceOp norm,
                                    linalg::LinalgOp product,
                                    OpOperand *weights, IndexSpace &space,
                                    Expander &expander) {
  Index normIndex = space.createIndex(norm.getInput()), features;
  for (int64_t axis : norm.getFeatureAxes())
    features.push_back(normIndex[axis]);
  Polynomial input = expander.expand(norm.getInput(), normIndex);

  // Another reader would keep the old product beside the new one.
  Value result = product->getResult(0);
  if (!hasOneReader(result) ||
      !llvm::all_of(expander.getSteps(), [](const Expander::Step &step) {
        return hasOneReader(step.element.value);
      }))
    return std::nullopt;
  std::optional<Atom> element;
  for (Polynomial term : input.getTerms())
    if (const Atom *atom = term.getAtom();
        atom && atom->kind == Atom::Kind::Element && atom->value == result)
      element = *atom;
  if (!element)
    return std::nullopt;

  Digits reduced;
  std::optional<Index> loops =
      space.bindLoops(product, 0, element->index, reduced);
  std::optional<Index> weightIndex =
      loops ? getOperandIndex(product, *weights, *loops) : std::nullopt;
  Polynomial offset =
      input - *element +
      expander.expand(product.getDpsInits().front(), element->index);
  if (!weightIndex || !isPerFeature(offset, features) ||
      !canView(features, FeatureAxes(*weightIndex, features).index) ||
      !canView(features, FeatureAxes(element->index, features).index) ||
      !canView(element->index, normIndex))
    return std::nullopt;
  return Folding{norm,      product,  weights,        offset,
                 normIndex, features, element->index, *weightIndex};
}

//===----------------------------------------------------------------------===//
// Constants
//===----------------------------------------------------------------------===//

/// For each value of the digits in `order`, the place of `digits` in a tensor.
static std::vector<int64_t> getPlaces(const Digits &digits,
                                      const Digits &order) {
  std::vector<int64_t> places = {0};
  for (Digit *digit : order) {
    int64_t stride = 0;
    for (Digit *other : digits)
      stride = stride * other->size.factor + (other == digit ? 1 : 0);
    std::vector<int64_t> finer;
    finer.reserve(places.size() * digit->size.factor);
    for (int64_t place : places)
      for (int64_t value : llvm::seq(digit->size.factor))
        finer.push_back(place + value * stride);
    places = std::move(finer);
  }
  return places;
}

/// The values of `polynomial` along `index`, if it has only constant elements.
static std::optional<Numbers> evaluate(const Polynomial &polynomial,
                                       const Index &index) {
  Digits order = flatten(index);
  if (!getSize(order).isStatic())
    return std::nullopt;
  Numbers sum(getSize(order).factor);
  for (const Term &term : polynomial.getTerms()) {
    Numbers product(sum.size(), term.coefficient);
    for (const auto &[atom, power] : term.factors) {
      std::optional<Numbers> elements =
          atom.kind == Atom::Kind::Element && power == 1
              ? readConstant(atom.value)
              : std::nullopt;
      if (!elements ||
          std::ssize(*elements) != getSize(atom.getDigits()).factor)
        return std::nullopt;
      for (auto [value, place] :
           llvm::zip_equal(product, getPlaces(atom.getDigits(), order)))
        value *= (*elements)[place];
    }
    std::ranges::transform(sum, product, sum.begin(), std::plus());
  }
  return sum;
}

/// Null unless all `numbers` are finite in the element type.
static DenseElementsAttr round(const Numbers &numbers, ShapedType type) {
  std::vector<APFloat> rounded(numbers.begin(), numbers.end());
  for (APFloat &number : rounded) {
    bool losesInfo = false;
    number.convert(cast<FloatType>(type.getElementType()).getFloatSemantics(),
                   APFloat::rmNearestTiesToEven, &losesInfo);
    if (!number.isFinite())
      return {};
  }
  return DenseElementsAttr::get(type, rounded);
}

namespace {
/// A folding whose operands are all known.
struct Constants {
  Numbers weights, offset, mean, variance, scale, bias;
};
} // namespace

static std::optional<Constants> readConstants(Folding &folding,
                                              Expander &expander) {
  BatchNormInferenceOp norm = folding.norm;
  const Index &features = folding.featureIndex;
  auto expandOr = [&](Value tensor, double identity) {
    return tensor ? expander.expand(tensor, features) : identity;
  };
  // Expanding may split digits, so it comes before any evaluation.
  Constants constants;
  std::pair<Numbers *, Polynomial> operands[] = {
      {&constants.offset, folding.offset},
      {&constants.mean, expander.expand(norm.getMean(), features)},
      {&constants.variance, expander.expand(norm.getVariance(), features)},
      {&constants.scale, expandOr(norm.getScale(), 1)},
      {&constants.bias, expandOr(norm.getBias(), 0)},
      {&constants.weights,
       expander.expand(folding.weights->get(), folding.weightIndex)}};
  for (auto &[numbers, polynomial] : operands) {
    std::optional<Numbers> values =
        evaluate(polynomial, numbers == &constants.weights ? folding.weightIndex
                                                           : features);
    if (!values)
      return std::nullopt;
    *numbers = std::move(*values);
  }
  return constants;
}

/// Computes in f64 and rounds once. Nothing if the result would be inaccurate.
static std::optional<Folded> foldConstants(ImplicitLocOpBuilder &b,
                                           Folding &folding, Constants c) {
  auto type = cast<FloatType>(getElementTypeOrSelf(folding.weights->get()));
  double epsilon = folding.norm.getEpsilon();
  Numbers r(c.mean.size()), shift(r.size()), largest(r.size());
  for (size_t i = 0; i < r.size(); ++i) {
    r[i] = 1 / std::sqrt(folding.norm.getEpsilonMode() == EpsilonMode::Max
                             ? std::max(c.variance[i], epsilon)
                             : c.variance[i] + epsilon);
    double distance = (c.offset[i] - c.mean[i]) * r[i];
    if (std::abs(distance) > kMaxMean)
      return std::nullopt;
    shift[i] = distance * c.scale[i] + c.bias[i];
  }
  for (auto [weight, i] :
       llvm::zip_equal(c.weights, getPlaces(flatten(folding.featureIndex),
                                            flatten(folding.weightIndex)))) {
    weight *= r[i] * c.scale[i];
    largest[i] = std::max(largest[i], std::abs(weight));
  }

  double smallestNormal = FloatAttr::getValueAsDouble(
      APFloat::getSmallestNormalized(type.getFloatSemantics()));
  DenseElementsAttr weights =
      round(c.weights, getType(type, folding.weightIndex));
  DenseElementsAttr shifts = round(shift, getType(type, folding.featureIndex));
  if (!weights || !shifts || llvm::any_of(largest, [&](double weight) {
        return weight != 0 && weight < smallestNormal;
      }))
    return std::nullopt;
  Value constant = arith::ConstantOp::create(b, weights);
  return Folded{b.createOrFold<tensor::CastOp>(folding.weights->get().getType(),
                                               constant),
                arith::ConstantOp::create(b, shifts)};
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// Leaves the arithmetic to the program.
static Folded buildFolding(PatternRewriter &rewriter, Folding &folding) {
  using decompose::Arithmetic;
  decompose::Steps steps(folding.norm, rewriter);
  const Index &features = folding.featureIndex;
  Value gain = steps.map(
      {steps.buildInvStd(), steps.scale},
      [](const Arithmetic &m, ValueRange in) { return m.mul(in[0], in[1]); });

  SmallVector<LoopOperand> inputs = {gain, steps.mean, steps.bias};
  for (const Term &term : folding.offset.getTerms())
    for (const Factor &factor : term.factors)
      inputs.emplace_back(
          buildView(steps.b, factor.atom.value, factor.atom.index, features));
  Value old = folding.weights->get();
  Type type = getElementTypeOrSelf(old);
  Value shift = steps.map(
      inputs,
      [&](const Arithmetic &m, ValueRange in) {
        Value offset = buildConstant(m.b, m.type, 0);
        size_t next = 3;
        for (const Term &term : folding.offset.getTerms())
          offset =
              m.add(offset, m.mul(buildConstant(m.b, m.type, term.coefficient),
                                  term.factors.empty() ? Value() : in[next++]));
        return m.add(m.mul(m.sub(offset, in[1]), in[0]), in[2]);
      },
      type);

  FeatureAxes axes(folding.weightIndex, features);
  gain = buildView(steps.b, gain, features, axes.index);
  Value weights = steps.map(
      {old, {gain, axes.positions}},
      [](const Arithmetic &m, ValueRange in) { return m.mul(in[0], in[1]); },
      type);
  return {weights, shift};
}

static void replace(PatternRewriter &rewriter, Folding &folding,
                    const Folded &folded) {
  ImplicitLocOpBuilder b(folding.norm.getLoc(), rewriter);
  FeatureAxes axes(folding.productIndex, folding.featureIndex);
  Value shift = buildView(b, folded.shift, folding.featureIndex, axes.index);
  Value init = folding.product.getDpsInits().front();
  Value empty =
      buildEmpty(b, init, LoopOperand(init).loops, getElementTypeOrSelf(init));
  auto initType = cast<RankedTensorType>(init.getType());
  shift = b.createOrFold<tensor::CastOp>(
      initType.clone(llvm::map_to_vector(
          axes.positions,
          [&](int64_t axis) { return initType.getDimSize(axis); })),
      shift);
  init = linalg::BroadcastOp::create(
             b, shift, empty, getOtherAxes(initType.getRank(), axes.positions))
             ->getResult(0);

  auto product = cast<linalg::LinalgOp>(b.clone(*folding.product));
  rewriter.modifyOpInPlace(product, [&] {
    product->setOperand(folding.weights->getOperandNumber(), folded.weights);
    product.setDpsInitOperand(0, init);
  });
  Value y = buildView(b, product->getResult(0), folding.productIndex,
                      folding.normIndex);
  rewriter.replaceOp(folding.norm,
                     b.createOrFold<tensor::CastOp>(folding.norm.getType(), y));
}

namespace {
class FoldIntoWeights : public OpRewritePattern<BatchNormInferenceOp> {
public:
  FoldIntoWeights(MLIRContext *context, bool allowUnchecked)
      : OpRewritePattern(context), allowUnchecked(allowUnchecked) {}

  LogicalResult matchAndRewrite(BatchNormInferenceOp norm,
                                PatternRewriter &rewriter) const override {
    for (Value source : getSources(norm.getInput())) {
      auto product = source.getDefiningOp<linalg::LinalgOp>();
      if (!product || product->getBlock() != norm->getBlock() ||
          getElementTypeOrSelf(source) != getElementTypeOrSelf(norm.getInput()))
        continue;
      for (OpOperand *weights : getFactors(product))
        if (succeeded(fold(rewriter, norm, product, weights)))
          return success();
    }
    return rewriter.notifyMatchFailure(norm, "has no weights to fold into");
  }

private:
  LogicalResult fold(PatternRewriter &rewriter, BatchNormInferenceOp norm,
                     linalg::LinalgOp product, OpOperand *weights) const {
    IndexSpace space;
    Expander::Gathers gathers;
    Expander expander(space, gathers,
                      {product->getResult(0),
                       cast<FloatType>(getElementTypeOrSelf(norm.getInput())),
                       /*splatsAreNumbers=*/true});
    std::optional<Folding> folding =
        match(norm, product, weights, space, expander);
    if (!folding ||
        cast<RankedTensorType>(weights->get().getType()).getEncoding())
      return failure();

    ImplicitLocOpBuilder b(norm.getLoc(), rewriter);
    std::optional<Folded> folded;
    if (std::optional<Constants> constants = readConstants(*folding, expander))
      folded = foldConstants(b, *folding, std::move(*constants));
    else if (allowUnchecked)
      folded = buildFolding(rewriter, *folding);
    if (!folded)
      return failure();
    replace(rewriter, *folding, *folded);
    return success();
  }

  bool allowUnchecked;
};

struct FoldIntoWeightsPass
    : norm::impl::FoldIntoWeightsPassBase<FoldIntoWeightsPass> {
  using Base::Base;

  void runOnOperation() override {
    RewritePatternSet patterns(&getContext());
    populateFoldIntoWeightsPatterns(patterns, allowUnchecked);
    if (failed(applyPatternsOnly(getOperation(), std::move(patterns))))
      signalPassFailure();
  }
};
} // namespace

void norm::populateFoldIntoWeightsPatterns(RewritePatternSet &patterns,
                                           bool allowUnchecked) {
  patterns.add<FoldIntoWeights>(patterns.getContext(), allowUnchecked);
}
