//===- Tensor.h - The reference's values ------------------------*- C++ -*-===//

#ifndef NORM_LIB_REFERENCE_TENSOR_H
#define NORM_LIB_REFERENCE_TENSOR_H

#include "Estimate.h"
#include "Support/HostTensor.h"
#include "mlir/IR/Operation.h"
#include "llvm/ADT/DenseMap.h"

#include <functional>
#include <memory>

namespace mlir::norm::reference {

/// A tensor of estimates, or a scalar as one of rank 0. An element may be
/// computed each time it is read, so that an argument or a result takes no
/// memory here.
struct Tensor {
  Shape shape;
  /// Takes a row-major index. Several threads may call it at once.
  std::function<Estimate(int64_t)> at;
  /// Whether a negative element is wrong, whatever its allowance.
  bool isVariance = false;

  static Tensor getSplat(ArrayRef<int64_t> shape, Estimate value) {
    return {Shape(shape), [value](int64_t) { return value; }};
  }

  int64_t getNumElements() const { return llvm::product_of(shape); }
};

using Tensors = SmallVector<Tensor, 4>;

/// The values that a function has computed so far.
using Environment = DenseMap<Value, Tensor>;

/// Memory for a tensor's elements, which copies share.
class Storage {
public:
  /// The elements are uninitialized.
  static llvm::Expected<Storage> allocate(ArrayRef<int64_t> shape);
  /// Computes each element of `tensor` once.
  static llvm::Expected<Storage> copy(const Tensor &tensor);

  Estimate &operator[](int64_t index) const {
    return reinterpret_cast<Estimate *>(buffer->getData())[index];
  }
  Tensor getTensor() const;

private:
  Shape shape;
  std::shared_ptr<HostBuffer> buffer;
};

/// Calls `body` from several threads, on ranges that cover 0 up to `count`.
void forEachRange(int64_t count,
                  function_ref<void(int64_t begin, int64_t end)> body);

/// The format of a float type, or of a tensor's floats.
FloatFormat getFormat(Type type);

/// The error for an op that the reference cannot evaluate.
llvm::Error refuse(Operation *op, const Twine &reason = "it has no formula");

} // namespace mlir::norm::reference

#endif // NORM_LIB_REFERENCE_TENSOR_H
