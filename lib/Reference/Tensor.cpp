//===- Tensor.cpp - The reference's values --------------------------------===//

#include "Tensor.h"

#include "Support/Locations.h"
#include "Support/MakeError.h"
#include "mlir/IR/TypeUtilities.h"
#include "llvm/Support/Parallel.h"

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::norm::reference;
using llvm::Expected;

Expected<Storage> Storage::allocate(ArrayRef<int64_t> shape) {
  Expected<HostBuffer> buffer = HostBuffer::allocate(
      computeByteSize(shape, sizeof(Estimate)).value_or(INT64_MAX));
  if (!buffer)
    return makeError("for the reference: {0}", toString(buffer.takeError()));
  Storage storage;
  storage.shape.assign(shape);
  storage.buffer = std::make_shared<HostBuffer>(std::move(*buffer));
  return storage;
}

Expected<Storage> Storage::copy(const Tensor &tensor) {
  Expected<Storage> storage = allocate(tensor.shape);
  if (storage)
    forEachRange(tensor.getNumElements(), [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i)
        (*storage)[i] = tensor.at(i);
    });
  return storage;
}

Tensor Storage::getTensor() const {
  return {shape, [storage = *this](int64_t index) { return storage[index]; }};
}

void reference::forEachRange(int64_t count,
                             function_ref<void(int64_t, int64_t)> body) {
  constexpr int64_t kRange = 1 << 16;
  if (count <= kRange)
    return body(0, count);
  llvm::parallelFor(0, llvm::divideCeil(count, kRange), [&](int64_t range) {
    body(range * kRange, std::min(count, (range + 1) * kRange));
  });
}

FloatFormat reference::getFormat(Type type) {
  const llvm::fltSemantics &semantics =
      cast<FloatType>(getElementTypeOrSelf(type)).getFloatSemantics();
  return {static_cast<int>(APFloat::getSizeInBits(semantics)),
          static_cast<int>(APFloat::semanticsPrecision(semantics)) - 1,
          APFloat::semanticsMinExponent(semantics),
          APFloat::semanticsMaxExponent(semantics),
          APFloat::semanticsHasInf(semantics)};
}

llvm::Error reference::refuse(Operation *op, const Twine &reason) {
  return llvm::createStringError(locateMessage(
      op->getLoc(), "the reference cannot evaluate '" +
                        op->getName().getStringRef() + "' because " + reason));
}
