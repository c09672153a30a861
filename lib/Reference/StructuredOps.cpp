//===- StructuredOps.cpp - Linalg's structured ops on estimates -----------===//

#include "Evaluate.h"
#include "Statistic.h"

#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Dialect/Utils/IndexingUtils.h"

#include <atomic>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

namespace {
/// A structured op's region as straight-line code on numbered registers. The
/// first registers are the block's arguments.
struct Body {
  struct Step {
    ScalarFunction function;
    SmallVector<unsigned, 3> operands;
    unsigned result;
  };

  static Expected<Body> compile(Block &block, const Environment &values);

  void run(MutableArrayRef<Estimate> registers, ArrayRef<int64_t> point) const {
    for (auto [result, loop] : loopIndices)
      registers[result] = {static_cast<long double>(point[loop])};
    SmallVector<Estimate, 4> operands;
    for (const Step &step : steps) {
      operands.clear();
      for (unsigned operand : step.operands)
        operands.push_back(registers[operand]);
      registers[step.result] = step.function(operands);
    }
  }

  /// Holds the scalars that the region takes from outside.
  SmallVector<Estimate> initialRegisters;
  /// The register and the loop of each `linalg.index`.
  SmallVector<std::pair<unsigned, unsigned>> loopIndices;
  SmallVector<Step> steps;
  SmallVector<unsigned> yielded;
};

/// Finds the element of an operand that a point of the loops selects.
class Access {
public:
  Access(AffineMap map, ArrayRef<int64_t> shape) {
    for (auto [index, size] : llvm::zip_equal(map.getResults(), shape)) {
      auto loop = dyn_cast<AffineDimExpr>(index);
      axes.push_back({index, loop ? int64_t{loop.getPosition()} : -1, size});
    }
  }

  /// Returns nothing if that is outside the operand.
  std::optional<int64_t> locate(ArrayRef<int64_t> point) const {
    int64_t position = 0;
    for (const Axis &axis : axes) {
      int64_t index =
          axis.loop >= 0 ? point[axis.loop] : evaluate(axis.index, point);
      if (index < 0 || index >= axis.size)
        return std::nullopt;
      position = position * axis.size + index;
    }
    return position;
  }

private:
  static int64_t evaluate(AffineExpr index, ArrayRef<int64_t> point);

  struct Axis {
    AffineExpr index;
    /// The loop that is the index, or -1 if it is a longer expression.
    int64_t loop;
    int64_t size;
  };
  SmallVector<Axis> axes;
};
} // namespace

int64_t Access::evaluate(AffineExpr index, ArrayRef<int64_t> point) {
  if (auto loop = dyn_cast<AffineDimExpr>(index))
    return point[loop.getPosition()];
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return constant.getValue();
  auto binary = cast<AffineBinaryOpExpr>(index);
  int64_t a = evaluate(binary.getLHS(), point);
  int64_t b = evaluate(binary.getRHS(), point);
  switch (binary.getKind()) {
  case AffineExprKind::Add:
    return a + b;
  case AffineExprKind::Mul:
    return a * b;
  case AffineExprKind::Mod:
    return b > 0 ? llvm::mod(a, b) : -1;
  case AffineExprKind::FloorDiv:
    return b > 0 ? llvm::divideFloorSigned(a, b) : -1;
  default:
    return b > 0 ? llvm::divideCeilSigned(a, b) : -1;
  }
}

Expected<Body> Body::compile(Block &block, const Environment &values) {
  Body body;
  DenseMap<Value, unsigned> registers;
  auto getRegister = [&](Value value) {
    auto [entry, isNew] = registers.try_emplace(value, registers.size());
    if (isNew)
      body.initialRegisters.push_back(value.getParentBlock() == &block
                                          ? Estimate::getUnbounded()
                                          : values.at(value).at(0));
    return entry->second;
  };
  for (Value argument : block.getArguments())
    getRegister(argument);

  for (Operation &op : block.without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(op)) {
      body.loopIndices.emplace_back(getRegister(index), index.getDim());
      continue;
    }
    // A program whose assertion fails has no results to compare.
    if (isa<cf::AssertOp>(op))
      continue;
    ValueRange operands = op.getOperands();
    ScalarFunction function;
    if (auto element = dyn_cast<tensor::ExtractOp>(op)) {
      operands = element.getIndices();
      function = [tensor = values.at(element.getTensor())](
                     ArrayRef<Estimate> at) { return extract(tensor, at); };
    } else if (auto dim = dyn_cast<tensor::DimOp>(op);
               dim && values.count(dim.getSource())) {
      operands = operands.drop_front();
      function = [shape = values.at(dim.getSource()).shape](
                     ArrayRef<Estimate> at) -> Estimate {
        if (!at[0].isExact() || at[0].value < 0 || at[0].value >= shape.size())
          return Estimate::getUnbounded();
        return {
            static_cast<long double>(shape[static_cast<size_t>(at[0].value)])};
      };
    } else if (llvm::none_of(op.getResultTypes(), llvm::IsaPred<ShapedType>)) {
      function = getScalarFunction(&op);
    }
    if (!function)
      return refuse(&op);
    body.steps.push_back({std::move(function),
                          llvm::map_to_vector<3>(operands, getRegister),
                          getRegister(op.getResult(0))});
  }
  body.yielded =
      llvm::map_to_vector(block.getTerminator()->getOperands(), getRegister);
  return body;
}

static Shape getLoopSizes(linalg::LinalgOp op, const Environment &values) {
  Shape operandSizes;
  for (Value operand : op->getOperands())
    operandSizes.append(values.at(operand).shape);
  return Shape(op.getShapesToLoopsMap().compose(operandSizes));
}

/// If the body adds terms to `init`, it may do so in any order. Gives what that
/// is allowed for each unit of a term's magnitude, as for `norm.sum`.
static double getReorderingError(linalg::LinalgOp op, OpOperand &init) {
  Operation *update = op.getMatchingYieldValue(&init)->get().getDefiningOp();
  if (!isa_and_present<arith::AddFOp, arith::SubFOp>(update) ||
      op.getMatchingIndexingMap(&init).isPermutation() ||
      !llvm::is_contained(update->getOperands(),
                          op.getMatchingBlockArgument(&init)))
    return 0;
  return 32 * Precision(init.get()).u;
}

Expected<Tensors> reference::evaluateStructuredOp(linalg::LinalgOp op,
                                                  const Environment &values) {
  if (!op.hasPureTensorSemantics())
    return refuse(op, "it does not work on tensors");
  Expected<Body> body = Body::compile(*op.getBlock(), values);
  if (!body)
    return body.takeError();

  auto getAccess = [&](OpOperand &operand) {
    return Access(op.getMatchingIndexingMap(&operand),
                  values.at(operand.get()).shape);
  };
  SmallVector<std::pair<const Tensor *, Access>> inputs;
  for (OpOperand *input : op.getDpsInputOperands())
    inputs.emplace_back(&values.at(input->get()), getAccess(*input));

  SmallVector<std::pair<Storage, Access>> outputs;
  SmallVector<double> reorderingErrors;
  bool writesOnce = true;
  for (OpOperand &init : op.getDpsInitsMutable()) {
    Expected<Storage> storage = Storage::copy(values.at(init.get()));
    if (!storage)
      return storage.takeError();
    outputs.emplace_back(std::move(*storage), getAccess(init));
    reorderingErrors.push_back(getReorderingError(op, init));
    writesOnce &= op.getMatchingIndexingMap(&init).isPermutation();
  }

  auto holdsIntegers = [&](size_t output) {
    return getElementTypeOrSelf(op.getDpsInits()[output]).isInteger();
  };
  bool isValueWithIndex = !writesOnce && outputs.size() == 2 &&
                          holdsIntegers(0) != holdsIntegers(1);
  size_t valueOutput = isValueWithIndex && holdsIntegers(0);

  Shape sizes = getLoopSizes(op, values);
  size_t arguments = op.getBlock()->getNumArguments();
  auto visit = [&](ArrayRef<int64_t> point,
                   MutableArrayRef<Estimate> registers) {
    size_t argument = 0;
    for (const auto &[tensor, access] : inputs) {
      std::optional<int64_t> position = access.locate(point);
      if (!position)
        return false;
      registers[argument++] = tensor->at(*position);
    }
    SmallVector<Estimate *, 4> targets;
    for (const auto &[storage, access] : outputs) {
      std::optional<int64_t> position = access.locate(point);
      if (!position)
        return false;
      targets.push_back(&storage[*position]);
      if (argument < arguments)
        registers[argument++] = *targets.back();
    }
    body->run(registers, point);
    for (auto [target, yielded, error] :
         llvm::zip_equal(targets, body->yielded, reorderingErrors)) {
      const Estimate &next = registers[yielded];
      *target =
          next.widen(scaleBound(error, std::fabs(next.value - target->value)));
    }
    // Which index goes with a NaN depends on the order of the terms.
    if (isValueWithIndex && std::isnan(targets[valueOutput]->value))
      *targets[1 - valueOutput] = Estimate::getUnbounded();
    return true;
  };

  std::atomic<bool> isInBounds = true;
  auto visitRange = [&](int64_t begin, int64_t end) {
    if (begin == end)
      return;
    SmallVector<Estimate> registers = body->initialRegisters;
    SmallVector<int64_t> point = delinearize(begin, computeStrides(sizes));
    for (int64_t i = begin; i < end && isInBounds; ++i) {
      if (!visit(point, registers))
        isInBounds = false;
      for (int64_t loop = std::ssize(sizes) - 1;
           loop >= 0 && ++point[loop] == sizes[loop]; --loop)
        point[loop] = 0;
    }
  };
  if (writesOnce)
    forEachRange(llvm::product_of(sizes), visitRange);
  else
    visitRange(0, llvm::product_of(sizes));
  if (!isInBounds)
    return refuse(op, "its loops run past the end of an operand");

  return llvm::map_to_vector<4>(
      outputs, [](const auto &output) { return output.first.getTensor(); });
}
