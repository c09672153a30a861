//===- FormMessages.cpp - Exchanges as contiguous messages ----------------===//

#include "Codegen/Collectives/MergeRanks.h"
#include "Codegen/Emit/Memory.h"

#include "Codegen/Passes.h"
#include "Dialect/Kernel/IR/Kernel.h"
#include "Dialect/Kernel/IR/Verdict.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_FORMMESSAGESPASS
#include "Codegen/Passes.h.inc"

static constexpr int64_t kDoubleBytes = sizeof(double);

/// Moves the computation of `value` in front of `op`, if it has no effects.
static bool makeAvailable(Value value, Operation *op) {
  Operation *source = value.getDefiningOp();
  if (!source || source->getBlock() != op->getBlock() ||
      source->isBeforeInBlock(op))
    return true;
  if (source->getNumRegions() != 0 || !isMemoryEffectFree(source) ||
      !llvm::all_of(source->getOperands(),
                    [&](Value each) { return makeAvailable(each, op); }))
    return false;
  source->moveBefore(op);
  return true;
}

/// The allocation behind each section, if one message can replace them all.
/// Their sizes are then known before the first of them, which `b` points to.
static SmallVector<memref::AllocOp> findAllocations(KernelBuilder &b,
                                                    kernel::ExchangeOp op) {
  SmallVector<memref::AllocOp> allocs;
  for (Value section : op.getOutputs()) {
    auto alloc = stripReshapes(section).getDefiningOp<memref::AllocOp>();
    if (!alloc || alloc->getBlock() != op->getBlock() ||
        llvm::is_contained(allocs, alloc))
      return {};
    allocs.push_back(alloc);
  }
  Operation *first =
      *llvm::min_element(allocs, [](Operation *lhs, Operation *rhs) {
        return lhs->isBeforeInBlock(rhs);
      });
  for (memref::AllocOp alloc : allocs)
    for (Value size : alloc.getDynamicSizes())
      if (!makeAvailable(size, first))
        return {};
  b.setInsertionPoint(first);
  return allocs;
}

/// Allocates the op's sections, which have the given shapes, one after another.
static Message allocate(KernelBuilder &b, kernel::ExchangeOp op,
                        ArrayRef<SmallVector<OpFoldResult>> shapes) {
  Message message{.bounds = {0}};
  for (ArrayRef<OpFoldResult> shape : shapes) {
    Index size = 1;
    for (OpFoldResult each : shape)
      size =
          size * Index(b, getValueOrCreateConstantIndexOp(b, b.getLoc(), each));
    message.bounds.push_back(message.bounds.back() + size);
  }
  Index length = message.bounds.back();
  Value bytes = memref::AllocOp::create(
      b, ArrayRef(getAsOpFoldResult((length * kDoubleBytes).get(b))),
      b.getI8Type());
  auto view = [&](const Index &begin, ArrayRef<OpFoldResult> shape) -> Value {
    auto [staticSizes, dynamicSizes] = decomposeMixedValues(shape);
    return memref::ViewOp::create(
        b, MemRefType::get(staticSizes, b.getF64Type()), bytes,
        (begin * kDoubleBytes).get(b), dynamicSizes);
  };
  int64_t verdict = kernel::getVerdictSize(op);
  message.buffer = view(verdict, getAsOpFoldResult((length - verdict).get(b)));
  for (auto [begin, shape] : llvm::zip(message.bounds, shapes))
    message.sections.push_back(view(begin, shape));
  message.bounds =
      llvm::map_to_vector(llvm::drop_begin(message.bounds, verdict),
                          [&](const Index &each) { return each - verdict; });
  return message;
}

static void send(KernelBuilder &b, kernel::ExchangeOp op,
                 const Message &message) {
  auto create = [&](Type joined) {
    auto sent =
        kernel::SendOp::create(b, joined, op.getCommunicator(), message.buffer,
                               op.getContents(), op.getSizes());
    if (kernel::getVerdictSize(op))
      kernel::addVerdict(sent);
    return sent;
  };
  if (!op.getGathers()) {
    create(/*joined=*/{});
    return;
  }
  Index ranks(
      b, arith::IndexCastOp::create(
             b, b.getIndexType(),
             kernel::RanksOp::create(b, b.getI32Type(), op.getCommunicator())));
  buildIf(b, 1 < ranks, [&] {
    auto type = MemRefType::get({ShapedType::kDynamic, ShapedType::kDynamic},
                                b.getF64Type());
    mergeRanks(b, create(type).getJoined(), ranks, message);
  });
}

static void formMessage(kernel::ExchangeOp op) {
  KernelBuilder b(op);
  SmallVector<memref::AllocOp> allocs = findAllocations(b, op);
  if (!allocs.empty()) {
    // Kernels write and read the message where it is.
    Message message =
        allocate(b, op, llvm::map_to_vector(allocs, [](memref::AllocOp alloc) {
                   return alloc.getMixedSizes();
                 }));
    for (auto [alloc, section] : llvm::zip(allocs, message.sections)) {
      alloc.replaceAllUsesWith(section);
      alloc.erase();
    }
    b.setInsertionPoint(op);
    send(b, op, message);
  } else {
    Message message =
        allocate(b, op, llvm::map_to_vector(op.getOutputs(), [&](Value each) {
                   return memref::getMixedSizes(b, b.getLoc(), each);
                 }));
    for (auto [own, section] : llvm::zip(op.getOutputs(), message.sections))
      linalg::CopyOp::create(b, own, section);
    send(b, op, message);
    for (auto [own, section] : llvm::zip(op.getOutputs(), message.sections))
      linalg::CopyOp::create(b, section, own);
  }
  op.erase();
}

namespace {
struct FormMessagesPass : impl::FormMessagesPassBase<FormMessagesPass> {
  void runOnOperation() override {
    SmallVector<kernel::ExchangeOp> exchanges;
    getOperation()->walk([&](kernel::ExchangeOp op) {
      if (op.hasPureBufferSemantics())
        exchanges.push_back(op);
    });
    llvm::for_each(exchanges, formMessage);
  }
};
} // namespace

} // namespace mlir::norm::codegen
