//===- PlanMemory.cpp - Allocations to the caller's buffers ---------------===//

#include "Codegen/Emit/Index.h"
#include "Codegen/Emit/Memory.h"
#include "Codegen/Host/CarriedBuffers.h"
#include "Codegen/Host/Query.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/Affine/IR/AffineOps.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_PLANMEMORYPASS
#include "Codegen/Passes.h.inc"

/// As NormContext::workspace is.
static constexpr int64_t kAlignment = 64;

static SmallVector<Index> getSizes(KernelBuilder &b, memref::AllocOp alloc) {
  return llvm::map_to_vector(alloc.getMixedSizes(), [&](OpFoldResult size) {
    return Index(b, getValueOrCreateConstantIndexOp(b, b.getLoc(), size));
  });
}

/// Replaces the allocation behind each result by a new argument.
static void passResultsIn(func::FuncOp function) {
  Block &entry = function.front();
  for (Value result : entry.getTerminator()->getOperands()) {
    Value argument = entry.addArgument(result.getType(), result.getLoc());
    auto alloc = stripReshapes(result).getDefiningOp<memref::AllocOp>();
    KernelBuilder b(alloc);
    // The sizes stay those that the function computes, not the caller's.
    SmallVector<Index> sizes = getSizes(b, alloc);
    SmallVector<int64_t> known = alloc.getType().getStridesAndOffset().first;
    SmallVector<OpFoldResult> strides;
    for (auto [dim, stride] : llvm::enumerate(known))
      strides.push_back(
          ShapedType::isStatic(stride)
              ? OpFoldResult(b.getIndexAttr(stride))
              : product(ArrayRef(sizes).drop_front(dim + 1)).get(b));
    alloc.replaceAllUsesWith(
        memref::ReinterpretCastOp::create(b, alloc.getType(), argument,
                                          b.getIndexAttr(0),
                                          alloc.getMixedSizes(), strides)
            .getResult());
    alloc.erase();
  }
}

/// Puts the allocations of `block` in the workspace from `begin` on, and
/// returns how far they reach. Those inside an op are free again after it.
static FailureOr<Index> place(KernelBuilder &b, Block &block, Value workspace,
                              Index begin) {
  Index peak = begin;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    Operation *outer = workspace.getParentBlock()->findAncestorOpInBlock(op);
    bool escapes = llvm::any_of(op.getResultTypes(), llvm::IsaPred<MemRefType>);
    for (Region &region : op.getRegions()) {
      for (Block &inner : region) {
        FailureOr<Index> reach = place(b, inner, workspace, begin);
        if (failed(reach))
          return failure();
        b.setInsertionPoint(outer);
        peak = max(peak, *reach);
        if (escapes)
          begin = *reach;
      }
    }
    auto alloc = dyn_cast<memref::AllocOp>(op);
    if (!alloc)
      continue;
    if (failed(hoistSizes(alloc, outer)))
      return failure();
    b.setInsertionPoint(outer);
    b.setLoc(alloc.getLoc());
    alloc.replaceAllUsesWith(memref::ViewOp::create(b, alloc.getType(),
                                                    workspace, begin.get(b),
                                                    alloc.getDynamicSizes())
                                 .getResult());
    auto elementBytes = static_cast<int64_t>(llvm::PowerOf2Ceil(
        DataLayout().getTypeSize(alloc.getType().getElementType())));
    begin =
        begin + roundUp(product(getSizes(b, alloc)) * elementBytes, kAlignment);
    peak = max(peak, begin);
    alloc.erase();
  }
  return peak;
}

/// Replaces the remaining allocations by views of a new argument, and returns
/// that argument's size.
static FailureOr<Value> passWorkspaceIn(func::FuncOp function) {
  Block &entry = function.front();
  KernelBuilder b(entry.getTerminator());
  Value workspace = entry.addArgument(
      MemRefType::get(ShapedType::kDynamic, b.getI8Type()), function.getLoc());
  FailureOr<Index> bytes = place(b, entry, workspace, 0);
  if (failed(bytes))
    return failure();
  b.setInsertionPoint(entry.getTerminator());
  return bytes->get(b);
}

/// Refuses the results that are in place, and would be written too early. There
/// may be a pair for each result and each argument, so loops go through them.
static void checkSharing(KernelBuilder &b, ValueRange arguments,
                         ValueRange results, ArrayRef<int64_t> overwrites) {
  // An empty tensor may have any address, so it gets one that nothing has.
  auto locate = [&](Value value, int64_t nowhere) -> Index {
    if (!isa<MemRefType>(value.getType()))
      return nowhere;
    Predicate isEmpty = equal(product(getSizes(b, value)), 0);
    return select(isEmpty, nowhere, getAddress(b, value));
  };
  auto type = MemRefType::get(std::ssize(arguments), b.getIndexType());
  Value numbers = memref::AllocaOp::create(b, type);
  Value addresses = memref::AllocaOp::create(b, type);
  for (int64_t place : llvm::seq(std::ssize(arguments))) {
    int64_t number = overwrites.consume_front();
    Value at = Index(place).get(b);
    memref::StoreOp::create(b, Index(number).get(b), numbers, at);
    memref::StoreOp::create(b, locate(arguments[number], -1).get(b), addresses,
                            at);
  }
  for (; !overwrites.empty(); overwrites = overwrites.drop_front(3)) {
    Index address = locate(results[overwrites[0]], -2);
    buildFor(b, overwrites[1], overwrites[2], 1, [&](Index place) {
      Value at = place.get(b);
      Index other(b, memref::LoadOp::create(b, addresses, at));
      Index number(b, memref::LoadOp::create(b, numbers, at));
      require(b, equal(select(equal(address, other), 1, 0), 0),
              "result " + Twine(overwrites[0]) +
                  " cannot share the buffer of argument {0}, which is still "
                  "needed after the result is written; give it a buffer of its "
                  "own",
              number);
    });
  }
}

/// Makes `function` check its arguments and results before it writes anything.
static void checkCall(func::FuncOp function, func::FuncOp query,
                      ArrayRef<int64_t> overwrites) {
  KernelBuilder b(&function.front().front());
  b.setLoc(function.getLoc());
  IRMapping mapping;
  mapping.map(query.getArguments(), function.getArguments());
  for (Operation &op : query.front().without_terminator())
    b.clone(op, mapping);

  auto results =
      function.getArguments().drop_front(query.getNumArguments()).drop_back();
  auto next = query.front().getTerminator()->operand_begin();
  for (auto [index, result] : llvm::enumerate(results)) {
    for (auto [axis, size] : llvm::enumerate(getSizes(b, result))) {
      Index needed(b, mapping.lookup(*next++));
      require(b, equal(size, needed),
              "result " + Twine(index) + " has {0} elements on axis " +
                  Twine(axis) + ", but must have {1}",
              {size, needed});
    }
  }
  Index workspaceBytes(b, mapping.lookup(*next));
  Predicate noWorkspace =
      equal(getAddress(b, function.getArguments().back()), 0);
  require(b, select(noWorkspace, workspaceBytes, 0) <= 0,
          "the context has no workspace; give it {0} bytes", workspaceBytes);
  if (!overwrites.empty())
    checkSharing(b, function.getArguments().take_front(query.getNumArguments()),
                 results, overwrites);
}

static LogicalResult plan(func::FuncOp function, SymbolTable &symbols) {
  Operation *terminator = function.front().getTerminator();
  if (!llvm::all_of(terminator->getOperands(), [](Value result) {
        return stripReshapes(result).getDefiningOp<memref::AllocOp>();
      }))
    return function.emitOpError(
        "must return allocations; run --norm-bufferize");
  unsigned arguments = function.getNumArguments();
  unsigned results = function.getNumResults();
  KernelBuilder b(terminator);
  Values sizes;
  for (Value result : terminator->getOperands())
    for (const Index &size : getSizes(b, result))
      sizes.push_back(size.get(b));

  passResultsIn(function);
  FailureOr<Value> workspaceBytes = passWorkspaceIn(function);
  if (failed(workspaceBytes))
    return failure();
  sizes.push_back(*workspaceBytes);
  auto setReturned = [&](ValueRange values) {
    terminator->setOperands(values);
    function.setType(b.getFunctionType(function.front().getArgumentTypes(),
                                       values.getTypes()));
  };
  auto *dialect = b.getContext()->getLoadedDialect<kernel::KernelDialect>();
  DenseI64ArrayAttr overwrites =
      dialect->getOverwritesAttrHelper().getAttr(function);
  if (overwrites)
    dialect->getOverwritesAttrHelper().removeAttr(function);
  function.removeArgAttrsAttr();
  function.removeResAttrsAttr();
  setReturned(sizes);
  func::FuncOp query = function.clone();
  setReturned({});

  dialect->getResultsAttrHelper().setAttr(function,
                                          b.getI64IntegerAttr(results));
  dialect->getQueryOfAttrHelper().setAttr(query,
                                          FlatSymbolRefAttr::get(function));
  query.setName((function.getName() + ".query").str());
  symbols.insert(query, std::next(function->getIterator()));
  if (failed(keepOnlySizes(query, arguments)))
    return failure();
  checkCall(function, query,
            overwrites ? overwrites.asArrayRef() : ArrayRef<int64_t>());
  return success();
}

namespace {
struct PlanMemoryPass : impl::PlanMemoryPassBase<PlanMemoryPass> {
  void runOnOperation() override {
    WalkResult result =
        getOperation().walk([](func::CallOp call) -> WalkResult {
          return call.emitOpError(
              "could not be inlined; recursion is not supported");
        });
    if (result.wasInterrupted())
      return signalPassFailure();
    SymbolTable symbols(getOperation());
    for (auto function : llvm::to_vector(getOperation().getOps<func::FuncOp>()))
      if (function.isPublic() && failed(plan(function, symbols)))
        return signalPassFailure();
  }
};
} // namespace

} // namespace mlir::norm::codegen
