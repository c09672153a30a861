//===- Signature.h - What a compiled function takes and returns -*- C++ -*-===//

#ifndef NORM_COMPILER_SIGNATURE_H
#define NORM_COMPILER_SIGNATURE_H

#include "norm/Support/ElementType.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/Error.h"

#include <string>
#include <vector>

namespace mlir::func {
class FuncOp;
} // namespace mlir::func

namespace mlir::norm {

/// The type of an argument or a result. Unlike an MLIR type, it needs no
/// context.
struct ValueType {
  enum class Kind { Tensor, Scalar, Communicator };

  Kind kind = Kind::Tensor;
  /// Means nothing for a communicator. An `index` is an I64.
  ElementType element = ElementType::F32;
  /// Empty unless this is a tensor. A negative size is dynamic.
  Shape shape;

  bool operator==(const ValueType &) const = default;
  bool isCommunicator() const { return kind == Kind::Communicator; }
  /// Whether `sizes` has this rank and these static sizes.
  bool admits(llvm::ArrayRef<int64_t> sizes) const;
  /// As MLIR spells it.
  std::string describe() const;
};

struct Signature {
  /// Fails if the calling convention cannot pass one of the function's types.
  static llvm::Expected<Signature> get(func::FuncOp function);

  std::string name;
  std::vector<ValueType> arguments;
  /// All are tensors.
  std::vector<ValueType> results;
};

} // namespace mlir::norm

#endif // NORM_COMPILER_SIGNATURE_H
