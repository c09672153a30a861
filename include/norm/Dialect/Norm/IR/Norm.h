//===- Norm.h - The norm dialect --------------------------------*- C++ -*-===//

#ifndef NORM_DIALECT_NORM_IR_NORM_H
#define NORM_DIALECT_NORM_IR_NORM_H

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/BuiltinTypes.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpDefinition.h"
#include "mlir/IR/OpImplementation.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Interfaces/InferTypeOpInterface.h"
#include "mlir/Interfaces/SideEffectInterfaces.h"
#include "norm/Dialect/Norm/IR/NormInterfaces.h"

namespace mlir::norm {

/// The element type of statistics: f64 for f64 data, otherwise f32.
FloatType getStatisticsType(Type dataElementType);

/// The axes below `rank` that are not among `axes`, in increasing order.
SmallVector<int64_t> getOtherAxes(int64_t rank, ArrayRef<int64_t> axes);

/// Every collective reads and writes this resource, which keeps all workers'
/// collectives in one order.
struct CommunicatorResource
    : SideEffects::Resource::Base<CommunicatorResource> {
  StringRef getName() final { return "norm.communicator"; }
};

/// An op that is a collective if it has a communicator, and pure otherwise.
template <typename OpT>
struct PureAlone : OpTrait::TraitBase<OpT, PureAlone> { // NOLINT(*-crtp-*)
  void getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
    if (isAlone())
      return;
    auto *resource = CommunicatorResource::get();
    effects.emplace_back(MemoryEffects::Read::get(), resource);
    effects.emplace_back(MemoryEffects::Write::get(), resource);
  }
  Speculation::Speculatability getSpeculatability() {
    return isAlone() ? Speculation::Speculatable : Speculation::NotSpeculatable;
  }

private:
  bool isAlone() { return !static_cast<OpT *>(this)->getCommunicator(); }
};

namespace detail {
/// Stored IR has no segments for the operands that an op has gained since. This
/// fills a list of segment sizes up to `count`, and passes any other value on.
Attribute padSegments(Attribute value, size_t count);
} // namespace detail

} // namespace mlir::norm

#include "norm/Dialect/Norm/IR/NormDialect.h.inc"
#include "norm/Dialect/Norm/IR/NormEnums.h.inc"

namespace mlir::norm {
/// Whether values of these element types make a partial result of `kind`.
bool canMerge(ReductionKind kind, ArrayRef<Type> types);
} // namespace mlir::norm

#define GET_ATTRDEF_CLASSES
#include "norm/Dialect/Norm/IR/NormAttrs.h.inc"

#define GET_TYPEDEF_CLASSES
#include "norm/Dialect/Norm/IR/NormTypes.h.inc"

#define GET_OP_CLASSES
#include "norm/Dialect/Norm/IR/NormOps.h.inc"

#endif // NORM_DIALECT_NORM_IR_NORM_H
