//===- StoredIR.h - Reading what earlier versions wrote ---------*- C++ -*-===//

#ifndef NORM_LIB_DIALECT_NORM_IR_STOREDIR_H
#define NORM_LIB_DIALECT_NORM_IR_STOREDIR_H

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/IR/ODSSupport.h"
#include "norm/Dialect/Norm/IR/Norm.h"

namespace mlir::norm {

struct NormBytecode : BytecodeDialectInterface {
  explicit NormBytecode(Dialect *dialect) : BytecodeDialectInterface(dialect) {}

  void writeVersion(DialectBytecodeWriter &writer) const final;
  /// This runs before any op is read, so a newer op is never misread.
  std::unique_ptr<DialectVersion>
  readVersion(DialectBytecodeReader &reader) const final;
};

/// The generated ops read the segment sizes of their generic form with this.
template <size_t Count>
LogicalResult
convertFromAttribute(std::array<int32_t, Count> &segments, Attribute value,
                     function_ref<InFlightDiagnostic()> emitError) {
  return mlir::convertFromAttribute(
      MutableArrayRef(segments), detail::padSegments(value, Count), emitError);
}

} // namespace mlir::norm

#endif // NORM_LIB_DIALECT_NORM_IR_STOREDIR_H
