//===- NpyFuzzer.cpp - Fuzzes the reader of .npy files --------------------===//

#include "Fuzzer.h"

#include "Support/Npy.h"
#include "llvm/Support/raw_ostream.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cmath>

using namespace mlir::norm;
using llvm::Expected;

static const int file = memfd_create("array.npy", 0);
static const std::string path = "/proc/self/fd/" + std::to_string(file);

static Expected<NpyReader> openBytes(std::string_view bytes) {
  expect(ftruncate(file, 0) == 0 &&
             pwrite(file, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
         "the file can be written");
  return NpyReader::open(path);
}

static Expected<HostTensor> load(std::string_view bytes, ElementType type) {
  Expected<NpyReader> reader = openBytes(bytes);
  if (!reader)
    return reader.takeError();
  Expected<HostTensor> tensor =
      HostTensor::allocate(type, reader->getHeader().shape);
  expect(tensor && tensor->getNumElements() <= std::ssize(bytes),
         "a file is as long as the array that it claims");
  if (llvm::Error error = reader->read(*tensor).takeError())
    return error;
  return tensor;
}

static void expectNamesFile(llvm::Error error) {
  expect(llvm::StringRef(toString(std::move(error))).contains(path),
         "an error names the file");
}

static void checkRoundTrip(const HostTensor &tensor) {
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  writeNpy(tensor, os);
  Expected<HostTensor> again = load(bytes, tensor.getType());
  expect(again && again->getShape() == tensor.getShape(),
         "what was written can be read");
  for (int64_t i = 0; i < tensor.getNumElements(); ++i)
    expect(std::isnan(tensor.get(i)) ? std::isnan(again->get(i))
                                     : again->get(i) == tensor.get(i),
           "an element comes back as it was written");
}

void fuzz(std::string_view input) {
  Expected<NpyReader> reader = openBytes(input);
  if (!reader)
    return expectNamesFile(reader.takeError());
  for (int i = 0; i <= static_cast<int>(ElementType::I64); ++i) {
    auto type = static_cast<ElementType>(i);
    if (!reader->isConvertibleTo(type))
      continue;
    if (Expected<HostTensor> tensor = load(input, type))
      checkRoundTrip(*tensor);
    else
      expectNamesFile(tensor.takeError());
  }
}
