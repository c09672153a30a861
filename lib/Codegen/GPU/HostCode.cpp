//===- HostCode.cpp - The host's access to a GPU's tensors ----------------===//

#include "Codegen/GPU/HostCode.h"
#include "Codegen/Emit/Memory.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Interfaces/VectorInterfaces.h"

namespace mlir::norm::codegen {

static bool decidesControl(memref::LoadOp load) {
  SetVector<Operation *> users(llvm::from_range, load->getUsers());
  for (size_t i = 0; i < users.size(); ++i) {
    Operation *user = users[i];
    if (isa<kernel::CheckOp, RegionBranchOpInterface,
            RegionBranchTerminatorOpInterface>(user))
      return true;
    users.insert_range(user->getUsers());
  }
  return false;
}

static void copyToHost(memref::LoadOp load) {
  ImplicitLocOpBuilder b(load.getLoc(), load);
  Value element = load.getMemRef();
  if (size_t rank = load.getIndices().size()) {
    SmallVector<OpFoldResult> ones(rank, b.getIndexAttr(1));
    SmallVector<OpFoldResult> place = getAsOpFoldResult(load.getIndices());
    element = memref::SubViewOp::create(
        b,
        memref::SubViewOp::inferRankReducedResultType({}, load.getMemRefType(),
                                                      place, ones, ones),
        element, place, ones, ones);
  }
  // In a loop, the stack would grow with each turn.
  Value copy = memref::AllocaOp::create(b, MemRefType::get({}, load.getType()));
  copy.getDefiningOp()->moveBefore(
      &load->getParentOfType<FunctionOpInterface>().front().front());
  gpu::MemcpyOp::create(b, /*asyncToken=*/Type(), /*asyncDependencies=*/{},
                        copy, element);
  load->setOperands(copy);
}

LogicalResult legalizeHostCode(ModuleOp module) {
  WalkResult result = module.walk<WalkOrder::PreOrder>([](Operation *op) {
    if (isa<gpu::GPUModuleOp>(op))
      return WalkResult::skip();
    if (isa<gpu::LaunchFuncOp>(op) || op->getNumRegions() > 0)
      return WalkResult::advance();
    if (auto load = dyn_cast<memref::LoadOp>(op);
        load && decidesControl(load)) {
      // The host has its own copy of a constant.
      if (!isGlobal(load.getMemRef()))
        copyToHost(load);
      return WalkResult::advance();
    }
    bool passesConstant = llvm::any_of(op->getOperands(), isGlobal) &&
                          !isa<ViewLikeOpInterface>(op);
    if (!passesConstant &&
        !isa<memref::LoadOp, memref::StoreOp, VectorTransferOpInterface>(op))
      return WalkResult::advance();
    emitError(op->getLoc(),
              "on a GPU, only linalg and norm ops can touch the elements of a "
              "tensor; move this into a linalg.generic, or use the cpu target");
    return WalkResult::interrupt();
  });
  return failure(result.wasInterrupted());
}

} // namespace mlir::norm::codegen
