//===- LegalizeFloats.cpp - Float ops that a target computes rightly ------===//

#include "Codegen/Emit/Cost.h"
#include "Codegen/Legalize/BFloat16.h"
#include "Codegen/Legalize/Estimates.h"
#include "Codegen/Legalize/Float8.h"
#include "Codegen/Legalize/Functions.h"
#include "Codegen/Legalize/Interleave.h"

#include "Codegen/Passes.h"
#include "Codegen/Target.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/IR/Matchers.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LEGALIZEFLOATSPASS
#include "Codegen/Passes.h.inc"

using Expansion = std::optional<Number>;

//===----------------------------------------------------------------------===//
// Rounding
//===----------------------------------------------------------------------===//

namespace {
/// Finds the neighbours of `wide` in a narrower type from the nearest of them.
struct Neighbours {
  Neighbours(const Number &wide, const Number &nearest)
      : wide(wide), nearest(nearest), back(widen(nearest)),
        inner(nearest.getBits() - count(abs(back) > abs(wide))) {}

  Number widen(const Number &narrow) const {
    return narrow.convert<arith::ExtFOp>(wide.getElementType());
  }
  Number count(const Number &condition) const {
    return condition.convert<arith::ExtUIOp>(
        wide.getBuilder().getIntegerType(nearest.getWidth()));
  }
  Number isInexact() const { return unequal(back, wide); }
  Number getInner() const { return nearest.withBits(inner); }
  Number getOuterIf(const Number &condition) const {
    return nearest.withBits(inner + count(condition & isInexact()));
  }

  Number wide, nearest, back;
  /// The bits of the neighbour toward zero.
  Number inner;
};
} // namespace

/// No CPU rounds f64 straight to 16 bits or fewer. Rounding to f32 first would
/// round twice, unless that first step rounds to odd.
static Number roundToNearest(Number x, Type narrow) {
  if (x.getWidth() == 64 && !narrow.isF32()) {
    Neighbours in32(x, roundToNearest(x, x.getBuilder().getF32Type()));
    x = in32.nearest.withBits(in32.inner | in32.count(in32.isInexact()));
  }
  if (isFloat8(narrow))
    x = x.convert<arith::ExtFOp>(x.getBuilder().getF32Type());
  return x.convert<arith::TruncFOp>(narrow);
}

/// Upstream's lowering of a rounding mode changes nothing on most targets.
static Expansion expandTruncation(arith::TruncFOp op, const Number &x) {
  using arith::RoundingMode;
  Type narrow = getElementTypeOrSelf(op);
  if (!op.getRoundingmode() && !isFloat8(narrow) &&
      (x.getWidth() != 64 || narrow.isF32()))
    return std::nullopt;
  Number nearest = roundToNearest(x, narrow);
  switch (op.getRoundingmode().value_or(RoundingMode::to_nearest_even)) {
  case RoundingMode::to_nearest_even:
    return nearest;
  case RoundingMode::toward_zero:
    return Neighbours(x, nearest).getInner();
  case RoundingMode::upward:
    return Neighbours(x, nearest).getOuterIf(x > 0);
  case RoundingMode::downward:
    return Neighbours(x, nearest).getOuterIf(x < 0);
  case RoundingMode::to_nearest_away:
    Neighbours near(x, nearest);
    Number outer = nearest.withBits(near.inner + 1);
    Number isTie = equal(x - near.back, near.widen(outer) - x);
    return select(isTie, outer, nearest);
  }
  llvm_unreachable("unknown rounding mode");
}

static Expansion expandExtension(const Number &x, Type wide) {
  if (!isFloat8(x.getElementType()))
    return std::nullopt;
  Number in32 = extendFloat8(x);
  return wide.isF64() ? in32.convert<arith::ExtFOp>(wide)
                      : in32.convert<arith::TruncFOp>(wide);
}

/// An integer that f32 cannot hold overflows an 8-bit float either way.
template <typename OpT>
static Expansion expandFromInteger(OpT op, const Number &x) {
  if (!isFloat8(op.getType()))
    return std::nullopt;
  return roundToNearest(x.convert<OpT>(x.getBuilder().getF32Type()),
                        getElementTypeOrSelf(op));
}

//===----------------------------------------------------------------------===//
// Powers, remainders and quotients
//===----------------------------------------------------------------------===//

/// The constant exponents for which a few roundings are accurate enough.
static Expansion expandConstantPower(const Number &x, Value exponent) {
  APFloat real(0.0);
  APInt integer;
  double y = NAN;
  if (matchPattern(exponent, m_ConstantFloat(&real)))
    y = real.convertToDouble();
  else if (matchPattern(exponent, m_ConstantInt(&integer)))
    y = integer.signedRoundToDouble();

  if (y == 0)
    return x.adopt(1);
  if (std::fabs(y) == 0.5) {
    // Unlike a root, the power is positive at -0 and at -infinity.
    Number root =
        select(equal(x, -INFINITY), INFINITY, abs(x.apply<math::SqrtOp>()));
    return y < 0 ? 1 / root : root;
  }
  if (!llvm::is_contained({-2.0, -1.0, 1.0, 2.0, 3.0, 4.0}, y))
    return std::nullopt;
  Number base = y < 0 ? 1 / x : x;
  if (std::fabs(y) == 1)
    return base;
  Number square = base * base;
  return y == 4 ? square * square : y == 3 ? square * base : square;
}

/// In f64, which holds any exponent of up to 53 bits.
static Number raiseToInteger(const Number &x, const Number &n, bool gpu) {
  Type f64 = x.getBuilder().getF64Type();
  Number base = x.convert<arith::ExtFOp>(f64);
  auto raise = [&](const Number &exponent) {
    Number y = exponent.convert<arith::SIToFPOp>(f64);
    return gpu ? buildPow(base, y) : base.apply<math::PowFOp>(y);
  };
  if (n.getWidth() <= 53)
    return raise(n).convert<arith::TruncFOp>(x.getElementType());
  Number low = n.apply<arith::RemSIOp>(2048);
  return (raise(n - low) * raise(low))
      .convert<arith::TruncFOp>(x.getElementType());
}

/// NVPTX computes x - y trunc(x / y), which is wrong once the quotient rounds.
/// Each step here is exact, and removes as many bits as the type has.
static Number buildRemainder(const Number &x, const Number &y) {
  ImplicitLocOpBuilder &b = x.getBuilder();
  Number divisor = abs(y);
  auto loop = scf::WhileOp::create(
      b, x.get().getType(), abs(x).get(),
      [&](OpBuilder &inside, Location, ValueRange carried) {
        OpBuilder::InsertionGuard guard(b);
        b.setInsertionPointToEnd(inside.getBlock());
        Number r(b, carried.front()), step = divisor;
        // A multiple of the divisor keeps the quotient finite.
        for (int i = 0; i < 2; ++i)
          step = select(abs(r / step) < INFINITY, step,
                        step * std::ldexp(1.0L, x.pick(127, 1023)));
        Number quotient = (r / step).apply<math::RoundEvenOp>();
        r = select(abs(r) < divisor, r, fma(-quotient, step, r));
        Value goesOn = (abs(r) >= divisor).get();
        if (isa<VectorType>(goesOn.getType()))
          goesOn =
              vector::ReductionOp::create(b, vector::CombiningKind::OR, goesOn);
        scf::ConditionOp::create(b, goesOn, r.get());
      },
      [](OpBuilder &inside, Location loc, ValueRange carried) {
        scf::YieldOp::create(inside, loc, carried);
      });
  Number r(b, loop.getResult(0));
  return copySign(select(r < 0, r + divisor, r), x);
}

/// A GPU's division takes ten instructions. Lanes that share their divisor can
/// share its reciprocal, and one correction then rounds correctly, as long as
/// nothing underflows or overflows (Brisebarre, Muller and Raina, 2004).
static Expansion divideByBroadcast(const Number &x, const Number &y) {
  auto spread = y.get().getDefiningOp<vector::BroadcastOp>();
  if (!spread || !x.getElementType().isF32() ||
      spread.getResultVectorType().getRank() != 1 ||
      spread.getResultVectorType().getNumElements() < 4)
    return std::nullopt;
  ImplicitLocOpBuilder &b = x.getBuilder();
  Number divisor(b, b.createOrFold<vector::ExtractOp>(y.get(), 0));
  Number inverse(b, vector::BroadcastOp::create(b, y.get().getType(),
                                                (1 / divisor).get()));
  auto getExtreme = [&](vector::CombiningKind kind) {
    return Number(b, vector::ReductionOp::create(b, kind, abs(x).get(),
                                                 abs(divisor).get()));
  };
  Number isSafe = (getExtreme(vector::CombiningKind::MINIMUMF) > 0x1p-60L) &
                  (getExtreme(vector::CombiningKind::MAXIMUMF) < 0x1p60L);
  auto branch = scf::IfOp::create(b, x.get().getType(), isSafe.get(),
                                  /*withElseRegion=*/true);
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointToStart(branch.thenBlock());
  Number quotient = x * inverse;
  scf::YieldOp::create(b, fma(fma(-quotient, y, x), inverse, quotient).get());
  b.setInsertionPointToStart(branch.elseBlock());
  scf::YieldOp::create(b, (x / y).get());
  return Number(b, branch.getResult(0));
}

//===----------------------------------------------------------------------===//
// The pass
//===----------------------------------------------------------------------===//

/// Gives nothing for an op that is left to LLVM and the C library.
static Expansion expand(Operation *op, ArrayRef<Number> in, bool gpu) {
  const Number &x = in.front();
  if (asksForEstimate(op)) {
    if (Expansion estimated = estimate(op, in, gpu))
      return estimated;
    // LLVM would choose estimates of its own.
    auto flagged = cast<arith::ArithFastMathInterface>(op);
    op->setAttr(
        flagged.getFastMathAttrName(),
        arith::FastMathFlagsAttr::get(
            op->getContext(), flagged.getFastMathFlagsAttr().getValue() &
                                  arith::FastMathFlags::contract));
  }
  if (isa<math::PowFOp, math::FPowIOp>(op))
    if (Expansion power = expandConstantPower(x, op->getOperand(1)))
      return power;
  if (gpu) {
    if (isa<math::Exp2Op>(op) && x.getWidth() == 32)
      return std::nullopt;
    if (isa<math::ExpOp>(op) && x.getWidth() == 32)
      return buildExpFromExp2(x);
    if (isa<math::Log10Op>(op))
      return buildLog10(x);
    if (isa<math::PowFOp>(op))
      return buildPow(x, in[1]);
    if (isa<arith::RemFOp>(op))
      return buildRemainder(x, in[1]);
    if (isa<arith::DivFOp>(op))
      return divideByBroadcast(x, in[1]);
  }
  return TypeSwitch<Operation *, Expansion>(op)
      .Case([&](math::ExpOp) { return buildExp(x); })
      .Case([&](math::Exp2Op) { return buildExp2(x); })
      .Case([&](math::ExpM1Op) { return buildExpM1(x); })
      .Case([&](math::TanhOp) { return buildTanh(x); })
      .Case([&](math::LogOp) { return buildLog(x); })
      .Case([&](math::Log2Op) { return buildLog2(x); })
      .Case([&](math::Log1pOp) { return buildLog1p(x); })
      .Case([&](math::ErfOp) { return buildErf(x); })
      .Case([&](math::ErfcOp) { return buildErfc(x); })
      .Case([&](math::FPowIOp) { return raiseToInteger(x, in[1], gpu); })
      .Case([&](math::ClampFOp) {
        return x.apply<arith::MaximumFOp>(in[1]).apply<arith::MinimumFOp>(
            in[2]);
      })
      .Case([&](math::IsInfOp) { return equal(abs(x), INFINITY); })
      .Case([&](math::IsNormalOp) {
        Number a = abs(x);
        const auto &format =
            cast<FloatType>(getElementTypeOrSelf(op->getOperand(0)))
                .getFloatSemantics();
        return (a >= APFloat::getSmallestNormalized(format).convertToDouble()) &
               (a < INFINITY);
      })
      .Case([&](arith::TruncFOp truncation) {
        return expandTruncation(truncation, x);
      })
      .Case([&](arith::ExtFOp) {
        return expandExtension(x, getElementTypeOrSelf(op->getResult(0)));
      })
      .Case<arith::SIToFPOp, arith::UIToFPOp>(
          [&](auto conversion) { return expandFromInteger(conversion, x); })
      .Default([](Operation *) { return std::nullopt; });
}

static bool needsLibrary(Operation *op) {
  return isa<math::AcosOp, math::AcoshOp, math::AsinOp, math::AsinhOp,
             math::AtanOp, math::Atan2Op, math::AtanhOp, math::CbrtOp,
             math::CosOp, math::CoshOp, math::SinOp, math::SincosOp,
             math::SinhOp, math::TanOp>(op);
}

/// Whether `op` is to compute its floats of the given type in f32.
static bool needsF32(Operation *op, Type type, bool gpu) {
  type = getElementTypeOrSelf(type);
  if (!isa<Float16Type, BFloat16Type>(type) ||
      isa<arith::BitcastOp, arith::ExtFOp, arith::SelectOp, arith::TruncFOp>(
          op))
    return false;
  if (type.isBF16() && !gpu)
    return true;
  return isa<arith::RemFOp>(op) ||
         (isa<math::MathDialect>(op->getDialect()) &&
          !isa<math::AbsFOp, math::CopySignOp, math::FmaOp>(op));
}

/// Two conversions in a row cancel only if both ops may contract.
template <typename OpT>
static Number convertFor(Operation *op, const Number &x, Type element) {
  Number converted = x.convert<OpT>(element);
  if (auto flagged = dyn_cast<arith::ArithFastMathInterface>(op))
    converted.get().getDefiningOp<OpT>().setFastmathAttr(
        flagged.getFastMathFlagsAttr());
  return converted;
}

static void legalize(Operation *op, bool gpu) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  SmallVector<Number, 3> operands = getOperands(b, op);
  bool widens = false;
  for (Number &operand : operands)
    if (needsF32(op, operand.getElementType(), gpu)) {
      operand = convertFor<arith::ExtFOp>(op, operand, b.getF32Type());
      widens = true;
    }
  Type type = op->getResult(0).getType();
  bool narrows = needsF32(op, type, gpu);

  SmallVector<Number, 2> results;
  if (isa<math::SincosOp>(op)) {
    results = {operands[0].apply<math::SinOp>(),
               operands[0].apply<math::CosOp>()};
  } else if (Expansion expansion = expand(op, operands, gpu)) {
    results = {*expansion};
  } else if (widens || narrows) {
    Operation *wide = b.clone(*op);
    for (auto [use, operand] : llvm::zip(wide->getOpOperands(), operands))
      use.set(operand.get());
    if (auto vector = dyn_cast<VectorType>(type); narrows)
      wide->getResult(0).setType(vector ? vector.clone(b.getF32Type())
                                        : Type(b.getF32Type()));
    results = {Number(b, wide->getResult(0))};
  } else {
    return;
  }
  for (auto [old, result] : llvm::zip_equal(op->getResults(), results))
    old.replaceAllUsesWith(narrows ? convertFor<arith::TruncFOp>(
                                         op, result, getElementTypeOrSelf(type))
                                         .get()
                                   : result.get());
  op->erase();
}

/// The denominator of a sigmoid.
static void expandOnePlusExp(arith::AddFOp op) {
  auto exp = op.getLhs().getDefiningOp<math::ExpOp>();
  if (!exp || !exp->hasOneUse() || !matchPattern(op.getRhs(), m_OneFloat()) ||
      getElementTypeOrSelf(op).getIntOrFloatBitWidth() < 32)
    return;
  ImplicitLocOpBuilder b(op.getLoc(), op);
  Number x(b, exp.getOperand());
  auto isEstimatedDivisor = [](OpOperand &use) {
    return isa<arith::DivFOp>(use.getOwner()) && use.getOperandNumber() == 1 &&
           asksForEstimate(use.getOwner());
  };
  if (x.getWidth() != 32 || !asksForEstimate(exp) ||
      !llvm::all_of(op->getUses(), isEstimatedDivisor))
    op.replaceAllUsesWith(buildOnePlusExp(x).get());
  else if (auto negation = x.get().getDefiningOp<arith::NegFOp>())
    op.replaceAllUsesWith(
        estimateOnePlusExp({b, negation.getOperand()}, -1).get());
  else
    op.replaceAllUsesWith(estimateOnePlusExp(x, 1).get());
  op.erase();
  exp.erase();
}

/// PTX 8.0 is that of sm_90. sm_89 has the instruction only from PTX 8.1.
static bool convertsFloat8Pairs(Operation *root) {
  auto module = dyn_cast<ModuleOp>(root);
  return getGPU(module ? module : root->getParentOfType<ModuleOp>())
             .ptxVersion >= 80;
}

/// By now, every conversion to 8 bits starts from f32.
static void expandFloat8Truncations(Operation *root, bool inPairs) {
  root->walk([&](arith::TruncFOp op) {
    if (!isFloat8(op.getType()))
      return;
    ImplicitLocOpBuilder b(op.getLoc(), op);
    auto round = inPairs ? roundPairsToFloat8 : roundToFloat8;
    op.replaceAllUsesWith(
        round({b, op.getIn()}, cast<FloatType>(getElementTypeOrSelf(op)))
            .get());
    op.erase();
  });
}

namespace {
struct LegalizeFloatsPass : impl::LegalizeFloatsPassBase<LegalizeFloatsPass> {
  using Base::Base;

  void getDependentDialects(DialectRegistry &registry) const override {
    Base::getDependentDialects(registry);
    registry.insert<LLVM::LLVMDialect>();
  }

  void runOnOperation() override {
    SetVector<Block *> withPolynomials;
    if (!gpu) {
      getOperation()->walk([&](Operation *op) {
        if (isLongFunction(op) && isa<VectorType>(op->getResult(0).getType()))
          withPolynomials.insert(op->getBlock());
      });
      getOperation()->walk(expandOnePlusExp);
    }
    WalkResult result = getOperation()->walk([&](Operation *op) -> WalkResult {
      if (gpu && needsLibrary(op))
        return op->emitOpError("on ")
               << getElementTypeOrSelf(op->getOperand(0))
               << " has no GPU lowering; use the cpu target";
      if (isa_and_present<arith::ArithDialect, math::MathDialect>(
              op->getDialect()) &&
          op->getNumOperands() > 0)
        legalize(op, gpu);
      return WalkResult::advance();
    });
    if (result.wasInterrupted())
      return signalPassFailure();
    for (Block *block : withPolynomials)
      interleaveChains(*block);
    if (gpu)
      getOperation()->walk(extendBF16InPairs);
    expandFloat8Truncations(getOperation(),
                            gpu && convertsFloat8Pairs(getOperation()));
  }
};
} // namespace

} // namespace mlir::norm::codegen
