//===- Outline.cpp - What a kernel takes from its launch ------------------===//

#include "Codegen/Host/Outline.h"
#include "Codegen/Emit/Memory.h"

#include "Dialect/Kernel/IR/Kernel.h"
#include "Runtime/ABI.h"
#include "mlir/IR/IRMapping.h"
#include "mlir/IR/Matchers.h"

namespace mlir::norm::codegen {

Captures isolate(KernelBuilder &b, FunctionOpInterface kernel,
                 ArrayRef<Value> data) {
  Block &entry = kernel.front();
  ImplicitLocOpBuilder inside(b.getLoc(), &entry, entry.begin());
  Captures captures;
  unsigned arguments = kernel.getNumArguments();
  bool isOnGPU = !isa<ModuleOp>(kernel->getParentOp());
  IRMapping mapping;
  auto pass = [&](Value value, NormRole role) -> Value {
    captures.operands.push_back(value);
    captures.roles += static_cast<char>(role);
    // A GPU kernel's shared arrays are arguments too, and come last.
    return entry.insertArgument(arguments++, value.getType(), value.getLoc());
  };

  std::function<Value(Value)> capture = [&](Value value) -> Value {
    if (Value known = mapping.lookupOrNull(value))
      return known;
    Operation *op = value.getDefiningOp();
    auto type = dyn_cast<MemRefType>(value.getType());
    if (matchPattern(value, m_Constant()) || (isOnGPU && isGlobal(value))) {
      llvm::for_each(op->getOperands(), capture);
      inside.clone(*op, mapping);
      // A GPU has its own copy of a constant.
      if (auto get = dyn_cast<memref::GetGlobalOp>(op);
          get &&
          !SymbolTable::lookupSymbolIn(kernel->getParentOp(), get.getName()))
        OpBuilder(kernel).clone(
            *SymbolTable::lookupNearestSymbolFrom(get, get.getNameAttr()));
    } else if (!type) {
      mapping.map(value, pass(value, NormRole::Scalar));
    } else {
      // A memref crosses as a bare pointer, and whatever its type leaves open.
      auto parts = memref::ExtractStridedMetadataOp::create(b, value);
      Value base = pass(parts.getBaseBuffer(), llvm::is_contained(data, value)
                                                   ? NormRole::Data
                                                   : NormRole::Parameter);
      auto get = [&](int64_t known, Value part) -> OpFoldResult {
        if (ShapedType::isStatic(known))
          return b.getIndexAttr(known);
        return capture(part);
      };
      auto [strides, offset] = type.getStridesAndOffset();
      SmallVector<OpFoldResult> newSizes, newStrides;
      for (int64_t dim : llvm::seq(type.getRank())) {
        newSizes.push_back(get(type.getDimSize(dim), parts.getSizes()[dim]));
        newStrides.push_back(get(strides[dim], parts.getStrides()[dim]));
      }
      OpFoldResult newOffset = get(offset, parts.getOffset());
      mapping.map(value, memref::ReinterpretCastOp::create(inside, type, base,
                                                           newOffset, newSizes,
                                                           newStrides));
    }
    return mapping.lookup(value);
  };

  SmallVector<OpOperand *> outside;
  kernel->walk([&](Operation *op) {
    for (OpOperand &use : op->getOpOperands())
      if (!kernel.getFunctionBody().isAncestor(use.get().getParentRegion()))
        outside.push_back(&use);
  });
  for (OpOperand *use : outside)
    use->set(capture(use->get()));
  kernel.setType(b.getFunctionType(
      ValueRange(entry.getArguments().take_front(arguments)).getTypes(), {}));
  return captures;
}

void Captures::annotate(Operation *launch, Attribute schedule) const {
  MLIRContext *context = launch->getContext();
  auto *dialect = context->getLoadedDialect<kernel::KernelDialect>();
  dialect->getScheduleAttrHelper().setAttr(launch, schedule);
  dialect->getRolesAttrHelper().setAttr(launch,
                                        StringAttr::get(context, roles));
}

} // namespace mlir::norm::codegen
