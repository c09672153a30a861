//===- NarrowIndices.cpp - Index arithmetic in 32 bits --------------------===//
//
// Upstream's `--arith-int-range-narrowing` also narrows a signed op whose range
// fits only as unsigned, which changes its result.
//
//===----------------------------------------------------------------------===//

#include "Codegen/Passes.h"
#include "mlir/Analysis/DataFlow/IntegerRangeAnalysis.h"
#include "mlir/Analysis/DataFlow/Utils.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_NARROWINDICESPASS
#include "Codegen/Passes.h.inc"

namespace {
struct NarrowIndicesPass : impl::NarrowIndicesPassBase<NarrowIndicesPass> {
  void runOnOperation() override;
};
} // namespace

/// Whether `value` is a condition, or an index from `least` up to INT32_MAX.
static bool fits(DataFlowSolver &solver, Value value, int64_t least) {
  if (!value.getType().isIndex())
    return value.getType().isInteger(1);
  auto *state = solver.lookupState<dataflow::IntegerValueRangeLattice>(value);
  if (!state || state->getValue().isUninitialized())
    return false;
  const ConstantIntRanges &range = state->getValue().getValue();
  return range.smin().sge(least) && range.smax().sle(INT32_MAX);
}

static bool canNarrow(DataFlowSolver &solver, Operation *op) {
  bool isUnsigned = isa<arith::DivUIOp, arith::RemUIOp>(op);
  if (!isUnsigned &&
      !isa<arith::AddIOp, arith::AndIOp, arith::CmpIOp, arith::MaxSIOp,
           arith::MinSIOp, arith::MulIOp, arith::SelectOp, arith::SubIOp>(op))
    return false;
  auto isNarrow = [&](Value value) {
    return fits(solver, value, isUnsigned ? 0 : INT32_MIN);
  };
  return op->getOperands().back().getType().isIndex() &&
         llvm::all_of(op->getOperands(), isNarrow) &&
         isNarrow(op->getResult(0));
}

static void narrow(Operation *op, bool mayBeNegative) {
  ImplicitLocOpBuilder b(op->getLoc(), op);
  for (OpOperand &operand : op->getOpOperands())
    if (operand.get().getType().isIndex())
      operand.set(arith::IndexCastOp::create(b, b.getI32Type(), operand.get()));
  Value result = op->getResult(0);
  if (!result.getType().isIndex())
    return;
  result.setType(b.getI32Type());
  b.setInsertionPointAfter(op);
  Value wide;
  if (mayBeNegative)
    wide = arith::IndexCastOp::create(b, b.getIndexType(), result);
  else
    wide = arith::IndexCastUIOp::create(b, b.getIndexType(), result);
  result.replaceAllUsesExcept(wide, wide.getDefiningOp());
}

void NarrowIndicesPass::runOnOperation() {
  DataFlowSolver solver;
  dataflow::loadBaselineAnalyses(solver);
  solver.load<dataflow::IntegerRangeAnalysis>();
  if (failed(solver.initializeAndRun(getOperation())))
    return signalPassFailure();
  SmallVector<std::pair<Operation *, bool>> chosen;
  getOperation().walk([&](Operation *op) {
    if (canNarrow(solver, op))
      chosen.emplace_back(op, !fits(solver, op->getResult(0), 0));
  });
  for (auto [op, mayBeNegative] : chosen)
    narrow(op, mayBeNegative);
}

} // namespace mlir::norm::codegen
