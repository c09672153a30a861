//===- BatchExchanges.cpp - One message for independent exchanges ---------===//

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Kernel/IR/Verdict.h"
#include "mlir/Interfaces/CallInterfaces.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/ADT/SetVector.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_BATCHEXCHANGESPASS
#include "Codegen/Passes.h.inc"

using kernel::ExchangeOp;

/// Replaces both by one exchange, where `second` stood.
static ExchangeOp join(ExchangeOp first, ExchangeOp second) {
  auto concat = [](ValueRange front, ValueRange back) {
    SmallVector<Value> all(front);
    llvm::append_range(all, back);
    return all;
  };
  // One verdict serves both.
  unsigned ofFirst = kernel::getVerdictSize(first);
  unsigned ofSecond = kernel::getVerdictSize(second);
  unsigned verdict = std::max(ofFirst, ofSecond);
  SmallVector<Value> sections =
      concat((ofFirst ? first : second).getOutputs().take_front(verdict),
             concat(first.getOutputs().drop_front(ofFirst),
                    second.getOutputs().drop_front(ofSecond)));
  OpBuilder b(second);
  auto both = ExchangeOp::create(
      b, kernel::joinLayers(first.getLoc(), second.getLoc()),
      ValueRange(sections).getTypes(), first.getCommunicator(), sections,
      first.getGathers(),
      (first.getContents() + " and " + second.getContents()).str(),
      concat(first.getSizes(), second.getSizes()));
  if (verdict)
    kernel::addVerdict(both);
  ValueRange all = both.getResults(), rest = all.drop_front(verdict);
  unsigned split = first.getNumResults() - ofFirst;
  first->replaceAllUsesWith(
      concat(all.take_front(ofFirst), rest.take_front(split)));
  second->replaceAllUsesWith(
      concat(all.take_front(ofSecond), rest.drop_front(split)));
  first.erase();
  second.erase();
  return both;
}

static bool mayCommunicate(Operation *op) {
  if (isa<ExchangeOp, CallOpInterface>(op))
    return true;
  auto effects = dyn_cast<MemoryEffectOpInterface>(op);
  SmallVector<MemoryEffects::EffectInstance> found;
  if (effects)
    effects.getEffectsOnResource(CommunicatorResource::get(), found);
  return !found.empty();
}

static void batch(Block &block) {
  // The last exchange, while a later one may still join it, and the ops since
  // then that need its results.
  ExchangeOp open;
  SetVector<Operation *> dependents;
  auto depends = [&](Operation *op) {
    auto isLate = [&](Value operand) {
      Operation *source = operand.getDefiningOp();
      return source && (source == open || dependents.contains(source));
    };
    return op
        ->walk([&](Operation *inner) {
          return llvm::any_of(inner->getOperands(), isLate)
                     ? WalkResult::interrupt()
                     : WalkResult::advance();
        })
        .wasInterrupted();
  };

  for (Operation &op : llvm::make_early_inc_range(block)) {
    auto exchange = dyn_cast<ExchangeOp>(op);
    bool isDependent = open && depends(&op);
    if (open && exchange && !isDependent &&
        exchange.getCommunicator() == open.getCommunicator() &&
        exchange.getGathers() == open.getGathers()) {
      open = join(open, exchange);
      for (Operation *dependent : llvm::reverse(dependents))
        dependent->moveAfter(open);
      continue;
    }
    // Nothing passes another collective, which peers may be waiting in.
    bool communicates = op.walk([](Operation *inner) {
                            return mayCommunicate(inner)
                                       ? WalkResult::interrupt()
                                       : WalkResult::advance();
                          }).wasInterrupted();
    if (communicates || (isDependent && !isMemoryEffectFree(&op))) {
      open = exchange;
      dependents.clear();
    } else if (isDependent) {
      dependents.insert(&op);
    }
  }
}

namespace {
struct BatchExchangesPass : impl::BatchExchangesPassBase<BatchExchangesPass> {
  void runOnOperation() override {
    getOperation()->walk([](Block *block) {
      auto exchanges = block->getOps<ExchangeOp>();
      if (!exchanges.empty() && llvm::all_of(exchanges, [](ExchangeOp op) {
            return op.hasPureTensorSemantics();
          }))
        batch(*block);
    });
  }
};
} // namespace

} // namespace mlir::norm::codegen
