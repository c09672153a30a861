//===- SharedMemory.cpp - Arrays in a block's shared memory ---------------===//

#include "Codegen/GPU/SharedMemory.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/MemRef/IR/MemRef.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"

namespace mlir::norm::codegen {

static MemRefType getSharedType(Type element, int64_t size) {
  return MemRefType::get(
      size, element, MemRefLayoutAttrInterface(),
      gpu::AddressSpaceAttr::get(element.getContext(),
                                 gpu::AddressSpace::Workgroup));
}

Value allocateShared(KernelBuilder &b, Type element, int64_t size) {
  auto kernel = b.getBlock()->getParent()->getParentOfType<gpu::GPUFuncOp>();
  Value array =
      kernel.addWorkgroupAttribution(getSharedType(element, size), b.getLoc());
  kernel.setWorkgroupAttributionAttr(kernel.getNumWorkgroupAttributions() - 1,
                                     LLVM::LLVMDialect::getAlignAttrName(),
                                     b.getI64IntegerAttr(kAccessBytes));
  return array;
}

Value viewDynamicShared(KernelBuilder &b, Type element, const Index &offset,
                        const Index &size) {
  Value bytes = gpu::DynamicSharedMemoryOp::create(
      b, getSharedType(b.getI8Type(), ShapedType::kDynamic));
  Value start = offset.get(b);
  return memref::ViewOp::create(b, getSharedType(element, ShapedType::kDynamic),
                                bytes, start, size.get(b));
}

Value getPointer(KernelBuilder &b, Value array, const Index &offset,
                 NVVM::NVVMMemorySpace space) {
  auto toInteger = [&](const Index &index) {
    return b.createOrFold<arith::IndexCastOp>(b.getI64Type(), index.get(b));
  };
  Type type = b.getType<LLVM::LLVMPointerType>(static_cast<unsigned>(space));
  Value start =
      LLVM::IntToPtrOp::create(b, type, toInteger(getAddress(b, array)));
  return LLVM::GEPOp::create(
      b, type,
      b.getIntegerType(
          cast<MemRefType>(array.getType()).getElementTypeBitWidth()),
      start, toInteger(offset));
}

PartialBuffer allocateTable(KernelBuilder &b, const Reduction &reduction,
                            int64_t statistics) {
  return PartialBuffer::create(reduction, [&](Type type) {
    return allocateShared(b, type, statistics);
  });
}

void enter(KernelBuilder &b, const PartialBuffer &table, const Index &offset,
           const ThreadMerge &grid, const Index &thread,
           const Index &statistics, const Partial &results) {
  Index firstLane = thread * grid.lanes;
  buildIf(b, firstLane < statistics * grid.span, [&] {
    if (grid.span == 1)
      return table.store(b, results,
                         {offset + firstLane, {grid.lanes}, /*aligned=*/true});
    buildFor(b, roundUp(firstLane, grid.span) - firstLane, grid.lanes,
             grid.span, [&](Index lane) {
               auto select = [&](Value v) { return selectLane(b, v, lane); };
               table.store(b, results.map(select),
                           {offset + (firstLane + lane) / grid.span});
             });
  });
}

Partial lookUp(KernelBuilder &b, const PartialBuffer &table,
               const ThreadMerge &grid, const Index &thread,
               const Partial &like) {
  Index firstLane = thread % grid.columns * grid.lanes;
  auto gather = [&](Value array, Type type) -> Value {
    auto get = [&](int64_t lane) {
      return extract(b, load(b, array, {(firstLane + lane) / grid.span}), 0);
    };
    if (!isa<VectorType>(type))
      return get(0);
    if (grid.span == 1)
      return load(b, array, {firstLane, {grid.lanes}, /*aligned=*/true});
    return vector::FromElementsOp::create(
        b, type, llvm::map_to_vector(llvm::seq(grid.lanes), get));
  };
  Partial own{like.kind, {}};
  for (auto [array, value] : llvm::zip(table.arrays, like.values))
    own.values.push_back(gather(array, value.getType()));
  return own;
}

} // namespace mlir::norm::codegen
