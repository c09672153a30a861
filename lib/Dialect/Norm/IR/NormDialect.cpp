//===- NormDialect.cpp - The dialect, its types and its attributes --------===//

#include "StoredIR.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Tensor/IR/Tensor.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/InliningUtils.h"
#include "norm/Dialect/Norm/IR/Norm.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mlir::norm;

#include "norm/Dialect/Norm/IR/NormDialect.cpp.inc"
#include "norm/Dialect/Norm/IR/NormEnums.cpp.inc"

#define GET_ATTRDEF_CLASSES
#include "norm/Dialect/Norm/IR/NormAttrs.cpp.inc"

#define GET_TYPEDEF_CLASSES
#include "norm/Dialect/Norm/IR/NormTypes.cpp.inc"

namespace {
struct NormInliner : DialectInlinerInterface {
  using DialectInlinerInterface::DialectInlinerInterface;

  bool isLegalToInline(Operation *, Region *, bool, IRMapping &) const final {
    return true;
  }
};
} // namespace

void NormDialect::initialize() {
  addInterfaces<NormBytecode, NormInliner>();
  addAttributes<
#define GET_ATTRDEF_LIST
#include "norm/Dialect/Norm/IR/NormAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "norm/Dialect/Norm/IR/NormTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "norm/Dialect/Norm/IR/NormOps.cpp.inc"
      >();
}

LogicalResult ScopeAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                ScopeKind, int64_t rows, int64_t columns,
                                int64_t span) {
  for (auto [name, value] :
       {std::pair("rows", rows), {"columns", columns}, {"span", span}})
    if (value < 1)
      return emitError() << "a scope cannot have " << name << " = " << value
                         << "; use 1 or more";
  return success();
}
