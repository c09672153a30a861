//===- InsertSizeChecks.cpp - Run-time checks of sizes --------------------===//

#include "Common/Index.h"

#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/Interfaces/RuntimeVerifiableOpInterface.h"
#include "norm/Codegen/Passes.h"
#include "norm/Dialect/Kernel/IR/Kernel.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_INSERTSIZECHECKSPASS
#include "norm/Codegen/Passes.h.inc"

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
  void check(tensor::EmptyOp empty);

private:
  Index get(OpFoldResult size) {
    return {b, getValueOrCreateConstantIndexOp(b, b.getLoc(), size)};
  }
  Index getSize(Value tensor, int64_t dim) {
    return get(linalg::createFoldedDimOp(b, b.getLoc(), tensor, dim));
  }
  void require(const Predicate &holds, const Twine &problem,
               ArrayRef<Index> values) {
    if (!holds.is(true))
      kernel::CheckOp::create(b, holds.get(b), describe(op, problem),
                              llvm::map_to_vector(values, [&](const Index &i) {
                                return i.get(b);
                              }));
  }

  Operation *op;
  KernelBuilder b;
};
} // namespace

void Checker::check(linalg::LinalgOp linalgOp) {
  if (!linalgOp.hasDynamicShape())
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

  // An index such as a convolution's must be in bounds at the last iteration.
  Index fewest = 1;
  SmallVector<OpFoldResult> last;
  for (const std::optional<Extent> &loop : loops) {
    Index size = loop ? loop->size : 1;
    fewest = min(fewest, size);
    last.push_back((size - 1).get(b));
  }
  for (auto &[expr, extent] : windows) {
    Index needed =
        (get(affine::makeComposedFoldedAffineApply(
             b, b.getLoc(), AffineMap::get(last.size(), 0, expr), last)) +
         1) *
        fewest;
    require(needed <= extent.size,
            "operand " + Twine(extent.operand) + " has {0} elements on axis " +
                Twine(extent.dim) + ", but needs {1}",
            {extent.size, needed});
  }
}

void Checker::check(tensor::CastOp cast) {
  auto type = dyn_cast<RankedTensorType>(cast.getType());
  if (!type || !cast.getSource().getType().hasRank())
    return;
  for (int64_t dim : llvm::seq(type.getRank())) {
    if (type.isDynamicDim(dim))
      continue;
    Index size = getSize(cast.getSource(), dim);
    require(equal(size, type.getDimSize(dim)),
            "operand has {0} elements on axis " + Twine(dim) +
                ", but the result has {1}",
            {size, type.getDimSize(dim)});
  }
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

void Checker::check(tensor::EmptyOp empty) {
  for (Value size : empty.getDynamicSizes())
    if (!size.getDefiningOp<tensor::DimOp>())
      require(0 <= get(size), "has the negative size {0}", get(size));
}

namespace {
struct InsertSizeChecksPass
    : impl::InsertSizeChecksPassBase<InsertSizeChecksPass> {
  void runOnOperation() override {
    // A kernel cannot fail, so only the code between kernels is checked.
    auto walkHostCode = [&](function_ref<void(Operation *)> visit) {
      SmallVector<Operation *> ops;
      getOperation()->walk<WalkOrder::PreOrder>([&](Operation *op) {
        ops.push_back(op);
        return isa<linalg::LinalgOp, tensor::GenerateOp, tensor::PadOp>(op)
                   ? WalkResult::skip()
                   : WalkResult::advance();
      });
      llvm::for_each(ops, visit);
    };

    walkHostCode([](Operation *op) {
      OpBuilder b(op);
      TypeSwitch<Operation *>(op)
          .Case([&](SizeRequirementsOpInterface requirements) {
            for (const SizeCheck &check : requirements.buildSizeChecks(b))
              kernel::CheckOp::create(b, op->getLoc(), check.holds,
                                      check.message, check.values);
          })
          .Case<linalg::LinalgOp, tensor::CastOp, tensor::ExpandShapeOp,
                tensor::EmptyOp>([&](auto typed) { Checker(op).check(typed); })
          .Case<tensor::ExtractOp, tensor::ExtractSliceOp, tensor::InsertOp>(
              [&](auto) {
                cast<RuntimeVerifiableOpInterface>(op)
                    .generateRuntimeVerification(b, op->getLoc(), describe);
              });
    });

    // `cf.assert` would abort the caller's process.
    walkHostCode([](Operation *op) {
      if (auto assertion = dyn_cast<cf::AssertOp>(op)) {
        OpBuilder b(op);
        kernel::CheckOp::create(b, op->getLoc(), assertion.getArg(),
                                assertion.getMsg(), ValueRange());
        op->erase();
      }
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
