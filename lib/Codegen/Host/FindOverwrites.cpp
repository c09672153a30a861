//===- FindOverwrites.cpp - Which results cannot be in place --------------===//

#include "Codegen/Emit/Fusion.h"
#include "Codegen/Emit/Memory.h"

#include "Codegen/Passes.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/Linalg/IR/Linalg.h"

namespace mlir::norm::codegen {

#define GEN_PASS_DEF_FINDOVERWRITESPASS
#include "Codegen/Passes.h.inc"

/// The ops of `block` that touch the elements of `memref`, in order.
static SmallVector<Operation *> getAccesses(Value memref, Block &block) {
  SetVector<Value> aliases;
  aliases.insert(memref);
  SetVector<Operation *> accesses;
  for (size_t i = 0; i < aliases.size(); ++i) {
    for (Operation *user : aliases[i].getUsers()) {
      Operation *outer = block.findAncestorOpInBlock(*user);
      if (!isMemoryEffectFree(user) || user != outer)
        accesses.insert(outer);
      for (Value result :
           llvm::concat<Value>(user->getResults(), outer->getResults()))
        if (isa<MemRefType>(result.getType()))
          aliases.insert(result);
    }
  }
  SmallVector<Operation *> ordered = accesses.takeVector();
  llvm::sort(ordered, [](Operation *lhs, Operation *rhs) {
    return lhs->isBeforeInBlock(rhs);
  });
  return ordered;
}

/// Whether each element of `argument` is last read by the worker that then
/// writes that element of `result`.
static bool readsBeforeWriting(kernel::FusionOp op, Value argument,
                               Value result) {
  Fusion fusion(op);
  for (ArrayRef<Operand> outputs :
       {ArrayRef(fusion.dataOutputs), ArrayRef(fusion.statisticOutputs),
        ArrayRef(fusion.acrossOutputs), ArrayRef(fusion.sideOutputs)}) {
    const auto *output = llvm::find_if(outputs, [&](const Operand &each) {
      return stripReshapes(each.buffer) == result;
    });
    if (output == outputs.end())
      continue;
    // Outputs of one class and the same axes are computed together.
    Values others;
    for (const Operand &other :
         llvm::concat<Operand>(fusion.dataOutputs, fusion.statisticOutputs,
                               fusion.acrossOutputs, fusion.sideOutputs))
      if (&other < outputs.begin() || &other >= outputs.end() ||
          (other.axes != output->axes && !fusion.isData(other)))
        others.push_back(other.scalar);
    if (!fusion.isData(*output)) {
      others.append(fusion.getReducedValues());
      others.append(fusion.getAppliedValues());
    }
    if (fusion.group)
      others.append(fusion.group->terms);
    Slice elsewhere = fusion.getSlice(others);
    return llvm::all_of(fusion.inputs, [&](const Operand &input) {
      Value source = stripReshapes(input.buffer);
      if (source != argument)
        return isa<BlockArgument>(source) ||
               source.getDefiningOp<memref::AllocOp>() || isGlobal(source);
      return input.axes == output->axes && !input.strides &&
             !elsewhere.leaves.contains(input.scalar);
    });
  }
  return false;
}

/// `write` is the last access to `argument`, and the first to `result`.
static bool canShare(Value argument, Value result, Operation *write) {
  // An element of another size would land on those of other workers.
  DataLayout layout;
  if (layout.getTypeSize(getElementTypeOrSelf(argument)) !=
      layout.getTypeSize(getElementTypeOrSelf(result)))
    return false;
  if (auto copy = dyn_cast<linalg::CopyOp>(write))
    return stripReshapes(copy.getInputs().front()) == argument &&
           stripReshapes(copy.getOutputs().front()) == result;
  auto fusion = dyn_cast<kernel::FusionOp>(write);
  return fusion && readsBeforeWriting(fusion, argument, result);
}

static void findOverwrites(func::FuncOp function) {
  Block &entry = function.front();
  SmallVector<Operation *> lastReads;
  for (Value argument : entry.getArguments()) {
    SmallVector<Operation *> reads;
    if (isa<MemRefType>(argument.getType()))
      reads = getAccesses(argument, entry);
    lastReads.push_back(reads.empty() ? nullptr : reads.back());
  }
  // In this order, the arguments that are read after any op come last.
  auto isBefore = [](Operation *lhs, Operation *rhs) {
    return rhs && (!lhs || lhs->isBeforeInBlock(rhs));
  };
  auto order = llvm::to_vector(llvm::seq(std::ssize(lastReads)));
  llvm::sort(order, [&](int64_t lhs, int64_t rhs) {
    return lastReads[lhs] == lastReads[rhs]
               ? lhs < rhs
               : isBefore(lastReads[lhs], lastReads[rhs]);
  });

  SmallVector<int64_t> ranges;
  for (OpOperand &returned : entry.getTerminator()->getOpOperands()) {
    int64_t number = returned.getOperandNumber();
    auto refuse = [&](int64_t begin, int64_t end) {
      if (!ranges.empty() && ranges.end()[-3] == number &&
          ranges.back() == begin)
        ranges.back() = end;
      else if (begin != end)
        ranges.append({number, begin, end});
    };
    Value result = stripReshapes(returned.get());
    SmallVector<Operation *> writes = getAccesses(result, entry);
    if (writes.empty())
      continue;
    Operation *write = writes.front();
    int64_t place =
        llvm::partition_point(order,
                              [&](int64_t argument) {
                                return isBefore(lastReads[argument], write);
                              }) -
        order.begin();
    for (; place < std::ssize(order) && lastReads[order[place]] == write;
         ++place)
      if (!canShare(entry.getArgument(order[place]), result, write))
        refuse(place, place + 1);
    refuse(place, std::ssize(order));
  }
  if (ranges.empty())
    return;
  order.append(ranges);
  MLIRContext *context = function.getContext();
  context->getLoadedDialect<kernel::KernelDialect>()
      ->getOverwritesAttrHelper()
      .setAttr(function, DenseI64ArrayAttr::get(context, order));
}

namespace {
struct FindOverwritesPass : impl::FindOverwritesPassBase<FindOverwritesPass> {
  void runOnOperation() override {
    for (auto function : getOperation().getOps<func::FuncOp>())
      if (!function.isExternal() && function.getBody().hasOneBlock())
        findOverwrites(function);
  }
};
} // namespace

} // namespace mlir::norm::codegen
