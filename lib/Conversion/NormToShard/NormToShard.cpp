//===- NormToShard.cpp - The conversion to the shard dialect --------------===//

#include "norm/Conversion/NormToShard/NormToShard.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Func/Transforms/FuncConversions.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/Transforms/Patterns.h"
#include "mlir/Dialect/Shard/IR/ShardDialect.h"
#include "mlir/Dialect/Shard/IR/ShardOps.h"
#include "mlir/Transforms/DialectConversion.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"
#include "mlir/Transforms/WalkPatternRewriteDriver.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "norm/Dialect/Norm/Transforms/Passes.h"

namespace mlir::norm {
#define GEN_PASS_DEF_CONVERTNORMTOSHARDPASS
#include "norm/Conversion/NormToShard/NormToShard.h.inc"
} // namespace mlir::norm

using namespace mlir;
using namespace mlir::norm;

/// The operand, if `op` is a collective over ranks.
static OpOperand *getCommunicator(Operation *op) {
  if (isa_and_present<NormDialect>(op->getDialect()))
    for (OpOperand &operand : op->getOpOperands())
      if (isa<CommunicatorType>(operand.get().getType()))
        return &operand;
  return nullptr;
}

/// A grid is chosen when compiling, so a communicator's origin must be plain.
static WalkResult checkOrigins(Operation *op) {
  if (auto subgrid = dyn_cast<SubgridOp>(op);
      subgrid && !llvm::all_of(subgrid->getUsers(), getCommunicator))
    return op->emitOpError("is passed on, but a grid must be known where it is "
                           "used; repeat the op there");
  if (auto function = dyn_cast<FunctionOpInterface>(op);
      function && llvm::count_if(function.getArgumentTypes(),
                                 llvm::IsaPred<CommunicatorType>) > 1)
    return op->emitOpError("takes several communicators, but all would become "
                           "the same grid; use norm.subgrid for the others");
  return WalkResult::advance();
}

static shard::GridOp getWorldGrid(ModuleOp module, StringRef name) {
  if (!name.empty()) {
    auto grid = module.lookupSymbol<shard::GridOp>(name);
    if (!grid)
      module.emitError() << "there is no shard.grid @" << name
                         << "; declare it, or name another";
    return grid;
  }
  auto grids = module.getOps<shard::GridOp>();
  if (llvm::hasSingleElement(grids))
    return *grids.begin();
  if (!grids.empty()) {
    module.emitError("any of several grids could be the world; name one with "
                     "the option `grid`");
    return {};
  }
  OpBuilder b(module.getContext());
  auto grid = shard::GridOp::create(b, module.getLoc(), "world",
                                    ArrayRef{ShapedType::kDynamic});
  SymbolTable(module).insert(grid, module.getBody()->begin());
  return grid;
}

/// Makes each collective one over a subgrid.
static LogicalResult nameGrids(ArrayRef<Operation *> collectives,
                               StringRef worldName) {
  for (Operation *op : collectives) {
    OpOperand *communicator = getCommunicator(op);
    if (communicator->get().getDefiningOp<SubgridOp>())
      continue;
    shard::GridOp world =
        getWorldGrid(op->getParentOfType<ModuleOp>(), worldName);
    if (!world)
      return failure();
    OpBuilder b(op);
    communicator->set(
        SubgridOp::create(b, op->getLoc(), world.getSymName(),
                          llvm::to_vector(llvm::seq(world.getRank()))));
  }
  return success();
}

namespace {
template <typename OpT>
struct EraseCommunicator : OpConversionPattern<OpT> {
  using OpConversionPattern<OpT>::OpConversionPattern;

  LogicalResult
  matchAndRewrite(OpT op, typename OpT::Adaptor,
                  ConversionPatternRewriter &rewriter) const override {
    rewriter.replaceOpWithMultiple(op, ArrayRef{ValueRange()});
    return success();
  }
};
} // namespace

static LogicalResult eraseCommunicators(ModuleOp module) {
  TypeConverter converter;
  converter.addConversion([](Type type, SmallVectorImpl<Type> &types) {
    if (!isa<CommunicatorType>(type))
      types.push_back(type);
    return success();
  });
  MLIRContext *context = module.getContext();
  ConversionTarget target(*context);
  target.markUnknownOpDynamicallyLegal([&](Operation *op) {
    auto function = dyn_cast<func::FuncOp>(op);
    return function ? converter.isSignatureLegal(function.getFunctionType())
                    : converter.isLegal(op);
  });

  RewritePatternSet patterns(context);
  patterns.add<EraseCommunicator<SubgridOp>, EraseCommunicator<WorldOp>>(
      context);
  populateFunctionOpInterfaceTypeConversionPattern<func::FuncOp>(patterns,
                                                                 converter);
  populateCallOpTypeConversionPattern(patterns, converter);
  populateReturnOpTypeConversionPattern(patterns, converter);
  scf::populateSCFStructuralTypeConversions(converter, patterns);
  return applyPartialConversion(module, target, std::move(patterns));
}

namespace {
struct ConvertNormToShardPass
    : norm::impl::ConvertNormToShardPassBase<ConvertNormToShardPass> {
  using Base::Base;

  void runOnOperation() override {
    ModuleOp module = getOperation();
    SmallVector<Operation *> collectives;
    module.walk([&](Operation *op) {
      if (getCommunicator(op))
        collectives.push_back(op);
    });
    if (module.walk(checkOrigins).wasInterrupted() ||
        failed(nameGrids(collectives, gridName)))
      return signalPassFailure();

    RewritePatternSet decomposition(&getContext());
    populateDecomposePatterns(decomposition);
    if (failed(
            applyOpPatternsGreedily(collectives, std::move(decomposition),
                                    GreedyRewriteConfig().setStrictness(
                                        GreedyRewriteStrictness::ExistingOps))))
      return signalPassFailure();

    RewritePatternSet patterns(&getContext());
    populateNormToShardPatterns(patterns);
    walkAndApplyPatterns(module, std::move(patterns));
    if (failed(eraseCommunicators(module)))
      signalPassFailure();
  }
};
} // namespace
