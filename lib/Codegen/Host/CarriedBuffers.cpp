//===- CarriedBuffers.cpp - Buffers that outlast a loop's turn ------------===//

#include "Codegen/Host/CarriedBuffers.h"
#include "Codegen/Emit/Memory.h"

#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/RegionUtils.h"

namespace mlir::norm::codegen {

/// Upstream cannot see that a divisor which Index has raised to 1 is safe.
static bool canRunAlways(Operation *op) {
  if (isa<arith::DivUIOp, arith::RemUIOp>(op))
    if (auto raised = op->getOperand(1).getDefiningOp<arith::MaxSIOp>();
        raised && isOneInteger(raised.getRhs()))
      return true;
  return op->getNumRegions() == 0 && isPure(op);
}

namespace {
/// Computes values in front of `outer`, which may enclose them. Its functions
/// give null where that cannot be done.
class Hoister {
public:
  explicit Hoister(Operation *outer) : outer(outer) {}
  Value hoist(Value value);

private:
  bool isInside(Value value) const {
    return outer->isAncestor(value.getParentBlock()->getParentOp());
  }
  Value getSize(Value buffer, int64_t axis);
  Value buildSize(Value buffer, int64_t axis);

  Operation *outer;
  /// Both arms of a branch often lead to one buffer.
  DenseMap<std::pair<Value, int64_t>, Value> sizes;
};
} // namespace

Value Hoister::getSize(Value buffer, int64_t axis) {
  if (!sizes.contains({buffer, axis})) {
    Value size = buildSize(buffer, axis);
    sizes[{buffer, axis}] = size;
  }
  return sizes.at({buffer, axis});
}

Value Hoister::buildSize(Value buffer, int64_t axis) {
  ImplicitLocOpBuilder b(buffer.getLoc(), outer);
  if (!isInside(buffer))
    return b.createOrFold<memref::DimOp>(buffer, axis);
  auto choose = [&](Value condition, Value ifTrue, Value ifFalse) -> Value {
    Value lhs = getSize(ifTrue, axis), rhs = getSize(ifFalse, axis);
    if (lhs == rhs)
      return lhs;
    Value holds = hoist(condition);
    return holds && lhs && rhs ? arith::SelectOp::create(b, holds, lhs, rhs)
                               : Value();
  };
  if (auto select = buffer.getDefiningOp<arith::SelectOp>())
    return choose(select.getCondition(), select.getTrueValue(),
                  select.getFalseValue());
  if (auto branch = buffer.getDefiningOp<scf::IfOp>()) {
    unsigned number = cast<OpResult>(buffer).getResultNumber();
    return choose(branch.getCondition(), branch.thenYield().getOperand(number),
                  branch.elseYield().getOperand(number));
  }
  b.setInsertionPointAfterValue(buffer);
  Value size = b.createOrFold<memref::DimOp>(buffer, axis);
  auto dim = size.getDefiningOp<memref::DimOp>();
  if (!dim || dim.getSource() != buffer)
    return hoist(size);
  return hoist(buffer) ? buildSize(buffer, axis) : Value();
}

Value Hoister::hoist(Value value) {
  Operation *op = value.getDefiningOp();
  if (auto dim = dyn_cast_if_present<memref::DimOp>(op))
    if (std::optional<int64_t> axis = dim.getConstantIndex())
      return getSize(dim.getSource(), *axis);
  if (!isInside(value))
    return value;
  if (!op || !canRunAlways(op))
    return {};
  for (OpOperand &operand : op->getOpOperands()) {
    Value hoisted = hoist(operand.get());
    if (!hoisted)
      return {};
    operand.set(hoisted);
  }
  op->moveBefore(outer);
  return value;
}

LogicalResult hoistSizes(memref::AllocOp alloc, Operation *outer) {
  Hoister hoister(outer);
  for (OpOperand &size : alloc.getDynamicSizesMutable()) {
    Value hoisted = hoister.hoist(size.get());
    if (!hoisted)
      return emitError(alloc.getLoc(),
                       "the size of this tensor changes inside a loop or a "
                       "branch, but must follow from the arguments' sizes");
    size.set(hoisted);
  }
  return success();
}

static Value stripCasts(Value buffer) {
  while (auto cast = buffer.getDefiningOp<memref::CastOp>())
    buffer = cast.getSource();
  return buffer;
}

static memref::AllocOp copyAside(OpBuilder &b, Location loc, Value buffer) {
  auto copy =
      memref::AllocOp::create(b, loc, memref::getMixedSizes(b, loc, buffer),
                              getElementTypeOrSelf(buffer));
  linalg::CopyOp::create(b, loc, buffer, copy.getResult());
  return copy;
}

/// A copy of the same type, unless that has an offset or strides built in.
static Value copyInLayout(OpBuilder &b, Location loc, Value buffer) {
  Value copy = copyAside(b, loc, buffer);
  if (!memref::CastOp::areCastCompatible(copy.getType(), buffer.getType()))
    return buffer;
  return b.createOrFold<memref::CastOp>(loc, buffer.getType(), copy);
}

/// Bufferization lets an init whose contents do not matter share its buffer
/// with another init, or with a tensor in the body.
static void separateInits(LoopLikeOpInterface loop) {
  auto getBase = [](Value buffer) {
    while (auto view = buffer.getDefiningOp<ViewLikeOpInterface>())
      buffer = view.getViewSource();
    return buffer;
  };
  DenseSet<Value> taken;
  visitUsedValuesDefinedAbove(loop->getRegions(), [&](OpOperand *use) {
    if (!isa<memref::DimOp>(use->getOwner()))
      taken.insert(getBase(use->get()));
  });
  OpBuilder b(loop);
  for (OpOperand &init : loop.getInitsMutable())
    if (isa<MemRefType>(init.get().getType()) &&
        !taken.insert(getBase(init.get())).second)
      init.set(copyInLayout(b, loop.getLoc(), init.get()));
}

/// Copies each buffer that `body` yields to its place. All are read before any
/// is written, since one may be another's place, as when two are swapped.
static void copyBack(Block &body, ValueRange places) {
  Operation *yield = body.getTerminator();
  OpBuilder b(yield);
  SmallVector<std::pair<Value, Value>> copies;
  for (auto [use, place] : llvm::zip_equal(yield->getOpOperands(), places)) {
    if (!isa<MemRefType>(place.getType()))
      continue;
    Value next = stripCasts(use.get());
    use.set(place);
    if (next == stripCasts(place))
      continue;
    auto alloc = stripReshapes(next).getDefiningOp<memref::AllocOp>();
    if (!alloc || alloc->getBlock() != &body)
      next = copyAside(b, yield->getLoc(), next);
    copies.emplace_back(next, stripCasts(place));
  }
  for (auto [from, to] : copies)
    linalg::CopyOp::create(b, yield->getLoc(), from, to);
}

static void replaceBuffers(ValueRange old, ValueRange places) {
  for (auto [value, place] : llvm::zip_equal(old, places))
    if (isa<MemRefType>(value.getType()))
      value.replaceAllUsesWith(place);
}

static void pin(scf::ForOp loop) {
  separateInits(loop);
  replaceBuffers(loop.getRegionIterArgs(), loop.getInits());
  replaceBuffers(loop.getResults(), loop.getInits());
  copyBack(*loop.getBody(), loop.getInits());
}

static LogicalResult pin(scf::WhileOp loop) {
  separateInits(loop);
  replaceBuffers(loop.getBeforeArguments(), loop.getInits());
  // What the first region computes for the second, and for after the loop,
  // needs a place as well.
  scf::ConditionOp condition = loop.getConditionOp();
  for (OpOperand &use : condition.getArgsMutable()) {
    Type type = use.get().getType();
    if (!isa<MemRefType>(type))
      continue;
    OpBuilder b(condition);
    Value place = stripCasts(use.get());
    if (loop->isAncestor(place.getParentBlock()->getParentOp())) {
      auto alloc = place.getDefiningOp<memref::AllocOp>();
      if (!alloc)
        alloc = copyAside(b, condition.getLoc(), place);
      if (failed(hoistSizes(alloc, loop)))
        return failure();
      alloc->moveBefore(loop);
      place = alloc;
    }
    b.setInsertionPoint(loop);
    use.set(b.createOrFold<memref::CastOp>(loop.getLoc(), type, place));
  }
  replaceBuffers(loop.getAfterArguments(), condition.getArgs());
  replaceBuffers(loop.getResults(), condition.getArgs());
  copyBack(*loop.getAfterBody(), loop.getInits());
  return success();
}

/// Only an op that names a constant can find it in a GPU's memory.
static void copyConstants(Operation *choice) {
  OpBuilder b(choice);
  for (OpOperand &operand : choice->getOpOperands())
    if (isGlobal(operand.get()))
      operand.set(copyInLayout(b, choice->getLoc(), operand.get()));
}

LogicalResult pinCarriedBuffers(Operation *root) {
  // Inner loops first, so that their results are known to be their inits.
  WalkResult result = root->walk([](Operation *op) -> WalkResult {
    if (auto loop = dyn_cast<scf::WhileOp>(op))
      return pin(loop);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      pin(loop);
    if (isa<arith::SelectOp>(op) ||
        (isa<scf::YieldOp>(op) && isa<scf::IfOp>(op->getParentOp())))
      copyConstants(op);
    return WalkResult::advance();
  });
  return failure(result.wasInterrupted());
}

} // namespace mlir::norm::codegen
