//===- SimulateControl.cpp - Lowering calls and guarding traps ------------===//

#include "Simulate.h"
#include "Support/Chips.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/IR/InstIterator.h"
#include "llvm/IR/IntrinsicsNVPTX.h"
#include "llvm/Transforms/Utils/BasicBlockUtils.h"

#include <cstddef>

using namespace llvm;
using namespace mlir::norm;
using namespace mlir::norm::sim;

static Value *readRegister(IRBuilderBase &builder, size_t offset) {
  Value *registers = builder.GetInsertBlock()->getParent()->getArg(0);
  return builder.CreateLoad(
      builder.getInt32Ty(),
      builder.CreatePtrAdd(registers, builder.getInt64(offset)));
}

static Value *trap(IRBuilderBase &builder, StringRef cause) {
  return callLibrary(builder, kTrapSymbol, builder.getVoidTy(),
                     builder.CreateGlobalString(cause));
}

static Value *shuffle(IRBuilderBase &builder, CallInst &call, ShuffleMode mode,
                      uint32_t site) {
  Type *word = builder.getInt32Ty();
  Value *offer = call.getArgOperand(1);
  Value *packed = callLibrary(
      builder, kShuffleSymbol, builder.getInt64Ty(),
      {builder.getInt32(site), builder.getInt32(static_cast<uint32_t>(mode)),
       call.getArgOperand(0), builder.CreateBitCast(offer, word),
       call.getArgOperand(2), call.getArgOperand(3)});
  Value *value = builder.CreateBitCast(builder.CreateTrunc(packed, word),
                                       offer->getType());
  if (!call.getType()->isStructTy())
    return value;
  Value *isValid = builder.CreateIsNotNull(builder.CreateLShr(packed, 32));
  Value *pair =
      builder.CreateInsertValue(PoisonValue::get(call.getType()), value, 0);
  return builder.CreateInsertValue(pair, isValid, 1);
}

/// PTX's `cvt.rn.satfinite` of two floats to 8 bits each, with the first in the
/// upper byte. A magnitude past the largest gives the largest, and NaN is 0x7f.
static Value *convertPair(IRBuilderBase &builder, CallInst &call,
                          const fltSemantics &format) {
  unsigned fractionBits = APFloat::semanticsPrecision(format) - 1;
  auto real = [&](double value) {
    return ConstantFP::get(builder.getFloatTy(), value);
  };
  auto getBits = [&](Value *value) {
    return builder.CreateBitCast(value, builder.getInt32Ty());
  };
  auto convert = [&](Value *x) {
    Value *magnitude = builder.CreateUnaryIntrinsic(Intrinsic::fabs, x);
    Value *largest = real(APFloat::getLargest(format).convertToDouble());
    magnitude = builder.CreateSelect(builder.CreateFCmpOLT(magnitude, largest),
                                     magnitude, largest);
    // The power of two at which the value's binade starts, and the binade's
    // number. Subnormals count with the first.
    Value *least =
        real(APFloat::getSmallestNormalized(format).convertToDouble());
    Value *power = builder.CreateAnd(
        getBits(builder.CreateMaxNum(magnitude, least)), 0x7f800000);
    Value *binade =
        builder.CreateLShr(builder.CreateSub(power, getBits(least)), 23);
    Value *units = builder.CreateFDiv(
        builder.CreateFMul(magnitude, real(1 << fractionBits)),
        builder.CreateBitCast(power, builder.getFloatTy()));
    units = builder.CreateUnaryIntrinsic(Intrinsic::rint, units);
    Value *code =
        builder.CreateAdd(builder.CreateShl(binade, fractionBits),
                          builder.CreateFPToSI(units, builder.getInt32Ty()));
    code = builder.CreateOr(
        code, builder.CreateShl(builder.CreateLShr(getBits(x), 31), 7));
    return builder.CreateSelect(builder.CreateFCmpUNO(x, x),
                                builder.getInt32(0x7f), code);
  };
  Value *upper = builder.CreateShl(convert(call.getArgOperand(0)), 8);
  return builder.CreateTrunc(
      builder.CreateOr(upper, convert(call.getArgOperand(1))), call.getType());
}

/// Returns what stands in for a call to an NVVM intrinsic, or null.
static Value *lowerNVVM(CallInst &call, uint32_t site) {
  IRBuilder<> builder(&call);
  auto invert = [&](Value *value) {
    return builder.CreateFDiv(ConstantFP::get(call.getType(), 1.0), value);
  };
  auto apply = [&](Intrinsic::ID id) {
    return builder.CreateUnaryIntrinsic(id, call.getArgOperand(0));
  };
  auto flush = [&](Value *value) {
    Value *zero =
        builder.CreateCopySign(ConstantFP::getZero(value->getType()), value);
    return builder.CreateSelect(builder.createIsFPClass(value, fcSubnormal),
                                zero, value);
  };
  auto meet = [&](StringRef symbol) {
    return callLibrary(builder, symbol, builder.getVoidTy(),
                       builder.getInt32(site));
  };

  switch (call.getIntrinsicID()) {
  case Intrinsic::nvvm_read_ptx_sreg_tid_x:
    return readRegister(builder, offsetof(Registers, thread));
  case Intrinsic::nvvm_read_ptx_sreg_ntid_x:
    return readRegister(builder, offsetof(Registers, threads));
  case Intrinsic::nvvm_read_ptx_sreg_ctaid_x:
    return readRegister(builder, offsetof(Registers, block));
  case Intrinsic::nvvm_read_ptx_sreg_nctaid_x:
    return readRegister(builder, offsetof(Registers, blocks));
  case Intrinsic::nvvm_read_ptx_sreg_laneid:
    return builder.CreateAnd(readRegister(builder, offsetof(Registers, thread)),
                             kWarpSize - 1);

  case Intrinsic::nvvm_barrier_cta_sync_aligned_all:
    // Threads that chose among named barriers could meet at different ones.
    if (!isa<ConstantInt>(call.getArgOperand(0)))
      return nullptr;
    return meet(kBarrierSymbol);

  case Intrinsic::nvvm_read_ptx_sreg_cluster_ctarank:
  case Intrinsic::nvvm_read_ptx_sreg_cluster_ctaid_x:
    return readRegister(builder, offsetof(Registers, clusterRank));
  case Intrinsic::nvvm_read_ptx_sreg_cluster_nctarank:
  case Intrinsic::nvvm_read_ptx_sreg_cluster_nctaid_x:
    return readRegister(builder, offsetof(Registers, clusterBlocks));
  case Intrinsic::nvvm_barrier_cluster_arrive:
  case Intrinsic::nvvm_barrier_cluster_arrive_aligned:
    return meet(kClusterArriveSymbol);
  case Intrinsic::nvvm_barrier_cluster_arrive_relaxed:
  case Intrinsic::nvvm_barrier_cluster_arrive_relaxed_aligned:
    return meet(kRelaxedClusterArriveSymbol);
  case Intrinsic::nvvm_barrier_cluster_wait:
  case Intrinsic::nvvm_barrier_cluster_wait_aligned:
    return meet(kClusterWaitSymbol);
  case Intrinsic::nvvm_mapa:
  case Intrinsic::nvvm_mapa_shared_cluster: {
    Type *word = builder.getInt64Ty();
    Value *address = builder.CreatePtrToInt(call.getArgOperand(0), word);
    return builder.CreateIntToPtr(callLibrary(builder, kMapSymbol, word,
                                              {address, call.getArgOperand(1)}),
                                  call.getType());
  }

  case Intrinsic::nvvm_cp_async_commit_group:
    return callLibrary(builder, kCommitSymbol, builder.getVoidTy(), {});
  case Intrinsic::nvvm_cp_async_wait_group:
    return callLibrary(builder, kAwaitSymbol, builder.getVoidTy(),
                       call.getArgOperand(0));
  case Intrinsic::nvvm_prefetch_global_L2:
    return callLibrary(
        builder, kPrefetchSymbol, builder.getVoidTy(),
        builder.CreatePtrToInt(call.getArgOperand(0), builder.getInt64Ty()));

  case Intrinsic::nvvm_shfl_sync_up_i32:
  case Intrinsic::nvvm_shfl_sync_up_i32p:
  case Intrinsic::nvvm_shfl_sync_up_f32:
  case Intrinsic::nvvm_shfl_sync_up_f32p:
    return shuffle(builder, call, ShuffleMode::Up, site);
  case Intrinsic::nvvm_shfl_sync_down_i32:
  case Intrinsic::nvvm_shfl_sync_down_i32p:
  case Intrinsic::nvvm_shfl_sync_down_f32:
  case Intrinsic::nvvm_shfl_sync_down_f32p:
    return shuffle(builder, call, ShuffleMode::Down, site);
  case Intrinsic::nvvm_shfl_sync_bfly_i32:
  case Intrinsic::nvvm_shfl_sync_bfly_i32p:
  case Intrinsic::nvvm_shfl_sync_bfly_f32:
  case Intrinsic::nvvm_shfl_sync_bfly_f32p:
    return shuffle(builder, call, ShuffleMode::Butterfly, site);
  case Intrinsic::nvvm_shfl_sync_idx_i32:
  case Intrinsic::nvvm_shfl_sync_idx_i32p:
  case Intrinsic::nvvm_shfl_sync_idx_f32:
  case Intrinsic::nvvm_shfl_sync_idx_f32p:
    return shuffle(builder, call, ShuffleMode::Index, site);

  case Intrinsic::nvvm_ff_to_e4m3x2_rn:
    return convertPair(builder, call, APFloat::Float8E4M3FN());
  case Intrinsic::nvvm_ff_to_e5m2x2_rn:
    return convertPair(builder, call, APFloat::Float8E5M2());

  // NVIDIA bounds the errors of these without fixing their bits, so the host's
  // results are as valid as a GPU's.
  case Intrinsic::nvvm_ex2_approx:
    return apply(Intrinsic::exp2);
  case Intrinsic::nvvm_ex2_approx_ftz:
    return flush(apply(Intrinsic::exp2));
  case Intrinsic::nvvm_lg2_approx_f:
  case Intrinsic::nvvm_lg2_approx_ftz_f:
    return apply(Intrinsic::log2);
  case Intrinsic::nvvm_rcp_approx_ftz_f:
    return flush(invert(flush(call.getArgOperand(0))));
  case Intrinsic::nvvm_rsqrt_approx_f:
  case Intrinsic::nvvm_rsqrt_approx_ftz_f:
    return invert(apply(Intrinsic::sqrt));

  default:
    return nullptr;
  }
}

static Error lowerCall(CallInst &call, uint32_t site) {
  if (call.isInlineAsm())
    return unmodelled("inline assembly");
  Function *callee = call.getCalledFunction();
  if (!callee)
    return unmodelled("an indirect call");
  if (is_contained(
          {kLoadSymbol, kStoreSymbol, kCopySymbol, kAtomicSymbol, kFenceSymbol},
          callee->getName()))
    return Error::success();
  if (!callee->isIntrinsic())
    return unmodelled("a call to '" + callee->getName() + "'");

  Intrinsic::ID id = callee->getIntrinsicID();
  if (id == Intrinsic::trap) {
    IRBuilder<> builder(&call);
    trap(builder, "traps");
  } else if (Value *replacement = lowerNVVM(call, site)) {
    call.replaceAllUsesWith(replacement);
  } else if (id != Intrinsic::assume &&
             id != Intrinsic::experimental_noalias_scope_decl) {
    // Plain arithmetic means the same on the host.
    if (id != Intrinsic::not_intrinsic && !callee->isTargetIntrinsic() &&
        callee->doesNotAccessMemory())
      return Error::success();
    return unmodelled("the intrinsic '" + callee->getName() + "'");
  }
  call.eraseFromParent();
  return Error::success();
}

/// A GPU gives an arbitrary result where the host would raise a signal.
static void guardDivision(Instruction &division) {
  IRBuilder<> builder(&division);
  Type *type = division.getType();
  Value *divisor = division.getOperand(1);
  auto trapIf = [&](Value *condition, StringRef cause) {
    if (auto *known = dyn_cast<Constant>(condition);
        known && known->isNullValue())
      return;
    if (type->isVectorTy())
      condition = builder.CreateOrReduce(condition);
    IRBuilder<> failure(SplitBlockAndInsertIfThen(
        condition, division.getIterator(), /*Unreachable=*/true));
    trap(failure, cause);
    builder.SetInsertPoint(&division);
  };
  trapIf(builder.CreateIsNull(divisor), "divides by zero");

  if (division.getOpcode() == Instruction::UDiv ||
      division.getOpcode() == Instruction::URem)
    return;
  Value *overflows =
      builder.CreateICmpEQ(divisor, Constant::getAllOnesValue(type));
  if (auto *known = dyn_cast<Constant>(overflows);
      known && known->isNullValue())
    return;
  Constant *lowest = ConstantInt::get(
      type, APInt::getSignedMinValue(type->getScalarSizeInBits()));
  trapIf(builder.CreateAnd(
             overflows, builder.CreateICmpEQ(division.getOperand(0), lowest)),
         "overflows in a signed division");
}

Error sim::lowerControl(Function &entry) {
  SmallVector<Instruction *> worklist(make_pointer_range(instructions(entry)));
  for (auto [site, instruction] : enumerate(worklist)) {
    if (auto *call = dyn_cast<CallInst>(instruction)) {
      if (Error error = lowerCall(*call, site))
        return error;
    } else if (isa<CallBase, VAArgInst>(instruction)) {
      return unmodelled(Twine("the instruction '") +
                        instruction->getOpcodeName() + "'");
    } else if (instruction->isIntDivRem()) {
      guardDivision(*instruction);
    } else if (isa<UnreachableInst>(instruction)) {
      IRBuilder<> builder(instruction);
      trap(builder, "reaches code that is marked unreachable");
    }
  }
  return Error::success();
}
