//===- SimulateMemory.cpp - Instrumenting loads and stores ----------------===//

#include "Simulate.h"

#include "llvm/ADT/PostOrderIterator.h"
#include "llvm/ADT/STLExtras.h"
#include "llvm/Analysis/CFG.h"
#include "llvm/Analysis/LoopInfo.h"
#include "llvm/Analysis/TargetTransformInfo.h"
#include "llvm/IR/Dominators.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicInst.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/IR/PassInstrumentation.h"
#include "llvm/Support/NVPTXAddrSpace.h"
#include "llvm/Transforms/Scalar/ScalarizeMaskedMemIntrin.h"
#include "llvm/Transforms/Utils/LowerMemIntrinsics.h"

using namespace llvm;
using namespace mlir::norm;
using namespace mlir::norm::sim;

//===----------------------------------------------------------------------===//
// Memory intrinsics
//===----------------------------------------------------------------------===//

/// From this size on, the NVPTX back end copies and fills in a loop.
static constexpr uint64_t kMinLoopBytes = 128;

static void expandInline(MemIntrinsic &call, unsigned bytes) {
  if (bytes == 0)
    return;
  IRBuilder<> builder(&call);
  Value *value = nullptr;
  if (auto *copy = dyn_cast<MemTransferInst>(&call))
    value = builder.CreateAlignedLoad(
        FixedVectorType::get(builder.getInt8Ty(), bytes), copy->getRawSource(),
        copy->getSourceAlign().valueOrOne());
  else
    value = builder.CreateVectorSplat(bytes, cast<MemSetInst>(call).getValue());
  builder.CreateAlignedStore(value, call.getRawDest(),
                             call.getDestAlign().valueOrOne());
}

/// Returns false if the call has to stay.
static bool expand(MemIntrinsic &call, const TargetTransformInfo &target) {
  auto *length = dyn_cast<ConstantInt>(call.getLength());
  if (length && length->getZExtValue() < kMinLoopBytes)
    expandInline(call, length->getZExtValue());
  else if (auto *copy = dyn_cast<MemCpyInst>(&call))
    expandMemCpyAsLoop(copy, target);
  else if (auto *fill = dyn_cast<MemSetInst>(&call))
    expandMemSetAsLoop(fill);
  else
    return expandMemMoveAsLoop(cast<MemMoveInst>(&call), target);
  return true;
}

void sim::expandMemoryIntrinsics(Function &entry) {
  // Like NVPTX, the default target has no masked accesses. The pass leaves one
  // guarded access where the mask is a splat, and else one per element.
  FunctionAnalysisManager analyses;
  analyses.registerPass([] { return PassInstrumentationAnalysis(); });
  analyses.registerPass([] { return DominatorTreeAnalysis(); });
  analyses.registerPass([] { return TargetIRAnalysis(); });
  ScalarizeMaskedMemIntrinPass().run(entry, analyses);

  SmallVector<MemIntrinsic *> calls;
  for (Instruction &instruction : instructions(entry))
    if (auto *call = dyn_cast<MemIntrinsic>(&instruction))
      calls.push_back(call);
  for (MemIntrinsic *call : calls)
    if (expand(*call, analyses.getResult<TargetIRAnalysis>(entry)))
      call->eraseFromParent();
}

//===----------------------------------------------------------------------===//
// Variables
//===----------------------------------------------------------------------===//

static Expected<VariableUse> classify(GlobalValue &value) {
  auto *global = dyn_cast<GlobalVariable>(&value);
  if (!global)
    return unmodelled("the address of '" + value.getName() + "'");
  // This is what PTX will declare, though the optimizer may have assumed more.
  Align alignment = global->getAlign().value_or(
      global->getDataLayout().getPrefTypeAlign(global->getValueType()));
  if (global->getAddressSpace() == NVPTXAS::ADDRESS_SPACE_SHARED) {
    if (global->isDeclaration())
      return VariableUse{global, VariableKind::DynamicShared, alignment};
    // Upstream MLIR makes this of gpu.dynamic_shared_memory. In PTX it is a
    // static byte, which other static variables may follow.
    if (global->getValueType()->isEmptyTy())
      return createStringError(
          "uses '" + global->getName() +
          "', which is static shared memory of no size; to make it dynamic, "
          "give it external linkage and no initializer");
    return VariableUse{global, VariableKind::StaticShared, alignment};
  }
  if (global->isConstant() && global->hasInitializer() &&
      !global->getInitializer()->needsRelocation())
    return VariableUse{global, VariableKind::Constant, alignment};
  return unmodelled("the global '" + global->getName() + "'");
}

Expected<SmallVector<VariableUse>> sim::placeVariables(Function &entry) {
  SmallVector<VariableUse> slots;
  for (Instruction &instruction : instructions(entry)) {
    auto *call = dyn_cast<CallBase>(&instruction);
    for (Use &operand : instruction.operands()) {
      auto *global = dyn_cast<GlobalValue>(operand.get());
      if (!global || (call && call->isCallee(&operand)))
        continue;
      Expected<VariableUse> use = classify(*global);
      if (!use)
        return use.takeError();

      // All dynamic arrays are names for the same memory.
      VariableUse *slot = find_if(slots, [&](const VariableUse &other) {
        return other.global == global ||
               (use->kind == VariableKind::DynamicShared &&
                other.kind == use->kind);
      });
      if (slot == slots.end())
        slot = &slots.emplace_back(*use);
      if (slots.size() > kVariableSlots)
        return unmodelled("more than " + Twine(kVariableSlots) + " variables");
      uint64_t address =
          getSlotAddress(slot - slots.begin(), slot->alignment.value());
      operand.set(ConstantExpr::getIntToPtr(
          ConstantInt::get(Type::getInt64Ty(entry.getContext()), address),
          global->getType()));
    }
  }
  return slots;
}

//===----------------------------------------------------------------------===//
// Accesses
//===----------------------------------------------------------------------===//

/// Gives each loop a hash of its own iteration and those of the loops around
/// it. Lanes make an access together when they agree on this hash, whatever
/// each of them skipped on the way. The null loop is the function's body.
static DenseMap<const Loop *, Value *> hashIterations(Function &entry,
                                                      const LoopInfo &loops) {
  constexpr uint64_t kOddMultiplier = 0x9e3779b97f4a7c15;
  IRBuilder<> builder(entry.getContext());
  DenseMap<const Loop *, Value *> hashes{{nullptr, builder.getInt64(0)}};
  for (const Loop *loop : loops.getLoopsInPreorder()) {
    BasicBlock *header = loop->getHeader();
    builder.SetInsertPoint(header->getFirstNonPHIIt());
    PHINode *counter = builder.CreatePHI(builder.getInt64Ty(), 2);
    Value *next = builder.CreateAdd(counter, builder.getInt64(1));
    for (BasicBlock *from : predecessors(header))
      counter->addIncoming(
          loop->contains(from) ? next : hashes.at(loop->getParentLoop()), from);
    hashes[loop] = builder.CreateMul(counter, builder.getInt64(kOddMultiplier));
  }
  return hashes;
}

template <typename Access>
static void instrument(Access &access, StringRef symbol, Value *iteration,
                       uint64_t site) {
  IRBuilder<> builder(&access);
  uint64_t bytes =
      access.getDataLayout().getTypeStoreSize(getLoadStoreType(&access));
  Value *host = callLibrary(
      builder, symbol, builder.getPtrTy(),
      {builder.CreatePtrToInt(access.getPointerOperand(), builder.getInt64Ty()),
       builder.CreateAdd(iteration, builder.getInt64(site)),
       builder.getInt64(bytes), builder.getInt64(access.getAlign().value())});
  access.setOperand(Access::getPointerOperandIndex(), host);
  // The alignment and the metadata were promises about the device's memory.
  access.setAlignment(Align(1));
  access.dropUnknownNonDebugMetadata();
}

/// Those of `cp.async`, or 0 for any other call.
static uint64_t getCopiedBytes(const CallInst &call) {
  switch (call.getIntrinsicID()) {
  case Intrinsic::nvvm_cp_async_ca_shared_global_4:
    return 4;
  case Intrinsic::nvvm_cp_async_ca_shared_global_8:
    return 8;
  case Intrinsic::nvvm_cp_async_ca_shared_global_16:
  case Intrinsic::nvvm_cp_async_cg_shared_global_16:
    return 16;
  default:
    return 0;
  }
}

static void instrumentCopy(CallInst &copy, Value *iteration, uint64_t site) {
  IRBuilder<> builder(&copy);
  Type *word = builder.getInt64Ty();
  callLibrary(builder, kCopySymbol, builder.getVoidTy(),
              {builder.CreatePtrToInt(copy.getArgOperand(0), word),
               builder.CreatePtrToInt(copy.getArgOperand(1), word),
               builder.CreateAdd(iteration, builder.getInt64(site)),
               builder.getInt64(getCopiedBytes(copy))});
  copy.eraseFromParent();
}

static Value *getOrdering(IRBuilderBase &builder, AtomicOrdering ordering) {
  Ordering ours =
      isAcquireOrStronger(ordering) ? Ordering::Acquire : Ordering::Relaxed;
  if (isReleaseOrStronger(ordering))
    ours = ours == Ordering::Acquire ? Ordering::Both : Ordering::Release;
  return builder.getInt32(static_cast<uint32_t>(ours));
}

template <typename Atomic>
static bool reachesWholeGPU(const Atomic &atomic) {
  SyncScope::ID scope = atomic.getSyncScopeID();
  return scope == SyncScope::System ||
         scope == atomic.getContext().getOrInsertSyncScopeID("device");
}

template <typename Atomic>
static Error instrumentAtomic(Atomic &atomic, Type *type, AtomicKind kind,
                              AtomicOrdering ordering) {
  // The result of a float's update would depend on the order of the threads.
  if (!type->isIntegerTy())
    return unmodelled("an atomic access that is not to an integer");
  if (!reachesWholeGPU(atomic))
    return unmodelled("an atomic access whose scope is less than the GPU");
  IRBuilder<> builder(&atomic);
  Value *host = callLibrary(
      builder, kAtomicSymbol, builder.getPtrTy(),
      {builder.CreatePtrToInt(atomic.getPointerOperand(), builder.getInt64Ty()),
       builder.getInt64(atomic.getDataLayout().getTypeStoreSize(type)),
       builder.getInt32(static_cast<uint32_t>(kind)),
       getOrdering(builder, ordering)});
  atomic.setOperand(Atomic::getPointerOperandIndex(), host);
  atomic.setSyncScopeID(SyncScope::SingleThread);
  return Error::success();
}

static Error instrumentAtomic(Instruction &instruction) {
  if (auto *load = dyn_cast<LoadInst>(&instruction))
    return instrumentAtomic(*load, load->getType(), AtomicKind::Load,
                            load->getOrdering());
  if (auto *store = dyn_cast<StoreInst>(&instruction))
    return instrumentAtomic(*store, getLoadStoreType(store), AtomicKind::Store,
                            store->getOrdering());
  // The NVPTX back end drops an update's ordering, so it needs fences.
  if (auto *update = dyn_cast<AtomicRMWInst>(&instruction))
    return instrumentAtomic(*update, update->getType(), AtomicKind::Update,
                            AtomicOrdering::Monotonic);
  auto *fence = dyn_cast<FenceInst>(&instruction);
  if (!fence)
    return unmodelled(Twine("the atomic instruction '") +
                      instruction.getOpcodeName() + "'");
  // A narrower fence has no atomic access of its scope to work with.
  IRBuilder<> builder(fence);
  if (reachesWholeGPU(*fence))
    callLibrary(builder, kFenceSymbol, builder.getVoidTy(),
                getOrdering(builder, fence->getOrdering()));
  fence->eraseFromParent();
  return Error::success();
}

Error sim::instrumentAccesses(Function &entry) {
  DominatorTree dominators(entry);
  LoopInfo loops(dominators);
  ReversePostOrderTraversal<Function *> order(&entry);
  if (containsIrreducibleCFG<BasicBlock *>(order, loops))
    return unmodelled("a loop with several entries");
  DenseMap<const Loop *, Value *> hashes = hashIterations(entry, loops);

  uint64_t site = 0;
  for (BasicBlock &block : drop_begin(entry)) {
    Value *iteration = hashes.at(loops.getLoopFor(&block));
    for (Instruction &instruction : make_early_inc_range(block)) {
      if (isa<AllocaInst>(instruction))
        return unmodelled("local memory");
      if (instruction.isAtomic()) {
        if (Error error = instrumentAtomic(instruction))
          return error;
      } else if (auto *load = dyn_cast<LoadInst>(&instruction)) {
        instrument(*load, kLoadSymbol, iteration, site++);
      } else if (auto *store = dyn_cast<StoreInst>(&instruction)) {
        instrument(*store, kStoreSymbol, iteration, site++);
      } else if (auto *call = dyn_cast<CallInst>(&instruction);
                 call && getCopiedBytes(*call)) {
        instrumentCopy(*call, iteration, std::exchange(site, site + 2));
      }
    }
  }
  return Error::success();
}
