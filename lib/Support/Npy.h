//===- Npy.h - NumPy's .npy files -------------------------------*- C++ -*-===//

#ifndef NORM_SUPPORT_NPY_H
#define NORM_SUPPORT_NPY_H

#include "Support/HostTensor.h"

#include <cstdio>
#include <memory>
#include <string>

namespace llvm {
class raw_ostream;
} // namespace llvm

namespace mlir::norm {

/// What a file says of its array.
struct NpyHeader {
  /// As ml_dtypes saves them, opaque elements of two bytes are BF16, those of
  /// one are F8E4M3FN, and floats of one byte are F8E5M2.
  ElementType type = ElementType::F32;
  /// Whether an integer type is unsigned.
  bool isUnsigned = false;
  bool isByteSwapped = false;
  bool isFortranOrder = false;
  Shape shape;

  std::string describe() const;
};

/// What converting a file's floats to another type lost.
struct ConversionLoss {
  int64_t rounded = 0;
  /// Those among the rounded values that became infinite, or NaN.
  int64_t overflowed = 0;
};

/// Reads versions 1 to 3 of the format, from a file or a pipe. Every error
/// names the file.
class NpyReader {
public:
  /// Reads the header, and checks that a file is long enough for its array.
  /// "-" is standard input.
  static llvm::Expected<NpyReader> open(llvm::StringRef path);

  const NpyHeader &getHeader() const { return header; }

  /// Floats convert to any float, and integers to any integer that holds their
  /// values. Booleans and the floats that NumPy lacks convert to nothing else.
  bool isConvertibleTo(ElementType type) const;

  /// Reads the elements, once. `tensor` has the header's shape, and a type that
  /// they convert to.
  llvm::Expected<ConversionLoss> read(HostTensor &tensor);

private:
  struct Close {
    void operator()(std::FILE *file) const;
  };

  NpyReader() = default;
  llvm::Error readHeader();
  llvm::Error readBytes(void *to, size_t bytes, llvm::StringRef what);

  std::string path;
  std::unique_ptr<std::FILE, Close> file;
  NpyHeader header;
};

/// NumPy has no bf16 and no 8-bit floats, so those are written as f32, which
/// holds them exactly.
void writeNpy(const HostTensor &tensor, llvm::raw_ostream &os);

} // namespace mlir::norm

#endif // NORM_SUPPORT_NPY_H
