//===- RandomInputs.cpp - Made-up arguments -------------------------------===//

#include "RandomInputs.h"

#include "Call.h"
#include "Support/MakeError.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/TypeSwitch.h"

#include <numbers>
#include <random>

using namespace mlir;
using namespace mlir::norm;
using llvm::Error;

//===----------------------------------------------------------------------===//
// Sizes
//===----------------------------------------------------------------------===//

static constexpr int64_t kSmallSize = 8;

static bool isDynamic(const Shape &shape) {
  return llvm::any_of(shape, ShapedType::isDynamic);
}

/// Gives `size` to one axis of the arguments of the highest rank, which are
/// taken for data, and to every axis of the others.
static std::vector<Shape> guessShapes(std::vector<Shape> shapes, size_t rank,
                                      size_t axis, int64_t size) {
  Shape data(rank, kSmallSize);
  data[axis] = size;
  for (const Shape &shape : shapes)
    if (shape.size() == rank && !isDynamic(shape))
      data = shape;
  for (Shape &shape : shapes)
    for (auto [i, entry] : llvm::enumerate(shape))
      if (ShapedType::isDynamic(entry))
        entry = shape.size() == rank ? data[i] : size;
  return shapes;
}

/// Corrects the `guess` where a norm op relates the sizes of the function's own
/// arguments. Only sizes that are open in `shapes` change.
static void meetRequirements(func::FuncOp function, ArrayRef<Shape> shapes,
                             std::vector<Shape> &guess) {
  auto findSize = [&](const OperandAxis &axis) -> std::pair<int64_t *, bool> {
    auto argument = dyn_cast<BlockArgument>(axis.tensor);
    if (!argument || argument.getOwner() != &function.front())
      return {nullptr, false};
    unsigned position = argument.getArgNumber();
    return {&guess[position][axis.axis],
            ShapedType::isDynamic(shapes[position][axis.axis])};
  };
  function.walk([&](SizeRequirementsOpInterface op) {
    for (const SizeRequirement &requirement : op.getSizeRequirements()) {
      std::optional<int64_t> wanted;
      SmallVector<int64_t *> open;
      for (const OperandAxis &axis : requirement.axes) {
        auto [size, isOpen] = findSize(axis);
        if (isOpen)
          open.push_back(size);
        else if (size)
          wanted = *size;
      }
      if (open.empty())
        continue;
      int64_t groups = requirement.groups;
      int64_t first =
          requirement.onePerGroup
              ? groups
              : llvm::divideCeilSigned(*open.front(), groups) * groups;
      for (int64_t *size : open)
        *size = wanted.value_or(first);
    }
  });
}

// Rather than know every op's constraints, this offers the compiled function's
// own query a few guesses: that one axis must have a size that occurs elsewhere
// in the program, and that the others are free.
Error norm::chooseDynamicSizes(func::FuncOp function,
                               const Executable::Function &compiled,
                               Arguments &scalars, std::vector<Shape> &shapes) {
  auto first = llvm::find_if(shapes, isDynamic);
  if (first == shapes.end())
    return Error::success();

  size_t rank = 0;
  llvm::SetVector<int64_t> sizes;
  sizes.insert(kSmallSize);
  for (const Shape &shape : shapes) {
    rank = std::max(rank, shape.size());
    sizes.insert_range(shape);
  }
  function->getParentOp()->walk([&](Operation *op) {
    for (Type type : op->getResultTypes())
      if (auto tensor = dyn_cast<RankedTensorType>(type))
        sizes.insert_range(tensor.getShape());
  });
  sizes.remove(ShapedType::kDynamic);

  for (int64_t size : sizes) {
    for (size_t axis = 0; axis < rank; ++axis) {
      std::vector<Shape> guess = guessShapes(shapes, rank, axis, size);
      meetRequirements(function, shapes, guess);
      if (!llvm::errorToBool(
              queryLayout(compiled, guess, scalars).takeError())) {
        shapes = std::move(guess);
        return Error::success();
      }
    }
  }
  size_t position = first - shapes.begin();
  return makeError("cannot find sizes for argument {0} of @{1}, a {2}; give "
                   "them with --shape={0}:<size>x<size>...",
                   position, compiled.signature.name,
                   compiled.signature.arguments[position].describe());
}

//===----------------------------------------------------------------------===//
// Values
//===----------------------------------------------------------------------===//

namespace {
/// A value with several roles takes the last, which is the most demanding.
enum class Role { Data, Parameter, Variance, Factor, Count };
} // namespace

static Role getRoleInNormOp(OpOperand &use) {
  Value value = use.get();
  return llvm::TypeSwitch<Operation *, Role>(use.getOwner())
      .Case([&](BatchNormFisherOp op) {
        return value == op.getLossScale() ? Role::Variance : Role::Data;
      })
      .Case([&](NormalizationOpInterface op) {
        Normalization n = op.getNormalization();
        if (llvm::is_contained({n.input, n.outputGrad, n.mask}, value))
          return Role::Data;
        return value == n.variance ? Role::Variance
               : value == n.count  ? Role::Count
                                   : Role::Parameter;
      })
      .Case([&](UpdateRunningOp op) {
        if (value == op.getVariance() || value == op.getRunningVariance())
          return Role::Variance;
        return value == op.getCount()    ? Role::Count
               : value == op.getFactor() ? Role::Factor
                                         : Role::Parameter;
      })
      .Case([&](AllReduceOp op) {
        if (op.getKind() == ReductionKind::Sum)
          return Role::Data;
        return value == op.getInputs().front()  ? Role::Count
               : value == op.getInputs().back() ? Role::Variance
                                                : Role::Data;
      })
      .Default(Role::Data);
}

/// Follows `argument` through calls, reshapes and elementwise ops.
static Role findRole(Value argument) {
  Role role = Role::Data;
  llvm::SetVector<Value> values;
  values.insert(argument);
  for (size_t i = 0; i < values.size(); ++i) {
    for (OpOperand &use : values[i].getUses()) {
      Operation *user = use.getOwner();
      if (isa_and_present<NormDialect>(user->getDialect())) {
        role = std::max(role, getRoleInNormOp(use));
      } else if (auto call = dyn_cast<func::CallOp>(user)) {
        auto callee = SymbolTable::lookupNearestSymbolFrom<func::FuncOp>(
            call, call.getCalleeAttr());
        if (!callee.isExternal())
          values.insert(callee.getArgument(use.getOperandNumber()));
      } else if (auto structured = dyn_cast<linalg::LinalgOp>(user)) {
        if (structured.getMatchingIndexingMap(&use).getNumResults() <
            structured.getNumLoops())
          role = std::max(role, Role::Parameter);
        else if (structured.isAllParallelLoops())
          values.insert_range(user->getResults());
      } else if (!isa<tensor::DimOp>(user)) {
        values.insert_range(user->getResults());
      }
    }
  }
  return isa<ShapedType>(argument.getType()) ? role
                                             : std::max(role, Role::Parameter);
}

/// The standard's distributions differ between libraries, and its engines do
/// not, so values are made from the engine's bits.
static double draw(uint64_t bits, Role role, ElementType type) {
  if (type == ElementType::I1)
    return bits & 1;
  if (!isFloat(type))
    return role == Role::Count ? 2 + bits % 100 : bits % 10;
  double uniform = (bits >> 11) * 0x1p-53;
  if (role == Role::Variance)
    return 0.5 + uniform;
  if (role == Role::Factor)
    return 0.05 + 0.9 * uniform;
  // The sum of four uniform values is bell-shaped. This has variance 1.
  uint64_t sum = 0;
  for (int shift = 0; shift < 64; shift += 16)
    sum += (bits >> shift) & 0xffff;
  return (sum * 0x1p-16 - 2) * std::numbers::sqrt3;
}

void norm::fillRandomly(HostTensor &tensor, BlockArgument argument,
                        uint64_t seed, int rank) {
  Role role = findRole(argument);
  std::seed_seq seeds{llvm::Lo_32(seed), llvm::Hi_32(seed),
                      argument.getArgNumber(),
                      role == Role::Data ? static_cast<unsigned>(rank) : 0};
  std::mt19937_64 engine(seeds);
  for (int64_t i = 0, end = tensor.getNumElements(); i < end; ++i)
    tensor.set(i, draw(engine(), role, tensor.getType()));
}
