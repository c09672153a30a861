//===- Interpreter.cpp - Functions, constants and reshapes ----------------===//

#include "Evaluate.h"

#include "Support/Constants.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/SymbolTable.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

namespace {
/// One call of a function.
class Frame {
public:
  Frame(func::FuncOp function, const Frame *caller, AllGather allGather)
      : function(function), caller(caller), allGather(allGather) {}

  /// Gives the operands of the block's terminator.
  Expected<Tensors> run(Block &block, Tensors arguments);

private:
  Expected<Tensors> evaluate(Operation *op);
  Expected<Tensors> evaluateCall(func::CallOp op);
  Expected<Tensors> evaluateFor(scf::ForOp op);
  Expected<Tensors> evaluateWhile(scf::WhileOp op);
  Expected<Tensors> evaluateIf(scf::IfOp op);
  Expected<Tensors> evaluateSoftmax(linalg::SoftmaxOp op);
  Expected<Tensors> evaluateDense(arith::ConstantOp op);
  Expected<Tensors> evaluateElementwise(Operation *op);
  Expected<Tensors> reshape(Operation *op, const Shape &shape);
  Expected<Tensors> slice(tensor::ExtractSliceOp op);

  Tensors lookUp(ValueRange operands) const {
    return llvm::map_to_vector<4>(
        operands, [&](Value operand) { return values.at(operand); });
  }
  SmallVector<Estimate> getScalars(ValueRange operands) const {
    return llvm::map_to_vector(
        operands, [&](Value operand) { return values.at(operand).at(0); });
  }
  Shape getSizes(ArrayRef<OpFoldResult> sizes) const;

  func::FuncOp function;
  const Frame *caller;
  AllGather allGather;
  Environment values;
};
} // namespace

Shape Frame::getSizes(ArrayRef<OpFoldResult> sizes) const {
  Shape shape;
  for (OpFoldResult size : sizes) {
    auto value = dyn_cast<Value>(size);
    shape.push_back(value ? values.at(value).at(0).value
                          : getConstant(cast<Attribute>(size)).value);
  }
  return shape;
}

Expected<Tensors> Frame::reshape(Operation *op, const Shape &shape) {
  const Tensor &source = values.at(op->getOperand(0));
  if (computeByteSize(shape, 1) != source.getNumElements())
    return refuse(op, "it changes the number of elements");
  return Tensors{{shape, source.at}};
}

Expected<Tensors> Frame::slice(tensor::ExtractSliceOp op) {
  const Tensor &source = values.at(op.getSource());
  Shape starts = getSizes(op.getMixedOffsets()),
        sizes = getSizes(op.getMixedSizes()),
        steps = getSizes(op.getMixedStrides()), shape;
  for (auto [axis, start, size, step, whole] :
       llvm::enumerate(starts, sizes, steps, source.shape)) {
    long double last = start + (size - 1.0L) * step;
    if (size < 0 || (size > 0 && (start < 0 || start >= whole || last < 0 ||
                                  last >= whole)))
      return refuse(op, "it reaches outside its source");
    if (!op.getDroppedDims().test(axis))
      shape.push_back(size);
  }
  return Tensors{
      {shape, [=](int64_t index) {
         int64_t place = 0, stride = 1;
         for (size_t axis : llvm::reverse(llvm::seq(sizes.size()))) {
           place += (starts[axis] + index % sizes[axis] * steps[axis]) * stride;
           index /= sizes[axis];
           stride *= source.shape[axis];
         }
         return source.at(place);
       }}};
}

Expected<Tensors> Frame::evaluateCall(func::CallOp op) {
  auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
      op, op.getCalleeAttr());
  if (callee.isExternal())
    return refuse(op, "its callee has no body");
  for (const Frame *frame = this; frame; frame = frame->caller)
    if (frame->function == callee)
      return refuse(op, "it is recursive");
  return Frame(callee, this, allGather)
      .run(callee.front(), lookUp(op.getOperands()));
}

/// Whether `condition` holds. Within its allowance it may be either.
static Expected<bool> decide(Operation *op, const Tensor &condition) {
  Estimate holds = condition.at(0);
  if (!holds.isExact())
    return refuse(op, "rounding errors could change its condition");
  return holds.value != 0;
}

Expected<Tensors> Frame::evaluateFor(scf::ForOp op) {
  SmallVector<Estimate> range =
      getScalars({op.getLowerBound(), op.getUpperBound(), op.getStep()});
  if (!llvm::all_of(range, std::mem_fn(&Estimate::isExact)))
    return refuse(op, "rounding errors could change its bounds");
  if (range[2].value <= 0 ||
      (op.getUnsignedCmp() && (range[0].value < 0 || range[1].value < 0)))
    return refuse(op, "its step or its bounds are out of range");
  Tensors carried = lookUp(op.getInitArgs());
  for (Estimate index = range[0]; index.value < range[1].value;
       index.value += range[2].value) {
    carried.insert(carried.begin(), Tensor::getSplat({}, index));
    if (llvm::Error error =
            run(*op.getBody(), std::move(carried)).moveInto(carried))
      return error;
  }
  return carried;
}

Expected<Tensors> Frame::evaluateWhile(scf::WhileOp op) {
  Tensors carried = lookUp(op.getInits());
  for (;;) {
    if (llvm::Error error =
            run(*op.getBeforeBody(), std::move(carried)).moveInto(carried))
      return error;
    Expected<bool> goesOn = decide(op, carried.front());
    if (!goesOn)
      return goesOn.takeError();
    carried.erase(carried.begin());
    if (!*goesOn)
      return carried;
    if (llvm::Error error =
            run(*op.getAfterBody(), std::move(carried)).moveInto(carried))
      return error;
  }
}

Expected<Tensors> Frame::evaluateIf(scf::IfOp op) {
  Expected<bool> holds = decide(op, values.at(op.getCondition()));
  if (!holds)
    return holds.takeError();
  Block *taken = *holds ? op.thenBlock() : op.elseBlock();
  return taken ? run(*taken, {}) : Tensors();
}

/// Upstream's decomposition is all the definition that the op has.
Expected<Tensors> Frame::evaluateSoftmax(linalg::SoftmaxOp op) {
  Type type = getElementTypeOrSelf(op.getInput());
  if (!op.hasPureTensorSemantics() || !isa<FloatType>(type) ||
      type != getElementTypeOrSelf(op.getOutput()))
    return refuse(op);
  Block block;
  block.addArguments(op->getOperandTypes(), {op.getLoc(), op.getLoc()});
  OpBuilder b(op.getContext());
  b.setInsertionPointToEnd(&block);
  linalg::SoftmaxOp copy = b.cloneWithoutRegions(op);
  copy->setOperands(block.getArguments());
  func::ReturnOp::create(b, op.getLoc(), *copy.decomposeOperation(b));
  copy.erase();
  return Frame(function, this, allGather).run(block, lookUp(op->getOperands()));
}

Expected<Tensors> Frame::evaluateDense(arith::ConstantOp op) {
  DenseElementsAttr dense = getDenseElements(op.getValue());
  if (!dense || !dense.getElementType().isIntOrIndexOrFloat())
    return refuse(op, "its value is not a dense array of numbers");
  ArrayRef<int64_t> shape = dense.getType().getShape();
  if (dense.isSplat())
    return Tensors{
        Tensor::getSplat(shape, getConstant(dense.getSplatValue<Attribute>()))};
  Expected<Storage> storage = Storage::allocate(shape);
  if (!storage)
    return storage.takeError();
  for (auto [index, element] : llvm::enumerate(dense.getValues<Attribute>()))
    (*storage)[index] = getConstant(element);
  return Tensors{storage->getTensor()};
}

Expected<Tensors> Frame::evaluateElementwise(Operation *op) {
  ScalarFunction function = getScalarFunction(op);
  if (!function)
    return refuse(op);
  Tensors operands = lookUp(op->getOperands());
  Shape shape = operands.empty() ? Shape() : operands.back().shape;
  for (const Tensor &operand : operands)
    if (!operand.shape.empty() && operand.shape != shape)
      return refuse(op, "its operands differ in shape");
  return Tensors{{shape, [=](int64_t index) {
                    SmallVector<Estimate, 3> x;
                    // A select may have one condition for a whole tensor.
                    for (const Tensor &operand : operands)
                      x.push_back(
                          operand.at(operand.shape.empty() ? 0 : index));
                    return function(x);
                  }}};
}

Expected<Tensors> Frame::evaluate(Operation *op) {
  if (isa_and_present<NormDialect>(op->getDialect()))
    return evaluateNormOp(op, values, allGather);
  auto scalar = [](const Estimate &value) {
    return Tensors{Tensor::getSplat({}, value)};
  };
  return llvm::TypeSwitch<Operation *, Expected<Tensors>>(op)
      .Case(
          [&](linalg::LinalgOp op) { return evaluateStructuredOp(op, values); })
      .Case([&](linalg::SoftmaxOp op) { return evaluateSoftmax(op); })
      .Case([&](func::CallOp op) { return evaluateCall(op); })
      .Case([&](scf::ForOp op) { return evaluateFor(op); })
      .Case([&](scf::WhileOp op) { return evaluateWhile(op); })
      .Case([&](scf::IfOp op) { return evaluateIf(op); })
      .Case([&](arith::ConstantOp op) {
        return isa<TensorType>(op.getType()) ? evaluateDense(op)
                                             : evaluateElementwise(op);
      })
      .Case([&](cf::AssertOp op) -> Expected<Tensors> {
        if (values.at(op.getArg()).at(0).value == 0)
          return refuse(op, "it fails: " + op.getMsg());
        return Tensors();
      })
      .Case([&](tensor::EmptyOp op) {
        return Tensors{Tensor::getSplat(getSizes(op.getMixedSizes()),
                                        Estimate::getUnbounded())};
      })
      .Case([&](tensor::DimOp op) {
        Shape sizes = values.at(op.getSource()).shape;
        Tensor shape{{std::ssize(sizes)}, [&](int64_t axis) {
                       return Estimate{static_cast<long double>(sizes[axis])};
                     }};
        return scalar(extract(shape, getScalars(op.getIndex())));
      })
      .Case([&](tensor::ExtractOp op) {
        return scalar(
            extract(values.at(op.getTensor()), getScalars(op.getIndices())));
      })
      .Case([&](tensor::ExtractSliceOp op) { return slice(op); })
      .Case([&](tensor::FromElementsOp op) {
        return Tensors{{Shape(op.getType().getShape()),
                        [elements = getScalars(op.getElements())](
                            int64_t index) { return elements[index]; }}};
      })
      .Case([&](tensor::CastOp op) { return lookUp(op.getSource()); })
      .Case([&](tensor::ExpandShapeOp op) {
        return reshape(op, getSizes(op.getMixedOutputShape()));
      })
      .Case([&](tensor::CollapseShapeOp op) {
        ArrayRef<int64_t> sizes = values.at(op.getSrc()).shape;
        Shape shape;
        for (const ReassociationIndices &axes : op.getReassociationIndices())
          shape.push_back(llvm::product_of(sizes.slice(axes[0], axes.size())));
        return reshape(op, shape);
      })
      .Case([&](tensor::ReshapeOp op) {
        const Tensor &sizes = values.at(op.getShape());
        Shape shape;
        for (int64_t axis = 0; axis < sizes.getNumElements(); ++axis)
          shape.push_back(sizes.at(axis).value);
        return reshape(op, shape);
      })
      .Default([&](Operation *op) { return evaluateElementwise(op); });
}

/// Whether a result is worth computing ahead of its readers. The others are
/// stored already, or cost nothing, or are read just once to be compared.
static bool needsStorage(Value result) {
  Operation *op = result.getDefiningOp();
  return (isa_and_present<NormDialect>(op->getDialect()) ||
          op->hasTrait<OpTrait::Elementwise>()) &&
         !llvm::all_of(result.getUsers(), llvm::IsaPred<func::ReturnOp>);
}

static bool isLastUse(Value value, Operation *op) {
  // A loop's body needs the values from outside it again.
  return value.getParentBlock() == op->getBlock() &&
         llvm::none_of(value.getUsers(), [&](Operation *user) {
           Operation *sibling = op->getBlock()->findAncestorOpInBlock(*user);
           return !sibling || op->isBeforeInBlock(sibling);
         });
}

Expected<Tensors> Frame::run(Block &block, Tensors arguments) {
  for (auto [argument, tensor] :
       llvm::zip_equal(block.getArguments(), arguments))
    values[argument] = std::move(tensor);

  for (Operation &op : block.without_terminator()) {
    Expected<Tensors> results = evaluate(&op);
    if (!results)
      return results.takeError();
    for (auto [result, tensor] : llvm::zip_equal(op.getResults(), *results)) {
      if (needsStorage(result)) {
        Expected<Storage> storage = Storage::copy(tensor);
        if (!storage)
          return storage.takeError();
        tensor.at = storage->getTensor().at;
      }
      values[result] = std::move(tensor);
    }
    for (Value operand : op.getOperands())
      if (isLastUse(operand, &op))
        values.erase(operand);
  }
  if (!isa<func::ReturnOp, scf::ConditionOp, scf::YieldOp>(
          block.getTerminator()))
    return refuse(block.getTerminator());
  return lookUp(block.getTerminator()->getOperands());
}

Expected<Tensors> reference::evaluateFunction(func::FuncOp function,
                                              Tensors arguments,
                                              AllGather allGather) {
  return Frame(function, nullptr, allGather)
      .run(function.front(), std::move(arguments));
}
