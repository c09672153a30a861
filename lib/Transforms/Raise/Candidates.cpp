//===- Candidates.cpp - Where a normalization may start -------------------===//

#include "Candidates.h"

#include "Index.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"

using namespace mlir;
using namespace mlir::norm::symbolic;

/// The formula has two sums and two products. The rest is for spellings that
/// correct the mean, add 0 or multiply by 1.
constexpr int kMaxOperations = 8;
/// How many scalars and tensors a search visits.
constexpr size_t kMaxVisits = 256;

/// The operand of a linalg op that `value` is an element of, or null.
static OpOperand *getOperand(Value value) {
  auto argument = dyn_cast<BlockArgument>(value);
  auto op = dyn_cast_if_present<linalg::LinalgOp>(
      argument ? argument.getOwner()->getParentOp() : nullptr);
  return op ? op.getMatchingOpOperand(argument) : nullptr;
}

/// The scalar or tensor that `value` has its elements from, at most with
/// another sign or precision. Null if it computes them, or has no known source.
static Value getOrigin(Value value) {
  if (OpOperand *operand = getOperand(value))
    return operand->get();
  Operation *op = value.getDefiningOp();
  if (auto linalgOp = dyn_cast_if_present<linalg::LinalgOp>(op)) {
    // A loop of one turn reduces nothing.
    SmallVector<unsigned> reductions;
    linalgOp.getReductionDims(reductions);
    for (unsigned loop : reductions)
      if (linalgOp.getStaticLoopRanges()[loop] != 1)
        return {};
    return linalgOp.getBlock()->getTerminator()->getOperand(
        cast<OpResult>(value).getResultNumber());
  }
  if (isReshape(op) ||
      (isa_and_present<arith::ExtFOp, arith::NegFOp, arith::TruncFOp,
                       tensor::ExtractOp, tensor::FromElementsOp>(op) &&
       op->getNumOperands() > 0))
    return op->getOperand(0);
  return {};
}

/// Whether `value` may be the same for several elements of its reader. It is
/// not if it depends on a tensor that nothing on the way has broadcast.
static bool mayBeShared(Value value) {
  SetVector<Value> sources;
  sources.insert(value);
  for (size_t i = 0; i < std::min(sources.size(), kMaxVisits); ++i) {
    Value source = sources[i];
    auto tensor = dyn_cast<RankedTensorType>(source.getType());
    Operation *op = source.getDefiningOp();
    if (OpOperand *operand = getOperand(source)) {
      if (cast<linalg::LinalgOp>(operand->getOwner())
              .getMatchingIndexingMap(operand)
              .isPermutation())
        sources.insert(operand->get());
    } else if (tensor && (tensor.getRank() == 0 ||
                          llvm::is_contained(tensor.getShape(), 1))) {
      // It may stand for a broadcast along an axis of size 1.
    } else if (tensor && !op) {
      return false;
    } else if (isa_and_present<linalg::LinalgOp>(op) || isReshape(op)) {
      if (Value origin = getOrigin(source))
        sources.insert(origin);
    } else if (op && !tensor && op->hasTrait<OpTrait::Elementwise>()) {
      sources.insert_range(op->getOperands());
    }
  }
  return true;
}

static bool hasRootAsFactor(Value value) {
  SetVector<Value> factors;
  factors.insert(value);
  for (size_t i = 0; i < std::min(factors.size(), kMaxVisits); ++i) {
    Operation *op = factors[i].getDefiningOp();
    if (isa_and_present<math::SqrtOp, math::RsqrtOp, math::PowFOp>(op))
      return true;
    if (Value origin = getOrigin(factors[i]))
      factors.insert(origin);
    else if (isa_and_present<arith::MulFOp, arith::DivFOp, arith::MaximumFOp,
                             arith::MinimumFOp, arith::SelectOp>(op))
      factors.insert_range(op->getOperands());
  }
  return false;
}

SmallVector<Value> mlir::norm::symbolic::findCandidates(Value scalar) {
  struct Path {
    Value value;
    int operations = 0;
    bool hasRoot = false;
  };
  std::deque<Path> paths = {{scalar}};
  DenseSet<std::pair<Value, int>> seen;
  SmallVector<Value> candidates;
  while (!paths.empty() && seen.size() < kMaxVisits) {
    Path path = paths.front();
    paths.pop_front();
    if (!seen.insert({path.value, path.hasRoot}).second)
      continue;
    if (path.hasRoot && isa<RankedTensorType>(path.value.getType()))
      candidates.push_back(path.value);
    if (Value origin = getOrigin(path.value)) {
      paths.push_front({origin, path.operations, path.hasRoot});
      continue;
    }

    Operation *op = path.value.getDefiningOp();
    if (!op || path.operations == kMaxOperations)
      continue;
    auto add = [&](unsigned term) {
      paths.push_back(
          {op->getOperand(term), path.operations + 1, path.hasRoot});
    };
    auto multiply = [&](unsigned term) {
      Value factor = op->getOperand(1 - term);
      paths.push_back(
          {op->getOperand(term), path.operations + 1,
           path.hasRoot || (hasRootAsFactor(factor) && mayBeShared(factor))});
    };
    if (isa<arith::AddFOp, arith::SubFOp>(op)) {
      add(0);
      add(1);
    }
    if (isa<arith::MulFOp, arith::DivFOp, math::FmaOp>(op))
      multiply(0);
    if (isa<arith::MulFOp, math::FmaOp>(op))
      multiply(1);
    if (isa<math::FmaOp>(op))
      add(2);
  }
  return candidates;
}
