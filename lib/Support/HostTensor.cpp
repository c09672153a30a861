//===- HostTensor.cpp - A tensor in the host's memory ---------------------===//

#include "Support/HostTensor.h"

#include "Support/MakeError.h"
#include "llvm/Support/MathExtras.h"

#include <unistd.h>

using namespace mlir::norm;
using llvm::ArrayRef;
using llvm::Expected;

std::string mlir::norm::describeTensor(ArrayRef<int64_t> shape,
                                       llvm::StringRef elementName) {
  std::string text;
  for (int64_t size : shape)
    text += (size < 0 ? "?" : std::to_string(size)) + "x";
  return text + elementName.str();
}

std::optional<int64_t> mlir::norm::computeByteSize(ArrayRef<int64_t> shape,
                                                   int64_t elementBytes) {
  // An empty tensor's other sizes count too, since its strides must fit.
  int64_t bytes = elementBytes;
  for (int64_t size : shape)
    if (size < 0 || llvm::MulOverflow(bytes, std::max<int64_t>(size, 1), bytes))
      return std::nullopt;
  return llvm::is_contained(shape, 0) ? 0 : bytes;
}

llvm::Error HostBuffer::checkFits(uint64_t bytes) {
  uint64_t installed = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE);
  if (bytes > installed)
    return makeError("cannot allocate {0} bytes on a machine that has {1}; use "
                     "smaller tensors",
                     bytes, installed);
  return llvm::Error::success();
}

Expected<HostBuffer> HostBuffer::allocate(uint64_t bytes) {
  constexpr uint64_t kAlignment = 64;
  if (llvm::Error error = checkFits(bytes))
    return error;
  HostBuffer buffer;
  buffer.data.reset(static_cast<char *>(std::aligned_alloc(
      kAlignment, llvm::alignTo(std::max<uint64_t>(bytes, 1), kAlignment))));
  if (!buffer.data)
    return makeError("out of memory allocating {0} bytes; use smaller tensors",
                     bytes);
  return buffer;
}

Expected<HostTensor> HostTensor::allocate(ElementType type,
                                          ArrayRef<int64_t> shape,
                                          int64_t offset) {
  int64_t elementBytes = norm::getByteSize(type);
  std::optional<int64_t> bytes = computeByteSize(shape, elementBytes);
  if (!bytes)
    return makeError("a tensor of {0} is past the limit of 2^63 bytes",
                     describeTensor(shape, getName(type)));
  Expected<HostBuffer> buffer = HostBuffer::allocate(
      static_cast<uint64_t>(*bytes) + offset * elementBytes);
  if (!buffer)
    return buffer.takeError();

  HostTensor tensor;
  tensor.type = type;
  tensor.shape.assign(shape);
  tensor.elementBytes = elementBytes;
  tensor.bytes = *bytes;
  tensor.buffer = std::move(*buffer);
  tensor.data = tensor.buffer.getData() + offset * elementBytes;
  return tensor;
}
