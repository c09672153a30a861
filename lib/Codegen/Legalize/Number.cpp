//===- Number.cpp - Arithmetic that builds ops ----------------------------===//

#include "Codegen/Legalize/Number.h"

namespace mlir::norm::codegen {

using arith::CmpFPredicate;
using arith::CmpIPredicate;

unsigned Number::getWidth() const {
  Type element = getElementType();
  return element.isIndex() ? IndexType::kInternalStorageBitWidth
                           : element.getIntOrFloatBitWidth();
}

Number Number::adopt(const Number &other) const {
  if (other.value)
    return other;
  TypedAttr constant;
  if (isFloat()) {
    constant = builder->getFloatAttr(getElementType(),
                                     static_cast<double>(other.literal));
  } else {
    APInt magnitude(64, static_cast<uint64_t>(std::fabs(other.literal)));
    constant = builder->getIntegerAttr(
        getElementType(),
        (other.literal < 0 ? -magnitude : magnitude).trunc(getWidth()));
  }
  if (auto shaped = dyn_cast<ShapedType>(value.getType()))
    constant = DenseElementsAttr::get(shaped, Attribute(constant));
  return {*builder, arith::ConstantOp::create(*builder, constant)};
}

template <typename OpT>
static Number combine(const Number &a, const Number &b) {
  return Number::getTyped(a, b).adopt(a).apply<OpT>(b);
}

template <typename FloatOp, typename IntegerOp>
static Number combine(const Number &a, const Number &b) {
  return Number::getTyped(a, b).isFloat() ? combine<FloatOp>(a, b)
                                          : combine<IntegerOp>(a, b);
}

Number operator-(const Number &a) {
  return a.isFloat() ? a.apply<arith::NegFOp>() : 0 - a;
}
Number operator+(const Number &a, const Number &b) {
  return combine<arith::AddFOp, arith::AddIOp>(a, b);
}
Number operator-(const Number &a, const Number &b) {
  return combine<arith::SubFOp, arith::SubIOp>(a, b);
}
Number operator*(const Number &a, const Number &b) {
  return combine<arith::MulFOp, arith::MulIOp>(a, b);
}
Number operator/(const Number &a, const Number &b) {
  return combine<arith::DivFOp>(a, b);
}
Number operator&(const Number &a, const Number &b) {
  return combine<arith::AndIOp>(a, b);
}
Number operator|(const Number &a, const Number &b) {
  return combine<arith::OrIOp>(a, b);
}
Number operator<<(const Number &a, const Number &b) {
  return combine<arith::ShLIOp>(a, b);
}
Number operator>>(const Number &a, const Number &b) {
  return combine<arith::ShRSIOp>(a, b);
}

static Number compare(const Number &a, const Number &b, CmpFPredicate floats,
                      CmpIPredicate integers) {
  const Number &typed = Number::getTyped(a, b);
  ImplicitLocOpBuilder &builder = typed.getBuilder();
  Value lhs = typed.adopt(a).get(), rhs = typed.adopt(b).get();
  if (typed.isFloat())
    return {builder, arith::CmpFOp::create(builder, floats, lhs, rhs)};
  return {builder, arith::CmpIOp::create(builder, integers, lhs, rhs)};
}

Number operator<(const Number &a, const Number &b) {
  return compare(a, b, CmpFPredicate::OLT, CmpIPredicate::slt);
}
Number operator<=(const Number &a, const Number &b) {
  return compare(a, b, CmpFPredicate::OLE, CmpIPredicate::sle);
}
Number equal(const Number &a, const Number &b) {
  return compare(a, b, CmpFPredicate::OEQ, CmpIPredicate::eq);
}
Number unequal(const Number &a, const Number &b) {
  return compare(a, b, CmpFPredicate::ONE, CmpIPredicate::ne);
}
Number isNaN(const Number &a) {
  return compare(a, a, CmpFPredicate::UNO, CmpIPredicate::ne);
}

Number select(const Number &condition, const Number &a, const Number &b) {
  const Number &typed = Number::getTyped(a, b);
  Number chosen = typed.adopt(a);
  return condition.apply<arith::SelectOp>(chosen, typed.adopt(b));
}

Number fma(const Number &a, const Number &b, const Number &c) {
  const Number &typed = Number::getTyped(a, b);
  Number first = typed.adopt(a), second = typed.adopt(b);
  return first.apply<math::FmaOp>(second, c);
}

SmallVector<Number, 3> getOperands(ImplicitLocOpBuilder &b, Operation *op) {
  return llvm::map_to_vector<3>(
      op->getOperands(), [&](Value operand) { return Number(b, operand); });
}

} // namespace mlir::norm::codegen
