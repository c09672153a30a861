//===- NormInterfaces.cpp - Static and run-time size checks ---------------===//

#include "norm/Dialect/Norm/IR/NormInterfaces.h"

#include "Support/Limits.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Assertions.h"
#include "llvm/Support/FormatVariadic.h"

using namespace mlir;
using namespace mlir::norm;

#include "norm/Dialect/Norm/IR/NormInterfaces.cpp.inc"

static int64_t getSize(const OperandAxis &axis) {
  return cast<ShapedType>(axis.tensor.getType()).getDimSize(axis.axis);
}

static bool isStatic(const OperandAxis &axis) {
  return ShapedType::isStatic(getSize(axis));
}

/// {0} is the size of `actual`, and {1} that of `expected`.
static std::string describeMismatch(const OperandAxis &actual,
                                    const OperandAxis &expected) {
  return (actual.name + " has {0} elements on axis " + Twine(actual.axis) +
          ", but " + expected.name + " has {1} on axis " + Twine(expected.axis))
      .str();
}

/// {0} is the size.
static std::string describeGroups(const SizeRequirement &requirement) {
  const OperandAxis &first = requirement.axes.front();
  if (requirement.onePerGroup)
    return (first.name + " has {0} elements on axis " + Twine(first.axis) +
            ", but there are " + Twine(requirement.groups) + " groups")
        .str();
  return ("cannot split {0} channels (axis " + Twine(first.axis) + ") into " +
          Twine(requirement.groups) + " groups; use a divisor of {0}")
      .str();
}

static std::string stateEquality(const OperandAxis &actual,
                                 const OperandAxis &expected) {
  std::string rule = (actual.name + " must have as many elements on axis " +
                      Twine(actual.axis) + " as " + expected.name +
                      " has on axis " + Twine(expected.axis))
                         .str();
  for (const OperandAxis &axis : {actual, expected})
    if (isStatic(axis))
      rule += ("; " + axis.name + " has " + Twine(getSize(axis))).str();
  return rule;
}

static std::string stateGroups(const SizeRequirement &requirement) {
  const OperandAxis &first = requirement.axes.front();
  if (requirement.onePerGroup)
    return (first.name + " must have an element on axis " + Twine(first.axis) +
            " for each of the " + Twine(requirement.groups) + " groups")
        .str();
  return ("cannot split the channels (axis " + Twine(first.axis) + ") into " +
          Twine(requirement.groups) + " groups; use a divisor of their number")
      .str();
}

LogicalResult norm::detail::verifySizeRequirements(Operation *op) {
  for (Type type : op->getOperandTypes())
    if (auto tensor = dyn_cast<RankedTensorType>(type);
        tensor && hasTooManyElements(tensor.getShape()))
      return op->emitOpError("has a ") << type << ", " << kTooManyElements;

  for (const SizeRequirement &requirement :
       cast<SizeRequirementsOpInterface>(op).getSizeRequirements()) {
    // Two static sizes can contradict each other even if the first is dynamic.
    SmallVector<OperandAxis> known =
        llvm::filter_to_vector(requirement.axes, isStatic);
    if (known.empty())
      continue;
    int64_t size = getSize(known.front());
    if (requirement.onePerGroup ? size != requirement.groups
                                : size % requirement.groups != 0)
      return op->emitOpError(
          llvm::formatv(describeGroups(requirement).c_str(), size));
    for (const OperandAxis &axis : known)
      if (getSize(axis) != size)
        return op->emitOpError(
            llvm::formatv(describeMismatch(axis, known.front()).c_str(),
                          getSize(axis), size));
  }
  return success();
}

static SmallVector<SizeCheck>
buildChecks(OpBuilder &b, SizeRequirementsOpInterface op,
            decltype(describeGroups) wordGroups,
            decltype(describeMismatch) wordMismatch) {
  Location loc = op.getLoc();
  std::string prefix = ("'" + op->getName().getStringRef() + "' op ").str();
  auto buildSize = [&](const OperandAxis &axis) {
    return b.createOrFold<tensor::DimOp>(loc, axis.tensor, axis.axis);
  };
  auto buildEqual = [&](Value lhs, Value rhs) -> Value {
    return b.createOrFold<arith::CmpIOp>(loc, arith::CmpIPredicate::eq, lhs,
                                         rhs);
  };

  SmallVector<SizeCheck> checks;
  for (const SizeRequirement &requirement : op.getSizeRequirements()) {
    const OperandAxis &first = requirement.axes.front();
    if ((requirement.groups != 1 || requirement.onePerGroup) &&
        !isStatic(first)) {
      Value size = buildSize(first);
      Value groups = arith::ConstantIndexOp::create(b, loc, requirement.groups);
      Value holds;
      if (requirement.onePerGroup) {
        holds = buildEqual(size, groups);
      } else {
        Value remainder = b.createOrFold<arith::RemUIOp>(loc, size, groups);
        holds =
            buildEqual(remainder, arith::ConstantIndexOp::create(b, loc, 0));
      }
      checks.push_back({holds, prefix + wordGroups(requirement), {size}});
    }
    for (const OperandAxis &other : llvm::drop_begin(requirement.axes)) {
      if (isStatic(first) && isStatic(other))
        continue;
      Value actual = buildSize(other);
      Value expected = buildSize(first);
      checks.push_back({buildEqual(actual, expected),
                        prefix + wordMismatch(other, first),
                        {actual, expected}});
    }
  }
  return checks;
}

SmallVector<SizeCheck>
SizeRequirementsOpInterface::buildSizeChecks(OpBuilder &b) {
  return buildChecks(b, *this, describeGroups, describeMismatch);
}

SmallVector<SizeCheck>
norm::buildSizeAssertions(OpBuilder &b, SizeRequirementsOpInterface op) {
  return buildChecks(b, op, stateGroups, stateEquality);
}
