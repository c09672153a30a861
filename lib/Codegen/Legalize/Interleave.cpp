//===- Interleave.cpp - Running long chains side by side ------------------===//

#include "Codegen/Legalize/Interleave.h"

#include "mlir/Interfaces/SideEffectInterfaces.h"

namespace mlir::norm::codegen {

void interleaveChains(Block &block) {
  SmallVector<Operation *> run;
  DenseMap<Operation *, int64_t> depths;
  for (Operation &op : block) {
    if (op.getNumRegions() == 0 && &op != &block.back() && isPure(&op)) {
      int64_t depth = 0;
      for (Value operand : op.getOperands())
        depth = std::max(depth, depths.lookup(operand.getDefiningOp()) + 1);
      depths[&op] = depth;
      run.push_back(&op);
      continue;
    }
    llvm::stable_sort(run, [&](Operation *lhs, Operation *rhs) {
      return depths.at(lhs) < depths.at(rhs);
    });
    for (Operation *each : run) {
      each->moveBefore(&op);
      depths.erase(each);
    }
    run.clear();
  }
}

} // namespace mlir::norm::codegen
