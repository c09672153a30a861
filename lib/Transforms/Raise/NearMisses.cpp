//===- NearMisses.cpp - What looks like a normalization -------------------===//

#include "NearMisses.h"

#include "Expander.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;
using namespace mlir::norm::symbolic;

/// How many scalars and tensors a search visits.
constexpr size_t kMaxVisits = 32;

static bool isRoot(Operation *op) {
  APFloat exponent(0.0);
  return isa<math::SqrtOp, math::RsqrtOp>(op) ||
         (isa<math::PowFOp>(op) &&
          matchPattern(op->getOperand(1), m_ConstantFloat(&exponent)) &&
          abs(exponent).isExactlyValue(0.5));
}

static int64_t countAxes(ArrayRef<int64_t> shape) {
  return std::ssize(shape) - llvm::count(shape, 1);
}

/// The results of reductions that `scalar`, in the body of `op`, is made from.
static SmallVector<Value> findReductions(linalg::LinalgOp op, Value scalar) {
  SetVector<Value> scalars;
  scalars.insert(scalar);
  SmallVector<Value> tensors;
  for (size_t i = 0; i < std::min(scalars.size(), kMaxVisits); ++i) {
    Value step = scalars[i];
    if (step.getParentBlock() != op.getBlock())
      continue;
    if (auto argument = dyn_cast<BlockArgument>(step))
      tensors.push_back(op.getMatchingOpOperand(argument)->get());
    else
      scalars.insert_range(step.getDefiningOp()->getOperands());
  }
  return llvm::filter_to_vector(getSources(tensors), isReduction);
}

namespace {
/// How a root comes to scale a tensor.
enum class Path : uint8_t { None, Direct, ThroughSum };
} // namespace

/// Looks for a product with `root` in a nest of more than `axes` loops.
static Path findProduct(Value root, int64_t axes) {
  SmallVector<std::pair<Value, Path>> values = {{root, Path::Direct}};
  for (size_t i = 0; i < std::min(values.size(), kMaxVisits); ++i) {
    auto [value, path] = values[i];
    for (OpOperand &use : value.getUses()) {
      Operation *user = use.getOwner();
      auto parent = dyn_cast<linalg::LinalgOp>(user->getParentOp());
      if (auto op = dyn_cast<linalg::LinalgOp>(user)) {
        if (op.isDpsInput(&use) && op.getNumReductionLoops() == 0)
          values.emplace_back(op.getMatchingBlockArgument(&use), path);
      } else if (parent && isa<linalg::YieldOp>(user)) {
        if (parent.hasPureTensorSemantics())
          values.emplace_back(parent->getResult(use.getOperandNumber()), path);
      } else if (parent && isa<arith::MulFOp, arith::DivFOp>(user) &&
                 countAxes(parent.getStaticLoopRanges()) > axes) {
        return path;
      } else if (isReshape(user) ||
                 (parent && user->hasTrait<OpTrait::Elementwise>())) {
        values.emplace_back(user->getResult(0),
                            isa<arith::AddFOp>(user) ? Path::ThroughSum : path);
      }
    }
  }
  return Path::None;
}

/// Why `radicand`, which has a mean of squares, makes no norm.
static StringRef explain(const Polynomial &radicand) {
  const Term &squares = *findSecondMoment(radicand);
  bool isNumber = squares.factors.size() == 1;
  if (isNumber && squares.coefficient > 1 && squares.coefficient <= 2)
    return "its variance is divided by less than the count, as an unbiased one "
           "is";
  if (!isNumber || squares.coefficient != 1)
    return "its sum of squares is not divided by the count";
  if (radicand.contains(
          [](const Atom &atom) { return atom.kind == Atom::Kind::Element; }))
    return "its epsilon is not a constant";
  if (radicand.getConstantTerm() < 0)
    return "its epsilon is negative";
  return "its statistics are not those of the tensor that it scales, over the "
         "same axes and in the same precision";
}

static StringRef explain(linalg::LinalgOp op, Value root,
                         ArrayRef<Value> reductions) {
  Expander::Gathers gathers;
  for (Value reduction : reductions) {
    for (Value subject : getSources(reduction.getDefiningOp()->getOperands())) {
      IndexSpace space;
      Expander expander(space, gathers,
                        {subject, cast<FloatType>(root.getType()),
                         /*splatsAreNumbers=*/true});
      std::optional<Polynomial> expansion =
          expander.expand(op, space.createLoops(op), root);
      const Polynomial *radicand = nullptr;
      if (expansion && expansion->contains([&](const Atom &atom) {
            radicand = atom.operand.get();
            return radicand && findSecondMoment(*radicand);
          }))
        return explain(*radicand);
    }
  }
  return "its root is not that of a biased variance or a mean square, with a "
         "constant epsilon";
}

void mlir::norm::symbolic::remarkOnNearMisses(Operation *root) {
  root->walk([](Operation *step) {
    auto op = dyn_cast_if_present<linalg::LinalgOp>(step->getParentOp());
    if (!op || !isRoot(step) || op.getNumReductionLoops() > 0 ||
        !isa<FloatType>(step->getResult(0).getType()))
      return;
    SmallVector<Value> reductions = findReductions(op, step->getOperand(0));
    if (reductions.empty())
      return;
    auto statistic = cast<ShapedType>(reductions.front().getType());
    Path path =
        findProduct(step->getResult(0), countAxes(statistic.getShape()));
    if (path != Path::None)
      emitRemark(step->getLoc(), "this looks like a norm, but ")
          << (path == Path::ThroughSum
                  ? "its epsilon is added outside the root"
                  : explain(op, step->getResult(0), reductions));
  });
}
