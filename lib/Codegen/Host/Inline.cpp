//===- Inline.cpp - Public functions without calls ------------------------===//

#include "Codegen/Passes.h"
#include "Support/Nesting.h"
#include "mlir/Analysis/CallGraph.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/IR/BuiltinOps.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/Transforms/Inliner.h"
#include "llvm/ADT/SCCIterator.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_INLINEPASS
#include "Codegen/Passes.h.inc"

/// Functions that each call the last one twice would fill any memory.
static constexpr int64_t kMaxCopiedOps = 1 << 20;
/// How many callers a location names. MLIR walks locations by recursion.
static constexpr int kMaxCallers = 32;

namespace {
/// A function's body, as it is once its calls are inlined.
struct Extent {
  int64_t ops = 0, copiedOps = 0;
  int nesting = 0;
};

class InlinePass : public impl::InlinePassBase<InlinePass> {
  void runOnOperation() override;
};
} // namespace

/// Has the functions that can be inlined.
using Extents = DenseMap<Operation *, Extent>;

static Extent measure(Region &region, const SymbolTable &symbols,
                      const Extents &extents) {
  Extent whole;
  auto add = [&](const Extent &part, int64_t copiedOps, int nesting) {
    whole.ops = std::min(whole.ops + part.ops, kMaxCopiedOps + 1);
    whole.copiedOps += copiedOps;
    whole.nesting = std::max(whole.nesting, nesting);
  };
  for (Operation &op : region.getOps()) {
    ++whole.ops;
    if (auto call = dyn_cast<func::CallOp>(op)) {
      Extent callee = extents.lookup(symbols.lookup(call.getCallee()));
      add(callee, callee.ops, callee.nesting);
    }
    for (Region &inner : op.getRegions()) {
      Extent part = measure(inner, symbols, extents);
      add(part, part.copiedOps, part.nesting + 1);
    }
  }
  return whole;
}

/// Inlines from the caller down, so that each op is copied once.
static void flatten(func::FuncOp function, const SymbolTable &symbols,
                    const Extents &extents) {
  InlinerInterface interface(function.getContext());
  InlinerConfig config;
  SmallVector<std::pair<func::CallOp, int>> calls;
  function.walk([&](func::CallOp call) { calls.emplace_back(call, 1); });
  for (size_t next = 0; next < calls.size(); ++next) {
    auto [call, callers] = calls[next];
    auto callee = symbols.lookup<func::FuncOp>(call.getCallee());
    if (!extents.contains(callee) ||
        (!callee.getBody().hasOneBlock() && call->getParentOp() != function))
      continue;
    size_t firstNew = calls.size();
    auto clone = [&, depth = callers + 1](OpBuilder &b, Region *from,
                                          Block *before, Block *after,
                                          IRMapping &mapping, bool keepSource) {
      config.getCloneCallback()(b, from, before, after, mapping, keepSource);
      from->walk([&](func::CallOp inner) {
        calls.emplace_back(mapping.lookup(inner.getOperation()), depth);
      });
    };
    if (failed(inlineCall(interface, clone, call, callee, &callee.getBody())))
      continue;
    if (callers >= kMaxCallers)
      for (auto [inner, depth] : llvm::drop_begin(calls, firstNew))
        inner->setLoc(call.getLoc());
    call.erase();
  }
}

void InlinePass::runOnOperation() {
  ModuleOp module = getOperation();
  const CallGraph &graph = getAnalysis<CallGraph>();
  SymbolTable symbols(module);
  Extents extents;
  // Callees come before their callers.
  for (auto cycle = llvm::scc_begin(&graph); !cycle.isAtEnd(); ++cycle) {
    for (const CallGraphNode *node : *cycle) {
      if (node->isExternal())
        continue;
      auto function =
          dyn_cast<func::FuncOp>(node->getCallableRegion()->getParentOp());
      if (!function || function->getParentOp() != module)
        continue;
      Extent extent = measure(function.getBody(), symbols, extents);
      if (function.isPublic()) {
        if (extent.copiedOps > kMaxCopiedOps || extent.nesting > kMaxNesting) {
          function.emitOpError("would, with its calls inlined, ")
              << (extent.nesting > kMaxNesting
                      ? "nest past the limit of " + Twine(kMaxNesting) +
                            " levels"
                      : "grow past the limit of " + Twine(kMaxCopiedOps) +
                            " ops")
              << "; repeat work with scf.for, or split the function";
          return signalPassFailure();
        }
        flatten(function, symbols, extents);
        extent = measure(function.getBody(), symbols, extents);
      }
      if (!cycle.hasCycle())
        extents[function] = extent;
    }
  }
}

} // namespace mlir::norm::codegen
