//===- LowerAssertions.cpp - Failures inside kernels ----------------------===//

#include "Codegen/Emit/Index.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlowOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_LOWERASSERTIONSPASS
#include "Codegen/Passes.h.inc"

/// The body goes on after a failure, but its loops might then never end.
static void skipLaterLoops(cf::AssertOp assertion) {
  Value holds = assertion.getArg();
  Block::iterator next = std::next(assertion->getIterator());
  assertion->getBlock()->walk(
      next, assertion->getBlock()->end(), [&](Operation *op) {
        KernelBuilder b(op);
        if (auto loop = dyn_cast<scf::ForOp>(op))
          loop.setUpperBound(arith::SelectOp::create(
              b, holds, loop.getUpperBound(), loop.getLowerBound()));
        else if (auto condition = dyn_cast<scf::ConditionOp>(op))
          condition.getConditionMutable().assign(
              arith::AndIOp::create(b, holds, condition.getCondition()));
      });
}

/// Workers keep the least number among the assertions that fail. So the error
/// does not depend on their order, and is not one that follows from another.
static void lowerAssertions(linalg::LinalgOp op) {
  SmallVector<cf::AssertOp> assertions;
  op->walk([&](cf::AssertOp assertion) { assertions.push_back(assertion); });
  if (assertions.empty())
    return;

  KernelBuilder b(op);
  auto getNumber = [&](size_t number) -> Value {
    return arith::ConstantIntOp::create(b, static_cast<int64_t>(number), 32);
  };
  Value first = memref::AllocOp::create(b, MemRefType::get({}, b.getI32Type()));
  linalg::FillOp::create(b, getNumber(assertions.size()), first);
  for (auto [number, assertion] : llvm::enumerate(assertions)) {
    skipLaterLoops(assertion);
    b.setInsertionPoint(assertion);
    buildIf(
        b, Predicate(b, assertion.getArg()), [] {},
        [&, number = number] {
          memref::AtomicRMWOp::create(b, arith::AtomicRMWKind::minu,
                                      getNumber(number), first, ValueRange());
        });
  }

  b.setInsertionPointAfter(op);
  Value failed = memref::LoadOp::create(b, first, ValueRange());
  for (auto [number, assertion] : llvm::enumerate(assertions)) {
    b.setLoc(assertion.getLoc());
    Value holds = arith::CmpIOp::create(b, arith::CmpIPredicate::ne, failed,
                                        getNumber(number));
    require(b, Predicate(b, holds), assertion.getMsg());
    assertion.erase();
  }
}

namespace {
struct LowerAssertionsPass
    : impl::LowerAssertionsPassBase<LowerAssertionsPass> {
  void runOnOperation() override {
    getOperation().walk<WalkOrder::PreOrder>([](linalg::LinalgOp op) {
      lowerAssertions(op);
      return WalkResult::skip();
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
