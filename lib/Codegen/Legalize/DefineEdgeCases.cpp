//===- DefineEdgeCases.cpp - One meaning for what upstream leaves open ----===//

#include "Codegen/Emit/Cost.h"
#include "Codegen/Legalize/Number.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/IR/Matchers.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_DEFINEEDGECASESPASS
#include "Codegen/Passes.h.inc"

using Expansion = std::optional<Number>;

/// A kernel may hold several copies of an op, and which one an element meets
/// can depend on the number of threads. So all must give the same, also where a
/// flag's promise is broken.
static void dropPromises(Operation *op) {
  MLIRContext *context = op->getContext();
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op);
      flagged && !asksForEstimate(op))
    if (arith::FastMathFlagsAttr flags = flagged.getFastMathFlagsAttr())
      op->setAttr(
          flagged.getFastMathAttrName(),
          arith::FastMathFlagsAttr::get(
              context, flags.getValue() & arith::FastMathFlags::contract));
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(op))
    op->setAttr(flagged.getIntegerOverflowAttrName(),
                arith::IntegerOverflowFlagsAttr::get(
                    context, arith::IntegerOverflowFlags::none));
  TypeSwitch<Operation *>(op)
      .Case<arith::DivSIOp, arith::DivUIOp, arith::ShRSIOp, arith::ShRUIOp>(
          [](auto exact) { exact.setIsExact(false); });
}

/// A copy of `op` with another right operand.
static Number reapply(Operation *op, const Number &rhs) {
  Operation *copy = rhs.getBuilder().clone(*op);
  copy->setOperand(1, rhs.get());
  return {rhs.getBuilder(), copy->getResult(0)};
}

/// A CPU traps on a divisor of 0, and on the least integer over -1.
static Expansion divide(Operation *op, const Number &x, const Number &y) {
  bool isSigned = !isa<arith::CeilDivUIOp, arith::DivUIOp, arith::RemUIOp>(op);
  if (APInt known; matchPattern(y.get(), m_ConstantInt(&known)) &&
                   !known.isZero() && !(isSigned && known.isAllOnes()))
    return std::nullopt;
  Number traps = isSigned ? equal(y, 0) | equal(y, -1) : equal(y, 0);
  Number instead = isa<arith::RemSIOp, arith::RemUIOp>(op) ? Number(0) : x * y;
  return select(traps, instead, reapply(op, select(traps, 1, y)));
}

static Expansion shift(Operation *op, const Number &x, const Number &amount) {
  unsigned last = x.getWidth() - 1;
  if (APInt known;
      matchPattern(amount.get(), m_ConstantInt(&known)) && known.ule(last))
    return std::nullopt;
  Number limited = amount.apply<arith::MinUIOp>(last);
  Number shifted = reapply(op, limited);
  return isa<arith::ShRSIOp>(op) ? shifted
                                 : select(equal(limited, amount), shifted, 0);
}

static Number saturate(Operation *op, const Number &x) {
  ImplicitLocOpBuilder &b = x.getBuilder();
  Number converted(b, b.clone(*op)->getResult(0));
  bool isSigned = isa<arith::FPToSIOp>(op);
  Real end = std::ldexp(1.0L, converted.getWidth() - isSigned);
  Real least = isSigned ? -end : 0;
  Number below = select(isNaN(x), converted.adopt(0), least);
  return select(x >= end, end - 1, select(x > least, converted, below));
}

/// Read as unsigned, a negative exponent gives the right power of 1 and of -1.
static Number raise(const Number &x, const Number &n) {
  Number power = x.adopt(1), square = x;
  for (unsigned bit : llvm::seq(x.getWidth())) {
    Number isClear = equal(n & std::ldexp(1.0L, bit), 0);
    power = select(isClear, power, power * square);
    square = square * square;
  }
  return select((n >= 0) | equal(x, 1) | equal(x, -1), power, 0);
}

/// Upstream cancels a cast from `index` and one back, however many bits the
/// first drops. It does not look through a truncation.
static Expansion narrowIndex(const Number &x, Type type) {
  if (!x.getElementType().isIndex() || type.isInteger(64))
    return std::nullopt;
  return x.convert<arith::IndexCastOp>(x.getBuilder().getI64Type())
      .convert<arith::TruncIOp>(type);
}

/// Upstream folds this to NaN for two zeros.
static Number findAngle(Operation *op, const Number &y, const Number &x) {
  Number isOrigin = equal(x, 0) & equal(y, 0);
  return reapply(op, select(isOrigin, copySign(x.adopt(1), x), x));
}

/// Upstream can neither lower nor simplify the `_extended` ops on `index`.
static void computeInI64(Operation *op) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    operand.set(arith::IndexCastOp::create(b, b.getI64Type(), operand.get()));
  b.setInsertionPointAfter(op);
  for (OpResult result : op->getResults()) {
    if (!result.getType().isIndex())
      continue;
    result.setType(b.getI64Type());
    auto cast = arith::IndexCastOp::create(b, b.getIndexType(), result);
    result.replaceAllUsesExcept(cast, cast);
  }
}

static void defineScalarOp(Operation *op) {
  // `--norm-check-supported` refuses the other types.
  auto isKnown = [](Type type) {
    if (auto tensor = dyn_cast<TensorType>(type);
        tensor && tensor.hasStaticShape())
      type = tensor.getElementType();
    return isa<FloatType, IndexType>(type) ||
           (type.isInteger() && type.getIntOrFloatBitWidth() - 1 < 64);
  };
  if (!llvm::all_of(op->getOperandTypes(), isKnown) ||
      !llvm::all_of(op->getResultTypes(), isKnown))
    return;
  if (isa<arith::AddUIExtendedOp, arith::MulSIExtendedOp,
          arith::MulUIExtendedOp>(op) &&
      op->getOperand(0).getType().isIndex())
    return computeInI64(op);
  ImplicitLocOpBuilder b(op->getLoc(), op);
  SmallVector<Number, 3> in = getOperands(b, op);
  Expansion expansion =
      TypeSwitch<Operation *, Expansion>(op)
          .Case<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::DivSIOp,
                arith::DivUIOp, arith::FloorDivSIOp, arith::RemSIOp,
                arith::RemUIOp>([&](auto) { return divide(op, in[0], in[1]); })
          .Case<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(
              [&](auto) { return shift(op, in[0], in[1]); })
          .Case<arith::FPToSIOp, arith::FPToUIOp>(
              [&](auto) { return saturate(op, in[0]); })
          .Case<arith::IndexCastOp, arith::IndexCastUIOp>(
              [&](auto cast) { return narrowIndex(in[0], cast.getType()); })
          .Case([&](math::Atan2Op) { return findAngle(op, in[0], in[1]); })
          .Case([&](math::IPowIOp) { return raise(in[0], in[1]); })
          .Default([](Operation *) { return std::nullopt; });
  if (!expansion)
    return;
  op->getResult(0).replaceAllUsesWith(expansion->get());
  op->erase();
}

/// Upstream takes an init that the body does not read to be overwritten whole,
/// and a body that only yields its input to be a copy. Both hold only if the
/// init's map is a permutation.
static void keepUnwrittenElements(linalg::LinalgOp op) {
  Operation *yield = op.getBlock()->getTerminator();
  OpBuilder b(yield);
  for (auto [init, yielded] :
       llvm::zip(op.getDpsInitsMutable(), yield->getOpOperands()))
    if (!op.getMatchingIndexingMap(&init).isPermutation())
      yielded.set(kernel::OverwriteOp::create(
          b, op.getLoc(), yielded.get().getType(),
          op.getMatchingBlockArgument(&init), yielded.get()));
}

namespace {
struct DefineEdgeCasesPass
    : impl::DefineEdgeCasesPassBase<DefineEdgeCasesPass> {
  using Base::Base;

  void runOnOperation() override {
    getOperation()->walk([&](Operation *op) {
      if (auto structured = dyn_cast<linalg::LinalgOp>(op);
          structured && !tensors)
        keepUnwrittenElements(structured);
      if (!isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()) ||
          tensors != isa<TensorType>(op->getResult(0).getType()))
        return;
      dropPromises(op);
      if (!tensors || isa<arith::FloorDivSIOp, math::Atan2Op>(op))
        defineScalarOp(op);
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
