//===- PlainSchedule.cpp - Kernels for any linalg op ----------------------===//

#include "Codegen/Emit/Distribution.h"
#include "Codegen/Emit/IndexingMaps.h"

#include "mlir/Dialect/Affine/Utils.h"
#include "mlir/Dialect/Arith/Utils/Utils.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/IR/IRMapping.h"

namespace mlir::norm::codegen {

/// The body of `op` at one point of its loops.
static void emitPoint(KernelBuilder &b, linalg::LinalgOp op,
                      ArrayRef<Index> point) {
  Values indices =
      llvm::map_to_vector(point, [&](const Index &i) { return i.get(b); });
  auto locate = [&](OpOperand &operand) {
    return affine::expandAffineMap(b, b.getLoc(),
                                   op.getMatchingIndexingMap(&operand), indices)
        .value_or(SmallVector<Value, 8>());
  };
  IRMapping mapping;
  for (OpOperand *operand : op.getOpOperandsMatchingBBargs()) {
    Value element = operand->get();
    if (isa<MemRefType>(element.getType()) &&
        op.payloadUsesValueFromOperand(operand))
      element = memref::LoadOp::create(b, element, locate(*operand));
    mapping.map(op.getMatchingBlockArgument(operand), element);
  }
  for (Operation &inner : op.getBlock()->without_terminator()) {
    if (auto index = dyn_cast<linalg::IndexOp>(inner)) {
      mapping.map(index, indices[index.getDim()]);
      continue;
    }
    if (auto overwrite = dyn_cast<kernel::OverwriteOp>(inner)) {
      mapping.map(overwrite, mapping.lookupOrDefault(overwrite.getValue()));
      continue;
    }
    b.clone(inner, mapping)->walk([&](linalg::IndexOp nested) {
      nested.replaceAllUsesWith(indices[nested.getDim()]);
      nested.erase();
    });
  }
  for (auto [output, value] :
       llvm::zip(op.getDpsInitsMutable(),
                 op.getBlock()->getTerminator()->getOperands()))
    memref::StoreOp::create(b, mapping.lookupOrDefault(value), output.get(),
                            locate(output));
}

/// A worker per point of the loops that write apart, which runs the others in
/// order. Iterator types would not do: a parallel loop may revisit an element.
void Distribution::distributePlainly(linalg::LinalgOp op) {
  KernelBuilder b(op);
  SmallVector<Index> sizes = llvm::map_to_vector(
      op.createLoopRanges(b, b.getLoc()), [&](const Range &range) {
        return Index(
            b, getValueOrCreateConstantIndexOp(b, b.getLoc(), range.size));
      });
  SmallVector<unsigned> parallel, reductions;
  for (unsigned loop : llvm::seq(op.getNumLoops()))
    (writesApart(op, loop) ? parallel : reductions).push_back(loop);
  SmallVector<Index> parallelSizes =
      llvm::map_to_vector(parallel, [&](unsigned loop) { return sizes[loop]; });

  SmallVector<Index> point(sizes.size());
  std::function<void(ArrayRef<unsigned>)> emitLoops =
      [&](ArrayRef<unsigned> loops) {
        if (loops.empty())
          return emitPoint(b, op, point);
        buildFor(b, 0, sizes[loops.front()], 1, [&](Index index) {
          point[loops.front()] = index;
          emitLoops(loops.drop_front());
        });
      };
  emitForEach(b, product(parallelSizes),
              {"plain", b.getStringAttr("plain"), op->getOperands()},
              [&](Index linear) {
                for (auto [loop, index] :
                     llvm::zip(parallel, delinearize(linear, parallelSizes)))
                  point[loop] = index;
                emitLoops(reductions);
              });
}

} // namespace mlir::norm::codegen
