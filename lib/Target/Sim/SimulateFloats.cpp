//===- SimulateFloats.cpp - A GPU's rounding on any host ------------------===//
//
// Hosts treat bfloat badly: some call helpers that their C library lacks, and
// others flush subnormals. So it is computed in float, rounded with integer
// operations and carried as i16. Hosts do get half right, except where they
// would round twice.
//
//===----------------------------------------------------------------------===//

#include "Simulate.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/SmallVectorExtras.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/Operator.h"

using namespace llvm;
using namespace mlir::norm;

static bool isBFloat(const Value *value) {
  return value->getType()->getScalarType()->isBFloatTy();
}

static bool isNarrow(const Value *value) {
  return value->getType()->getScalarType()->is16bitFPTy();
}

namespace {
/// Builds conversions between scalars, or between vectors of one length.
class FloatBuilder : public IRBuilder<> {
public:
  using IRBuilder::IRBuilder;

  /// Converts a half or a bfloat to `element`, exactly.
  Value *widen(Value *value, Type *element);
  /// Rounds a float or a double once, to nearest even.
  Value *narrow(Value *value, Type *type);
  /// Computes `a * b + c` from half or bfloat operands, rounding once.
  Value *fuse(Value *a, Value *b, Value *c);

private:
  static Type *like(Value *value, Type *element) {
    return value->getType()->getWithNewType(element);
  }
  Value *getBits(Value *value) {
    return CreateBitCast(
        value, like(value, getIntNTy(value->getType()->getScalarSizeInBits())));
  }
  Value *roundToOdd(Value *nearest, Value *error);
};
} // namespace

Value *FloatBuilder::widen(Value *value, Type *element) {
  if (isBFloat(value)) {
    Value *bits = CreateZExt(getBits(value), like(value, getInt32Ty()));
    value = CreateBitCast(CreateShl(bits, 16), like(value, getFloatTy()));
  }
  return CreateFPExt(value, like(value, element));
}

/// Of the two neighbours of `nearest + error`, picks the odd one. That cannot
/// pass for a tie, so rounding it to a narrower type rounds the exact value.
Value *FloatBuilder::roundToOdd(Value *nearest, Value *error) {
  Value *bits = getBits(nearest);
  Value *isInexact =
      CreateFCmpONE(error, Constant::getNullValue(error->getType()));
  Value *isNegative = CreateIsNeg(bits);
  Value *isTooLarge = CreateXor(isNegative, CreateIsNeg(getBits(error)));
  Value *truncated = CreateSub(bits, CreateZExt(isTooLarge, bits->getType()));
  return CreateBitCast(CreateSelect(isInexact, CreateOr(truncated, 1), bits),
                       nearest->getType());
}

Value *FloatBuilder::narrow(Value *value, Type *type) {
  if (!value->getType()->getScalarType()->isFloatTy()) {
    Value *nearest = CreateFPTrunc(value, like(value, getFloatTy()));
    value = roundToOdd(
        nearest, CreateFSub(value, CreateFPExt(nearest, value->getType())));
  }
  if (type->getScalarType()->isHalfTy())
    return CreateFPTrunc(value, type);

  Value *bits = getBits(value);
  Constant *allButSign = ConstantInt::get(bits->getType(), 0x7fff);
  Value *isOdd = CreateAnd(CreateLShr(bits, 16), 1);
  Value *rounded =
      CreateLShr(CreateAdd(bits, CreateAdd(isOdd, allButSign)), 16);
  // A NaN's payload could carry into the exponent; a GPU gives this NaN.
  rounded = CreateSelect(CreateFCmpUNO(value, value), allButSign, rounded);
  return CreateBitCast(CreateTrunc(rounded, like(value, getInt16Ty())), type);
}

Value *FloatBuilder::fuse(Value *a, Value *b, Value *c) {
  // The product is exact, and Knuth's two-sum recovers the error of the sum.
  Value *factor = widen(a, getDoubleTy());
  Value *product = CreateFMul(factor, widen(b, getDoubleTy()));
  Value *addend = widen(c, getDoubleTy());
  Value *sum = CreateFAdd(product, addend);
  Value *added = CreateFSub(sum, product);
  Value *productError = CreateFSub(product, CreateFSub(sum, added));
  Value *error = CreateFAdd(productError, CreateFSub(addend, added));
  return narrow(roundToOdd(sum, error), a->getType());
}

/// Redoes an operation on bfloat in float, which is wide enough that rounding
/// the result again does no harm.
static Value *promote(FloatBuilder &builder, Instruction &instruction) {
  auto *call = dyn_cast<IntrinsicInst>(&instruction);
  SmallVector<Value *> operands(call ? call->args() : instruction.operands());
  for (Value *&operand : operands)
    if (isBFloat(operand))
      operand = builder.widen(operand, builder.getFloatTy());

  Type *type = instruction.getType();
  if (isBFloat(&instruction))
    type =
        type->getWithNewType(isa<CastInst>(instruction) ? builder.getDoubleTy()
                                                        : builder.getFloatTy());
  Value *result = nullptr;
  if (call)
    result = builder.CreateIntrinsic(type, call->getIntrinsicID(), operands);
  else if (auto *compare = dyn_cast<FCmpInst>(&instruction))
    result =
        builder.CreateFCmp(compare->getPredicate(), operands[0], operands[1]);
  else if (auto *conversion = dyn_cast<CastInst>(&instruction))
    result = builder.CreateCast(conversion->getOpcode(), operands[0], type);
  else
    result = builder.CreateNAryOp(instruction.getOpcode(), operands);
  return isBFloat(&instruction) ? builder.narrow(result, instruction.getType())
                                : result;
}

/// Returns what stands in for `instruction`, or null if it can stay.
static Value *lowerArithmetic(Instruction &instruction) {
  FloatBuilder builder(&instruction);
  Type *type = instruction.getType();
  auto operand = [&](unsigned i) { return instruction.getOperand(i); };

  if (isa<FPTruncInst>(instruction) && isNarrow(&instruction))
    return builder.narrow(operand(0), type);
  if (isa<FPExtInst>(instruction) && isBFloat(operand(0)))
    return builder.widen(operand(0), type->getScalarType());
  if (auto *call = dyn_cast<IntrinsicInst>(&instruction)) {
    Intrinsic::ID id = call->getIntrinsicID();
    if (isNarrow(call) && (id == Intrinsic::fma || id == Intrinsic::fmuladd))
      return builder.fuse(operand(0), operand(1), operand(2));
    // A GPU always fuses these.
    if (id == Intrinsic::fmuladd)
      return builder.CreateFMA(operand(0), operand(1), operand(2));
  }

  bool computes =
      isa<UnaryOperator, BinaryOperator, FCmpInst, CastInst, IntrinsicInst>(
          instruction) &&
      !isa<BitCastInst>(instruction);
  if (computes &&
      (isBFloat(&instruction) || any_of(instruction.operands(), isBFloat)))
    return promote(builder, instruction);
  return nullptr;
}

static Type *withoutBFloat(Type *type) {
  if (type->getScalarType()->isBFloatTy())
    return type->getWithNewType(Type::getInt16Ty(type->getContext()));
  if (auto *array = dyn_cast<ArrayType>(type))
    return ArrayType::get(withoutBFloat(array->getElementType()),
                          array->getNumElements());
  auto *record = dyn_cast<StructType>(type);
  if (!record)
    return type;
  SmallVector<Type *> fields = map_to_vector(
      record->elements(), [](Type *field) { return withoutBFloat(field); });
  return equal(fields, record->elements())
             ? type
             : StructType::get(type->getContext(), fields, record->isPacked());
}

static Constant *withoutBFloat(Constant *constant) {
  Type *type = withoutBFloat(constant->getType());
  if (type == constant->getType())
    return constant;
  if (!type->isAggregateType())
    return ConstantExpr::getBitCast(constant, type);
  auto *array = dyn_cast<ArrayType>(type);
  uint64_t size =
      array ? array->getNumElements() : type->getStructNumElements();
  SmallVector<Constant *> elements;
  for (unsigned i = 0; i < size; ++i)
    elements.push_back(withoutBFloat(constant->getAggregateElement(i)));
  return array ? ConstantArray::get(array, elements)
               : ConstantStruct::get(cast<StructType>(type), elements);
}

void sim::lowerFloats(Function &entry) {
  for (Instruction &instruction : make_early_inc_range(instructions(entry))) {
    // The other flags would let the host use its own, different, estimates.
    if (isa<FPMathOperator>(instruction)) {
      FastMathFlags flags;
      flags.setAllowContract(instruction.hasAllowContract() &&
                             !isNarrow(&instruction));
      instruction.copyFastMathFlags(flags);
    }
    if (Value *replacement = lowerArithmetic(instruction)) {
      instruction.replaceAllUsesWith(replacement);
      instruction.eraseFromParent();
    }
  }

  // What is left only moves bfloat values about.
  for (Instruction &instruction : instructions(entry)) {
    instruction.mutateType(withoutBFloat(instruction.getType()));
    for (Use &operand : instruction.operands())
      if (auto *constant = dyn_cast<Constant>(operand.get()))
        operand.set(withoutBFloat(constant));
  }
}
