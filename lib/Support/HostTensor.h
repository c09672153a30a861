//===- HostTensor.h - A tensor in the host's memory -------------*- C++ -*-===//

#ifndef NORM_SUPPORT_HOSTTENSOR_H
#define NORM_SUPPORT_HOSTTENSOR_H

#include "norm/Support/ElementType.h"
#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"
#include "llvm/Support/Error.h"

#include <cstdlib>
#include <memory>
#include <optional>
#include <string>

namespace mlir::norm {

/// A binary floating-point format.
struct FloatFormat {
  int bits;
  /// Excludes the leading bit.
  int fractionBits;
  /// Of normal numbers.
  int minExponent, maxExponent;
  /// Without it, the last code is NaN, and all the others are finite.
  bool hasInfinity = true;
};

/// `type` must be a float.
constexpr FloatFormat getFloatFormat(ElementType type) {
  switch (type) {
  case ElementType::F8E4M3FN:
    return {8, 3, -6, 8, /*hasInfinity=*/false};
  case ElementType::F8E5M2:
    return {8, 2, -14, 15};
  case ElementType::F16:
    return {16, 10, -14, 15};
  case ElementType::BF16:
    return {16, 7, -126, 127};
  case ElementType::F32:
    return {32, 23, -126, 127};
  default:
    return {64, 52, -1022, 1023};
  }
}

/// Reads an element. A long double holds every value of every type.
long double loadElement(ElementType type, const void *from);

/// Writes an element, rounded to nearest even. For a float, `value` must be a
/// double's; for an integer, in the type's range.
void storeElement(ElementType type, void *to, long double value);

/// Gives "2x?x3xf32" and the like. A negative size is a dynamic one.
std::string describeTensor(llvm::ArrayRef<int64_t> shape,
                           llvm::StringRef elementName);

/// Returns nothing if a size is negative or the product overflows.
std::optional<int64_t> computeByteSize(llvm::ArrayRef<int64_t> shape,
                                       int64_t elementBytes);

/// Uninitialized memory, aligned to 64 bytes.
class HostBuffer {
public:
  /// Refuses more than the machine has, which the system might grant and then
  /// end the process for using.
  static llvm::Error checkFits(uint64_t bytes);
  static llvm::Expected<HostBuffer> allocate(uint64_t bytes);

  char *getData() const { return data.get(); }

private:
  struct Free {
    void operator()(char *memory) const { std::free(memory); }
  };
  std::unique_ptr<char, Free> data;
};

/// Owns row-major elements.
class HostTensor {
public:
  /// The elements are uninitialized, and start `offset` elements past a 64-byte
  /// boundary.
  static llvm::Expected<HostTensor>
  allocate(ElementType type, llvm::ArrayRef<int64_t> shape, int64_t offset = 0);

  ElementType getType() const { return type; }
  llvm::ArrayRef<int64_t> getShape() const { return shape; }
  int64_t getNumElements() const { return bytes / elementBytes; }
  int64_t getByteSize() const { return bytes; }
  char *getData() { return data; }
  const char *getData() const { return data; }
  std::string describe() const { return describeTensor(shape, getName(type)); }

  long double get(int64_t index) const {
    return loadElement(type, data + index * elementBytes);
  }
  void set(int64_t index, long double value) {
    storeElement(type, data + index * elementBytes, value);
  }

private:
  HostTensor() = default;

  ElementType type = ElementType::F32;
  Shape shape;
  int64_t elementBytes = 0;
  int64_t bytes = 0;
  HostBuffer buffer;
  char *data = nullptr;
};

} // namespace mlir::norm

#endif // NORM_SUPPORT_HOSTTENSOR_H
