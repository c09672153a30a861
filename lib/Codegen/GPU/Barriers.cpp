//===- Barriers.cpp - How blocks meet -------------------------------------===//

#include "Codegen/GPU/Barriers.h"
#include "Codegen/GPU/SharedMemory.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace mlir::norm::codegen {

using LLVM::AtomicOrdering;
using NVVM::NVVMMemorySpace;

/// LLVM's name for PTX's scope `gpu`.
static constexpr StringLiteral kScope = "device";

static Value cast(KernelBuilder &b, const Index &index, Type type) {
  return b.createOrFold<arith::IndexCastOp>(type, index.get(b));
}

//===----------------------------------------------------------------------===//
// Clusters
//===----------------------------------------------------------------------===//

void arriveInCluster(KernelBuilder &b, bool releases) {
  if (releases)
    NVVM::ClusterArriveOp::create(b, /*aligned=*/b.getUnitAttr());
  else
    NVVM::ClusterArriveRelaxedOp::create(b, /*aligned=*/b.getUnitAttr());
}

void waitForCluster(KernelBuilder &b) {
  NVVM::ClusterWaitOp::create(b, /*aligned=*/b.getUnitAttr());
}

void storeToPeer(KernelBuilder &b, Value vector, Value array,
                 const Index &offset, const Index &rank) {
  Value own = getPointer(b, array, offset, NVVMMemorySpace::Shared);
  Type type = b.getType<LLVM::LLVMPointerType>(
      static_cast<unsigned>(NVVMMemorySpace::SharedCluster));
  Value remote =
      NVVM::MapaOp::create(b, type, own, cast(b, rank, b.getI32Type()));
  LLVM::StoreOp::create(b, extract(b, vector, 0), remote);
}

//===----------------------------------------------------------------------===//
// ArrivalCounter
//===----------------------------------------------------------------------===//

ArrivalCounter::ArrivalCounter(KernelBuilder &b, Value counters,
                               const Index &index, const Index &thread)
    : b(b), address(getPointer(b, counters, index, NVVMMemorySpace::Global)),
      isLeader(equal(thread, 0)) {}

/// LLVM's back end drops an update's own ordering, so a fence releases.
Value ArrivalCounter::increment() {
  LLVM::FenceOp::create(b, AtomicOrdering::acq_rel, kScope);
  return LLVM::AtomicRMWOp::create(b, LLVM::AtomicBinOp::add, address,
                                   cast(b, 1, b.getI32Type()),
                                   AtomicOrdering::monotonic, kScope);
}

void ArrivalCounter::arrive() {
  gpu::BarrierOp::create(b);
  buildIf(b, isLeader, [&] { increment(); });
}

Index ArrivalCounter::arriveAndCount() {
  Value earlier = allocateShared(b, b.getI32Type(), 1);
  gpu::BarrierOp::create(b);
  buildIf(b, isLeader, [&] {
    store(b, increment(), earlier, {0});
    LLVM::FenceOp::create(b, AtomicOrdering::acq_rel, kScope);
  });
  gpu::BarrierOp::create(b);
  return {b, arith::IndexCastOp::create(b, b.getIndexType(),
                                        extract(b, load(b, earlier, {0}), 0))};
}

void ArrivalCounter::waitFor(const Index &arrivals) {
  buildIf(b, isLeader, [&] {
    Value wanted = cast(b, arrivals, b.getI32Type());
    scf::WhileOp::create(
        b, TypeRange(), ValueRange(),
        [&](OpBuilder &poll, Location loc, ValueRange) {
          auto seen = LLVM::LoadOp::create(poll, loc, wanted.getType(), address,
                                           /*alignment=*/sizeof(int32_t));
          seen.setOrdering(AtomicOrdering::acquire);
          seen.setSyncscope(kScope);
          Value isEarly = arith::CmpIOp::create(
              poll, loc, arith::CmpIPredicate::ult, seen, wanted);
          scf::ConditionOp::create(poll, loc, isEarly, ValueRange());
        },
        [](OpBuilder &again, Location loc, ValueRange) {
          scf::YieldOp::create(again, loc);
        });
  });
  gpu::BarrierOp::create(b);
}

} // namespace mlir::norm::codegen
