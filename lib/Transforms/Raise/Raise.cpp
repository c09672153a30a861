//===- Raise.cpp - Normalizations back from linalg ------------------------===//
//
// No sequence of ops is known here. A scalar in a linalg body is expanded in
// terms of each tensor that could be its input, until the polynomial is that of
// a normalization.
//
//===----------------------------------------------------------------------===//

#include "Candidates.h"
#include "Dialect/Norm/Utils/LinalgBuilders.h"
#include "Driver.h"
#include "Expander.h"
#include "Formula.h"
#include "NearMisses.h"
#include "SimplifySizes.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/Dominance.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

#include <charconv>

namespace mlir::norm {
#define GEN_PASS_DEF_RAISEPASS
#include "norm/Dialect/Norm/Transforms/Passes.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::symbolic;

using Statistics = Formula::Statistics;

namespace {
/// A scalar in a linalg body that is a normalization's output.
struct Match {
  /// Owns the digits of the other members.
  std::unique_ptr<IndexSpace> space;
  Index loops;
  Formula formula;
  Layout layout;
  /// The tensors that hold its mean, and its variance or mean square.
  SmallVector<Atom, 2> means = {}, variances = {};
  /// The ops between the input and the scalar, and the scalar's own first.
  SetVector<Operation *> ops = {};
};

/// The results of the op that is built for a match. What it lacks is null.
struct Results {
  Value output, mean, variance, count;
};
} // namespace

//===----------------------------------------------------------------------===//
// Matching
//===----------------------------------------------------------------------===//

static bool isSupported(Value value) {
  auto tensor = dyn_cast<RankedTensorType>(value.getType());
  return !(tensor && tensor.getEncoding()) &&
         isa<Float16Type, BFloat16Type, Float32Type, Float64Type>(
             getElementTypeOrSelf(value));
}

static unsigned getWidth(Value value) {
  return getElementTypeOrSelf(value).getIntOrFloatBitWidth();
}

/// The elements that become the op's operands, and the shapes that they need.
static SmallVector<std::pair<const Atom *, const Index *>>
getOperands(const Match &match) {
  const Formula &formula = match.formula;
  const Layout &layout = match.layout;
  bool isGiven = formula.statistics == Statistics::Given;
  return {{&formula.input, &layout.input},
          {formula.scale ? &*formula.scale : nullptr, &layout.parameters},
          {formula.bias ? &*formula.bias : nullptr, &layout.parameters},
          {isGiven ? formula.mean.getAtom() : nullptr, &layout.statistics},
          {isGiven ? formula.variance.getAtom() : nullptr, &layout.statistics}};
}

static bool isBuildable(const Match &match) {
  // Given statistics that a reduction made are a near miss, not an inference.
  for (auto [element, shape] : getOperands(match))
    if (element &&
        (!isSupported(element->value) || !canView(element->index, *shape) ||
         (shape == &match.layout.statistics &&
          llvm::any_of(getSources(element->value), isReduction))))
      return false;
  return canView(match.layout.input, match.loops);
}

static void findStatistics(Match &match, ArrayRef<Expander::Step> steps,
                           FloatType type) {
  for (const auto &[element, expansion] : steps) {
    if (isReshape(element.value.getDefiningOp()) ||
        !isSupported(element.value) ||
        getWidth(element.value) > getStatisticsType(type).getWidth() ||
        !canView(match.layout.statistics, element.index))
      continue;
    if (expansion == match.formula.mean)
      match.means.push_back(element);
    else if (expansion == match.formula.variance)
      match.variances.push_back(element);
  }
}

/// Whether the norm is complete before its scale or bias, and is read elsewhere
/// in that state. To take those in would compute it twice.
static bool isShared(const Match &match, ArrayRef<Expander::Step> steps,
                     FloatType type) {
  auto isOutside = [&](Operation *user) {
    return !isa<tensor::DimOp>(user) && !match.ops.contains(user);
  };
  return llvm::any_of(steps, [&](const Expander::Step &step) {
    return llvm::any_of(step.element.value.getUsers(), isOutside) &&
           matchFormula(step.expansion, match.formula.input.value, type);
  });
}

static std::optional<Match> matchAbout(linalg::LinalgOp op, Value scalar,
                                       const Expander::Options &options,
                                       Expander::Gathers &gathers) {
  auto space = std::make_unique<IndexSpace>();
  Index loops = space->createLoops(op);
  Expander expander(*space, gathers, options);
  std::optional<Polynomial> y = expander.expand(op, loops, scalar);
  std::optional<Formula> formula =
      y ? matchFormula(*y, options.subject, options.type) : std::nullopt;
  std::optional<Layout> layout =
      formula ? chooseLayout(*formula, loops) : std::nullopt;
  if (!layout)
    return std::nullopt;
  Match match = {std::move(space), loops, *formula, *layout};
  match.ops.insert(op);
  for (const Expander::Step &step : expander.getSteps())
    match.ops.insert(step.element.value.getDefiningOp());
  if (!isBuildable(match) || isShared(match, expander.getSteps(), options.type))
    return std::nullopt;
  if (formula->statistics != Statistics::Given)
    findStatistics(match, expander.getSteps(), options.type);
  return match;
}

/// Whether `tensor` could be normalized to `scalar` in the loops of `op`.
static bool couldBeInput(Value tensor, linalg::LinalgOp op, Value scalar) {
  auto type = cast<ShapedType>(tensor.getType());
  auto result = cast<ShapedType>(op->getResultTypes().front());
  return isSupported(tensor) &&
         (type.getElementType() == scalar.getType() ||
          getWidth(tensor) < getWidth(scalar)) &&
         (!type.hasStaticShape() || !result.hasStaticShape() ||
          type.getNumElements() == result.getNumElements());
}

static std::optional<Match> matchScalar(linalg::LinalgOp op, Value scalar) {
  SmallVector<Value> sources = findCandidates(scalar);
  // A reshape is the input only if its sizes cannot be followed to its source.
  std::ranges::stable_partition(
      sources, [](Value source) { return !isReshape(source.getDefiningOp()); });
  Expander::Gathers gathers;
  std::optional<Match> uncentered;
  // A constant of equal elements may be a parameter, or a count or an epsilon.
  for (bool splatsAreNumbers : {false, true}) {
    for (Value source : sources) {
      if (!couldBeInput(source, op, scalar))
        continue;
      std::optional<Match> match = matchAbout(
          op, scalar,
          {source, cast<FloatType>(scalar.getType()), splatsAreNumbers},
          gathers);
      // Any norm is also the RMS norm of the deviations, so look further.
      if (match && match->formula.statistics != Statistics::Uncentered)
        return match;
      if (!uncentered)
        uncentered = std::move(match);
    }
  }
  return uncentered;
}

static bool couldBeOutput(Operation &op) {
  if (op.use_empty() || !isa<arith::AddFOp, arith::SubFOp, arith::MulFOp,
                             arith::DivFOp, arith::TruncFOp, math::FmaOp>(op))
    return false;
  // The op for narrower data would not compute in f64.
  return isa<FloatType>(op.getResult(0).getType()) &&
         isSupported(op.getResult(0)) &&
         !(isa<arith::TruncFOp>(op) && getWidth(op.getOperand(0)) > 32);
}

//===----------------------------------------------------------------------===//
// Rewriting
//===----------------------------------------------------------------------===//

/// The shortest decimal that rounds to an f32 `epsilon`, as its author wrote
/// it.
static double restoreEpsilon(double epsilon, Type type) {
  auto narrow = static_cast<float>(epsilon);
  if (type.isF64() || narrow != epsilon)
    return epsilon;
  char text[32];
  std::from_chars(text, std::to_chars(text, std::end(text), narrow).ptr,
                  epsilon);
  return epsilon;
}

static Results buildOp(ImplicitLocOpBuilder &b, const Match &match, Type type) {
  SmallVector<Value> operands;
  for (auto [element, shape] : getOperands(match))
    operands.push_back(
        element ? buildView(b, element->value, element->index, *shape)
                : Value());
  Value x = buildCast(b, operands[0], type);
  Value scale = operands[1], bias = operands[2];
  double epsilon = restoreEpsilon(match.formula.epsilon, type);
  EpsilonMode mode = match.formula.epsilonMode;
  ArrayRef<int64_t> axes = match.layout.axes;

  if (match.formula.statistics == Statistics::Given)
    return {BatchNormInferenceOp::create(b, x, operands[3], operands[4], scale,
                                         bias, axes, epsilon, mode),
            {},
            {},
            {}};
  if (match.layout.kind == Layout::Kind::Batch) {
    auto op = BatchNormOp::create(b, x, scale, bias, /*mask=*/Value(), axes,
                                  epsilon, mode);
    return {op.getOutput(), op.getMean(), op.getVariance(), op.getCount()};
  }
  if (match.layout.kind == Layout::Kind::Group) {
    int64_t groups = getSize(match.layout.statistics[1]).factor;
    auto op = GroupNormOp::create(b, x, scale, bias, /*communicator=*/Value(),
                                  groups, axes[0], epsilon, mode);
    return {op.getOutput(), op.getMean(), op.getVariance(), {}};
  }

  IntegerAttr first;
  DenseI64ArrayAttr listed;
  if (!match.layout.hasTrailingAxes())
    listed = b.getDenseI64ArrayAttr(axes);
  else if (axes.size() > 1)
    first = b.getI64IntegerAttr(axes[0]);
  if (match.formula.statistics == Statistics::Uncentered) {
    auto op = RMSNormOp::create(b, x, scale, bias, /*communicator=*/Value(),
                                first, listed, epsilon, mode);
    return {op.getOutput(), {}, op.getMeanSquare(), {}};
  }
  auto op = LayerNormOp::create(b, x, scale, bias, /*communicator=*/Value(),
                                first, listed, epsilon, mode);
  return {op.getOutput(), op.getMean(), op.getVariance(), {}};
}

/// The earliest of `root` and the statistics that the operands reach, so that a
/// running update in between can use the new op's statistics.
static Operation *choosePlace(Operation *root, const Match &match,
                              const DominanceInfo &dominance) {
  Operation *place = root;
  for (const Atom &statistic :
       llvm::concat<const Atom>(match.means, match.variances)) {
    Operation *op = statistic.value.getDefiningOp();
    if (op->getBlock() == place->getBlock() && op->isBeforeInBlock(place) &&
        llvm::all_of(getOperands(match), [&](const auto &operand) {
          return !operand.first ||
                 dominance.properlyDominates(operand.first->value, op);
        }))
      place = op;
  }
  return place;
}

/// `tensor`, whose element at `from` goes to `to`, in the given `type`.
static Value buildAs(ImplicitLocOpBuilder &b, Value tensor, const Index &from,
                     const Index &to, Type type) {
  tensor =
      buildCast(b, buildView(b, tensor, from, to), getElementTypeOrSelf(type));
  return b.createOrFold<tensor::CastOp>(type, tensor);
}

static void replaceStatistics(PatternRewriter &rewriter, const Match &match,
                              const Results &results,
                              const DominanceInfo &dominance) {
  ImplicitLocOpBuilder b(results.output.getLoc(), rewriter);
  auto replace = [&](Value old, Value fresh) {
    rewriter.replaceUsesWithIf(old, fresh, [&](OpOperand &use) {
      return dominance.properlyDominates(fresh, use.getOwner());
    });
  };
  for (auto [elements, statistic] : {std::pair(&match.means, results.mean),
                                     {&match.variances, results.variance}})
    for (const Atom &old : *elements)
      replace(old.value, buildAs(b, statistic, match.layout.statistics,
                                 old.index, old.value.getType()));
  for (const Atom &mean : match.means)
    if (auto moments = mean.value.getDefiningOp<MomentsOp>();
        moments && results.count &&
        moments.getInput() == match.formula.input.value)
      replace(moments.getCount(), results.count);
}

/// The result of `op`, or the last of the reshapes that follow it: they mostly
/// lead back to the shape of the input. `index` becomes the place in that.
static Value takeReshapes(linalg::LinalgOp op, Match &match, Index &index) {
  Value result = op->getResult(0);
  while (flattenAxes(index) != match.layout.input && result.hasOneUse() &&
         isReshape(*result.user_begin())) {
    Operation *reshape = *result.user_begin();
    std::optional<Index> next =
        match.space->reshape(reshape, index, reshape->getResult(0));
    if (!next || !canView(match.layout.input, *next))
      break;
    match.ops.insert(reshape);
    result = reshape->getResult(0);
    index = *next;
  }
  return result;
}

/// Feeds `output` to a body that goes on from `scalar`, as to an activation.
static void replaceScalar(PatternRewriter &rewriter, linalg::GenericOp op,
                          Value scalar, const Match &match, Value output) {
  ImplicitLocOpBuilder b(op.getLoc(), rewriter);
  output = buildView(b, output, match.layout.input, match.loops);
  SmallVector<AffineMap> maps = op.getIndexingMapsArray();
  Block *body = op.getBody();
  unsigned numInputs = op.getNumDpsInputs();
  rewriter.modifyOpInPlace(op, [&] {
    body->insertArgument(numInputs, scalar.getType(), op.getLoc());
  });
  rewriter.replaceAllUsesWith(scalar, body->getArgument(numInputs));
  for (Operation &step : llvm::make_early_inc_range(llvm::reverse(*body)))
    if (isOpTriviallyDead(&step))
      rewriter.eraseOp(&step);

  rewriter.modifyOpInPlace(op, [&] {
    op.getInputsMutable().append(output);
    maps.insert(maps.begin() + numInputs,
                b.getMultiDimIdentityMap(op.getNumLoops()));
    for (unsigned input : llvm::reverse(llvm::seq(numInputs))) {
      if (body->getArgument(input).use_empty()) {
        body->eraseArgument(input);
        op.getInputsMutable().erase(input);
        maps.erase(maps.begin() + input);
      }
    }
    op.setIndexingMapsAttr(b.getAffineMapArrayAttr(maps));
  });
}

/// Where `op` puts `scalar`, if that is all it does.
static std::optional<Index> getResultIndex(linalg::LinalgOp op, Value scalar,
                                           const Match &match) {
  if (op->getNumResults() != 1 ||
      op.getBlock()->getTerminator()->getOperand(0) != scalar)
    return std::nullopt;
  std::optional<Index> index =
      getOperandIndex(op, *op.getDpsInitOperand(0), match.loops);
  return index && canView(match.layout.input, *index) ? index : std::nullopt;
}

static LogicalResult rewrite(PatternRewriter &rewriter, linalg::LinalgOp op,
                             Value scalar, Match &match) {
  std::optional<Index> index = getResultIndex(op, scalar, match);
  auto generic = dyn_cast<linalg::GenericOp>(op.getOperation());
  if (!index && !generic)
    return failure();

  Value result = index ? takeReshapes(op, match, *index) : Value();
  DominanceInfo dominance;
  rewriter.setInsertionPoint(choosePlace(op, match, dominance));
  ImplicitLocOpBuilder b(rewriter.getFusedLoc(llvm::map_to_vector(
                             match.ops, std::mem_fn(&Operation::getLoc))),
                         rewriter);
  Results results = buildOp(b, match, scalar.getType());
  replaceStatistics(rewriter, match, results, dominance);
  if (index)
    rewriter.replaceAllUsesWith(result,
                                buildAs(b, results.output, match.layout.input,
                                        *index, result.getType()));
  else
    replaceScalar(rewriter, generic, scalar, match, results.output);
  return success();
}

namespace {
struct RaiseNormalization : OpInterfaceRewritePattern<linalg::LinalgOp> {
  using OpInterfaceRewritePattern::OpInterfaceRewritePattern;

  LogicalResult matchAndRewrite(linalg::LinalgOp op,
                                PatternRewriter &rewriter) const override {
    if (op->use_empty() || !op.hasPureTensorSemantics() ||
        op.getNumReductionLoops() > 0 ||
        llvm::is_contained(op.getStaticLoopRanges(), 0))
      return failure();

    // From the end, so as to take in the scale and the bias.
    for (Operation &step : llvm::reverse(*op.getBlock()))
      if (couldBeOutput(step))
        if (auto match = matchScalar(op, step.getResult(0)))
          return rewrite(rewriter, op, step.getResult(0), *match);
    return rewriter.notifyMatchFailure(op, "computes no normalization");
  }
};

struct RaisePass : norm::impl::RaisePassBase<RaisePass> {
  void runOnOperation() override {
    simplifySizes(getOperation());
    // A dead op must not count as a reader.
    (void)applyPatternsOnly(getOperation(), RewritePatternSet(&getContext()));
    RewritePatternSet patterns(&getContext());
    populateRaisePatterns(patterns);
    if (failed(applyPatternsOnly(getOperation(), std::move(patterns))))
      return signalPassFailure();
    remarkOnNearMisses(getOperation());
  }
};
} // namespace

void norm::populateRaisePatterns(RewritePatternSet &patterns) {
  patterns.add<RaiseNormalization>(patterns.getContext());
}
