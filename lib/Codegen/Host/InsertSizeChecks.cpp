//===- InsertSizeChecks.cpp - Run-time checks of sizes --------------------===//

#include "Codegen/Emit/Index.h"
#include "Codegen/Emit/IndexingMaps.h"
#include "Codegen/Host/Limits.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Support/Limits.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Affine/ViewLikeInterfaceUtils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/InferIntRangeInterface.h"
#include "mlir/Interfaces/RuntimeVerifiableOpInterface.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_INSERTSIZECHECKSPASS
#include "Codegen/Passes.h.inc"

static std::string describe(Operation *op, const Twine &problem) {
  return ("'" + op->getName().getStringRef() + "' op " + problem).str();
}

namespace {
class Checker {
public:
  explicit Checker(Operation *op) : op(op), b(op) {}

  void check(linalg::LinalgOp linalgOp);
  void check(tensor::CastOp cast);
  void check(tensor::ExpandShapeOp expand);
  void check(tensor::EmptyOp empty) { checkSizes(empty.getDynamicSizes()); }
  void check(tensor::SplatOp splat) { checkSizes(splat.getDynamicSizes()); }
  void check(tensor::GenerateOp generate) {
    checkSizes(generate.getDynamicExtents());
  }
  void check(tensor::PadOp pad);
  void check(tensor::ConcatOp concat);
  void check(tensor::InsertSliceOp insert);
  void check(kernel::ViewOp view);
  void check(tensor::ReshapeOp reshape);
  void check(scf::ForOp loop);
  void check(scf::WhileOp loop) {
    checkCarried(*loop.getAfterBody(), loop.getInits());
  }
  void check(tensor::DimOp dim);

private:
  void checkSizes(ValueRange sizes);
  Index getBound(AffineExpr index, ArrayRef<Index> last, bool greatest);
  void checkCarried(Block &body, ValueRange inits);
  Index get(OpFoldResult size) {
    return {b, getValueOrCreateConstantIndexOp(b, b.getLoc(), size)};
  }
  Index getSize(Value tensor, int64_t dim) {
    return get(linalg::createFoldedDimOp(b, b.getLoc(), tensor, dim));
  }
  void require(const Predicate &holds, const Twine &problem,
               ArrayRef<Index> values) {
    codegen::require(b, holds, describe(op, problem), values);
  }
  Index getVolume(Value tensor) {
    return product(
        llvm::map_to_vector(tensor::getMixedSizes(b, b.getLoc(), tensor),
                            [&](OpFoldResult size) { return get(size); }));
  }
  void requireSize(const Twine &what, int64_t dim, const Index &size,
                   const Index &expected) {
    require(equal(size, expected),
            what + " has {0} elements on axis " + Twine(dim) +
                ", but must have {1}",
            {size, expected});
  }
  /// `any` is 0 if no element is accessed, and otherwise 1.
  void requireInBounds(const Twine &what, int64_t dim, const Index &size,
                       const Index &least, const Index &greatest,
                       const Index &any) {
    Predicate startsInside = 0 <= least * any;
    require(startsInside & ((greatest + 1) * any <= size),
            what + " has {0} elements on axis " + Twine(dim) +
                ", but is indexed from {1} to {2}",
            {size, least, greatest});
  }

  Operation *op;
  KernelBuilder b;
};
} // namespace

/// The least or the greatest value of `index`, given each loop's last.
Index Checker::getBound(AffineExpr index, ArrayRef<Index> last, bool greatest) {
  if (auto constant = dyn_cast<AffineConstantExpr>(index))
    return constant.getValue();
  if (auto loop = dyn_cast<AffineDimExpr>(index))
    return greatest ? last[loop.getPosition()] : 0;
  auto binary = cast<AffineBinaryOpExpr>(index);
  AffineExpr lhs = binary.getLHS(), rhs = binary.getRHS();
  if (binary.getKind() == AffineExprKind::Add) {
    Index first = getBound(lhs, last, greatest);
    return first + getBound(rhs, last, greatest);
  }
  int64_t factor = cast<AffineConstantExpr>(rhs).getValue();
  if (binary.getKind() == AffineExprKind::Mod) {
    if (!greatest)
      return 0;
    Predicate startsNegative = getBound(lhs, last, false) < 0;
    return select(startsNegative, factor - 1,
                  min(getBound(lhs, last, true), factor - 1));
  }
  Index bound = getBound(lhs, last, greatest != (factor < 0));
  return get(affine::makeComposedFoldedAffineApply(
      b, b.getLoc(),
      getAffineBinaryOpExpr(binary.getKind(), b.getAffineDimExpr(0), rhs),
      {bound.get(b)}));
}

/// The parser takes any constant for a divisor.
static LogicalResult checkDivisors(Operation *op) {
  auto isInvalid = [](AffineExpr index) {
    auto binary = dyn_cast<AffineBinaryOpExpr>(index);
    if (!binary || binary.getKind() == AffineExprKind::Add)
      return WalkResult::advance();
    auto factor = dyn_cast<AffineConstantExpr>(binary.getRHS());
    return WalkResult(
        success(factor && (factor.getValue() > 0 ||
                           binary.getKind() == AffineExprKind::Mul)));
  };
  if (auto structured = dyn_cast<linalg::LinalgOp>(op))
    for (AffineMap map : structured.getIndexingMapsArray())
      for (AffineExpr index : map.getResults())
        if (index.walk(isInvalid).wasInterrupted())
          return op->emitOpError("has the indexing map ")
                 << AffineMapAttr::get(map)
                 << "; divide only by positive constants";
  return success();
}

void Checker::check(linalg::LinalgOp linalgOp) {
  // The verifier tries a static op's indices only at its first and last points.
  if (!linalgOp.hasDynamicShape() && linalgOp.hasOnlyProjectedPermutations())
    return;
  struct Extent {
    int64_t operand, dim;
    Index size;
  };
  SmallVector<std::optional<Extent>> loops(linalgOp.getNumLoops());
  SmallVector<std::pair<AffineExpr, Extent>> windows;
  for (OpOperand &operand : op->getOpOperands()) {
    AffineMap map = linalgOp.getMatchingIndexingMap(&operand);
    for (int64_t dim : llvm::seq<int64_t>(map.getNumResults())) {
      Extent extent{operand.getOperandNumber(), dim,
                    getSize(operand.get(), dim)};
      auto loop = dyn_cast<AffineDimExpr>(map.getResult(dim));
      if (!loop) {
        std::optional<int64_t> size = extent.size.getConstant();
        if (!size || !staysBelow(linalgOp, map.getResult(dim), *size))
          windows.emplace_back(map.getResult(dim), extent);
      } else if (std::optional<Extent> &first = loops[loop.getPosition()]) {
        require(equal(extent.size, first->size),
                "operand " + Twine(extent.operand) +
                    " has {0} elements on axis " + Twine(dim) +
                    ", but operand " + Twine(first->operand) +
                    " has {1} on axis " + Twine(first->dim),
                {extent.size, first->size});
      } else {
        first = extent;
      }
    }
  }

  // An index such as a convolution's must be in bounds at both ends.
  Index fewest = 1;
  SmallVector<Index> last;
  for (const std::optional<Extent> &loop : loops) {
    Index size = loop ? loop->size : 1;
    fewest = min(fewest, size);
    last.push_back(size - 1);
  }
  for (auto &[expr, extent] : windows) {
    Index least = getBound(expr, last, false);
    Index greatest = getBound(expr, last, true);
    requireInBounds("operand " + Twine(extent.operand), extent.dim, extent.size,
                    least, greatest, fewest);
  }
}

void Checker::check(tensor::CastOp cast) {
  auto type = dyn_cast<RankedTensorType>(cast.getType());
  if (!type || !cast.getSource().getType().hasRank())
    return;
  for (int64_t dim : llvm::seq(type.getRank()))
    if (!type.isDynamicDim(dim))
      requireSize("operand", dim, getSize(cast.getSource(), dim),
                  type.getDimSize(dim));
}

void Checker::check(tensor::ExpandShapeOp expand) {
  SmallVector<OpFoldResult> sizes = expand.getMixedOutputShape();
  for (auto [dim, group] : llvm::enumerate(expand.getReassociationIndices())) {
    Index size = getSize(expand.getSrc(), static_cast<int64_t>(dim)), parts = 1;
    for (int64_t part : group)
      parts = parts * max(get(sizes[part]), 0);
    require(equal(size, parts),
            "operand has {0} elements on axis " + Twine(dim) +
                ", but its parts make {1}",
            {size, parts});
  }
}

void Checker::checkSizes(ValueRange sizes) {
  for (Value size : sizes)
    if (Index given(b, size); !size.getDefiningOp<tensor::DimOp>())
      require(0 <= given, "has the negative size {0}", given);
}

void Checker::check(tensor::PadOp pad) {
  for (const auto &side : {pad.getMixedLowPad(), pad.getMixedHighPad()})
    for (OpFoldResult each : side) {
      Index amount = get(each);
      require(0 <= amount,
              "has the negative padding {0}; crop with tensor.extract_slice",
              amount);
    }
}

void Checker::check(tensor::ConcatOp concat) {
  RankedTensorType type = concat.getResultType();
  for (int64_t dim : llvm::seq(type.getRank())) {
    SmallVector<Index> sizes = llvm::map_to_vector(
        concat.getInputs(), [&](Value input) { return getSize(input, dim); });
    Index result = sizes.front();
    for (size_t i = 1; i < sizes.size(); ++i) {
      if (std::cmp_equal(dim, concat.getDim()))
        result = result + sizes[i];
      else
        requireSize("operand " + Twine(i), dim, sizes[i], result);
    }
    if (!type.isDynamicDim(dim))
      requireSize("result", dim, result, type.getDimSize(dim));
  }
}

void Checker::check(tensor::InsertSliceOp insert) {
  llvm::SmallBitVector dropped = insert.getDroppedDims();
  int64_t sourceDim = 0;
  for (auto [dim, range] :
       llvm::enumerate(insert.getOrCreateRanges(b, b.getLoc()))) {
    Index size = get(range.size), first = get(range.offset);
    if (!dropped.test(dim)) {
      requireSize("source", sourceDim, getSize(insert.getSource(), sourceDim),
                  size);
      ++sourceDim;
    }
    Index stride = get(range.stride), last = first + (size - 1) * stride;
    Index least = min(first, last), greatest = max(first, last);
    auto axis = static_cast<int64_t>(dim);
    Index limit = getSize(insert.getDest(), axis);
    requireInBounds("destination", axis, limit, least, greatest, min(size, 1));
  }
}

void Checker::check(kernel::ViewOp view) {
  checkSizes(view.getSizes());
  Index least = get(
      getMixedValues(view.getStaticOffsets(), view.getOffsets(), b).front());
  Index greatest = least, any = 1;
  for (auto [size, stride] : llvm::zip_equal(
           getMixedValues(view.getStaticSizes(), view.getSizes(), b),
           getMixedValues(view.getStaticStrides(), view.getStrides(), b))) {
    Index count = get(size), reach = (count - 1) * get(stride);
    least = least + min(reach, 0);
    greatest = greatest + max(reach, 0);
    any = min(any, count);
  }
  requireInBounds("source", 0, getSize(view.getSource(), 0), least, greatest,
                  any);
}

void Checker::check(tensor::ReshapeOp reshape) {
  if (!isa<RankedTensorType>(reshape.getSource().getType()) ||
      !reshape.getResultType().hasRank())
    return;
  Index source = getVolume(reshape.getSource());
  b.setInsertionPointAfter(op);
  Index result = getVolume(reshape);
  require(equal(source, result),
          "source has {0} elements, but the result has {1}", {source, result});
}

/// Each turn of a loop must leave its tensors the sizes that they started with.
void Checker::checkCarried(Block &body, ValueRange inits) {
  b.setInsertionPoint(body.getTerminator());
  for (auto [next, init] :
       llvm::zip(body.getTerminator()->getOperands(), inits))
    if (auto type = dyn_cast<RankedTensorType>(init.getType()))
      for (int64_t dim : llvm::seq(type.getRank())) {
        Index size = getSize(next, dim);
        requireSize("yields a tensor that", dim, size, getSize(init, dim));
      }
}

void Checker::check(scf::ForOp loop) {
  // Such a loop would never end.
  Value step = getValueOrCreateCastToIndexLike(b, b.getLoc(), b.getIndexType(),
                                               loop.getStep());
  Index amount(b, step);
  require(0 < (loop.getUnsignedCmp() ? select(equal(amount, 0), 0, 1) : amount),
          "has the step {0}, which must be positive", amount);
  checkCarried(*loop.getBody(), loop.getInits());
}

void Checker::check(tensor::DimOp dim) {
  if (!dim.getSource().getType().hasRank())
    return;
  Index axis = get(dim.getIndex()), rank = dim.getSource().getType().getRank();
  Predicate startsInside = 0 <= axis;
  require(startsInside & (axis < rank),
          "asks for axis {0} of a tensor of rank {1}", {axis, rank});
}

/// What the nearest ops show of an integer's values, as after a clamp.
static ConstantIntRanges getRange(Value value, int depth = 0) {
  constexpr int kMaxDepth = 6;
  unsigned width = ConstantIntRanges::getStorageBitwidth(value.getType());
  ConstantIntRanges range = ConstantIntRanges::maxRange(width);
  if (auto index = value.getDefiningOp<linalg::IndexOp>()) {
    int64_t turns = index->getParentOfType<linalg::LinalgOp>()
                        .getStaticLoopRanges()[index.getDim()];
    int64_t last = (turns > 0 ? turns : kMaxElements) - 1;
    return ConstantIntRanges::fromUnsigned({width, 0}, APInt(width, last));
  }
  auto op = value.getDefiningOp<InferIntRangeInterface>();
  if (!op || depth == kMaxDepth ||
      !llvm::all_of(op->getOperandTypes(), std::mem_fn(&Type::isIntOrIndex)))
    return range;
  // A flag's promise may be broken.
  if (auto flagged = dyn_cast<arith::ArithIntegerOverflowFlagsInterface>(*op);
      flagged && (flagged.hasNoSignedWrap() || flagged.hasNoUnsignedWrap()))
    return range;
  // Upstream leaves out the cases that only norm defines.
  bool isShift = isa<arith::ShLIOp, arith::ShRSIOp, arith::ShRUIOp>(*op);
  if (isShift ||
      isa<arith::CeilDivSIOp, arith::CeilDivUIOp, arith::DivSIOp,
          arith::DivUIOp, arith::FloorDivSIOp, arith::RemSIOp, arith::RemUIOp>(
          *op)) {
    int64_t amount = getConstantIntValue(op->getOperand(1)).value_or(0);
    if (amount <= 0 || (isShift && amount >= width))
      return range;
  }
  op.inferResultRanges(llvm::map_to_vector(op->getOperands(),
                                           [&](Value each) {
                                             return getRange(each, depth + 1);
                                           }),
                       [&](Value result, const ConstantIntRanges &inferred) {
                         if (result == value)
                           range = inferred;
                       });
  return range;
}

/// Such a loop would never end.
static void guardStep(scf::ForOp loop) {
  if (getConstantIntValue(loop.getStep()).value_or(0) > 0)
    return;
  KernelBuilder b(loop);
  Value zero =
      arith::ConstantOp::create(b, b.getZeroAttr(loop.getStep().getType()));
  auto exceeds = loop.getUnsignedCmp() ? arith::CmpIPredicate::ugt
                                       : arith::CmpIPredicate::sgt;
  cf::AssertOp::create(b,
                       arith::CmpIOp::create(b, exceeds, loop.getStep(), zero),
                       describe(loop, "has a step that is not positive"));
}

/// Nothing checks a slice that a kernel takes, so this reads past it.
static void readThroughSlices(tensor::ExtractOp op) {
  IRRewriter rewriter(op);
  while (auto slice = op.getTensor().getDefiningOp<tensor::ExtractSliceOp>()) {
    if (!slice->getParentOfType<linalg::LinalgOp>())
      return;
    SmallVector<Value> indices;
    affine::resolveIndicesIntoOpWithOffsetsAndStrides(
        rewriter, op.getLoc(), slice.getMixedOffsets(), slice.getMixedStrides(),
        slice.getDroppedDims(), op.getIndices(), indices);
    op.getTensorMutable().assign(slice.getSource());
    op.getIndicesMutable().assign(indices);
  }
}

/// A kernel goes on after an assertion has failed, so the read is skipped too.
static void guardRead(tensor::ExtractOp op) {
  readThroughSlices(op);
  KernelBuilder b(op);
  Predicate isInside = true;
  for (auto [axis, index, size] :
       llvm::enumerate(op.getIndices(), op.getTensor().getType().getShape())) {
    if (size > 0 && getRange(index).umax().ult(size))
      continue;
    Index place(b, index);
    Index limit(b, b.createOrFold<tensor::DimOp>(op.getTensor(), axis));
    Predicate startsInside = 0 <= place;
    Predicate fits = startsInside & (place < limit);
    cf::AssertOp::create(b, fits.get(b),
                         describe(op, "has an index outside axis " +
                                          Twine(axis) + " of its tensor"));
    isInside = isInside & fits;
  }
  TypedAttr zero = b.getZeroAttr(op.getType());
  if (isInside.is(true) || !zero)
    return;
  op->replaceAllUsesWith(
      buildIf(b, isInside, arith::ConstantOp::create(b, zero).getResult(),
              [&] { return Values{b.clone(*op)->getResult(0)}; }));
  op.erase();
}

/// `cf.assert` would abort the caller's process. Its message is a constant, so
/// the sizes that it compares are added.
static void replaceAssertion(cf::AssertOp op) {
  std::string message = op.getMsg().str();
  Values sizes;
  auto compare = op.getArg().getDefiningOp<arith::CmpIOp>();
  if (compare && !op.getMsg().contains('{') &&
      llvm::any_of(compare->getOperands(), [](Value value) {
        return value.getDefiningOp<tensor::DimOp>();
      })) {
    message += " (it compares {0} with {1})";
    sizes = compare->getOperands();
  }
  OpBuilder b(op);
  kernel::CheckOp::create(b, op.getLoc(), op.getArg(), message, sizes);
  op.erase();
}

static bool becomesKernel(Operation *op) {
  return isa<linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(op);
}

/// A check that always fails is an error now. Canonicalization would otherwise
/// turn the sizes into types, and the op's verifier would complain in its own
/// terms.
static LogicalResult reportIfFalse(kernel::CheckOp check) {
  std::optional<SmallVector<int64_t>> values =
      getConstantIntValues(getAsOpFoldResult(check.getValues()));
  if (!values || !isZeroInteger(check.getHolds()) ||
      !isa<FunctionOpInterface>(check->getParentOp()))
    return success();
  std::string message = check.getMessage().str();
  for (auto [index, value] : llvm::enumerate(*values)) {
    SmallVector<StringRef> pieces;
    StringRef(message).split(pieces, "{" + std::to_string(index) + "}");
    message = llvm::join(pieces, std::to_string(value));
  }
  return emitError(check.getLoc(), message);
}

namespace {
struct InsertSizeChecksPass
    : impl::InsertSizeChecksPassBase<InsertSizeChecksPass> {
  void runOnOperation() override {
    auto walkHostCode = [&](function_ref<void(Operation *)> visit) {
      SmallVector<Operation *> ops;
      getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
        ops.push_back(op);
        return becomesKernel(op) ? WalkResult::skip() : WalkResult::advance();
      });
      llvm::for_each(ops, visit);
    };

    bool isWithinLimits = true;
    walkHostCode([&](Operation *op) {
      isWithinLimits = isWithinLimits && succeeded(enforceLimits(op)) &&
                       succeeded(checkDivisors(op));
    });
    if (!isWithinLimits)
      return signalPassFailure();

    walkHostCode([](Operation *op) {
      OpBuilder b(op);
      TypeSwitch<Operation *>(op)
          .Case([&](SizeRequirementsOpInterface requirements) {
            for (const SizeCheck &check : requirements.buildSizeChecks(b))
              kernel::CheckOp::create(b, op->getLoc(), check.holds,
                                      check.message, check.values);
          })
          .Case<linalg::LinalgOp, tensor::CastOp, tensor::ExpandShapeOp,
                tensor::EmptyOp, tensor::SplatOp, tensor::GenerateOp,
                tensor::PadOp, tensor::ConcatOp, tensor::InsertSliceOp,
                kernel::ViewOp, tensor::ReshapeOp, tensor::DimOp, scf::ForOp,
                scf::WhileOp>([&](auto typed) { Checker(op).check(typed); })
          .Case<tensor::ExtractOp, tensor::ExtractSliceOp, tensor::InsertOp>(
              [&](auto) {
                cast<RuntimeVerifiableOpInterface>(op)
                    .generateRuntimeVerification(b, op->getLoc(), describe);
              });
    });

    if (getOperation()
            ->walk([](kernel::CheckOp check) -> WalkResult {
              return reportIfFalse(check);
            })
            .wasInterrupted())
      return signalPassFailure();

    walkHostCode([](Operation *op) {
      if (auto assertion = dyn_cast<cf::AssertOp>(op))
        replaceAssertion(assertion);
      else if (becomesKernel(op))
        op->walk([](Operation *inner) {
          TypeSwitch<Operation *>(inner).Case(guardRead).Case(guardStep);
        });
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
