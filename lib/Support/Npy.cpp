//===- Npy.cpp - NumPy's .npy files ---------------------------------------===//
//
// A file is a magic string, a version, a header's length, the header (a Python
// dictionary) and the elements.
//
//===----------------------------------------------------------------------===//

#include "Support/Npy.h"

#include "Support/Limits.h"
#include "Support/MakeError.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/Endian.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/Errno.h"
#include "llvm/Support/FileSystem.h"

#include <cerrno>
#include <cmath>
#include <vector>

using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;

static constexpr llvm::StringLiteral kMagic = "\x93NUMPY";
static constexpr uint32_t kMaxHeaderBytes = 1 << 16;
static constexpr int64_t kChunkElements = 1 << 14;
static constexpr bool kIsLittleEndian =
    llvm::endianness::native == llvm::endianness::little;

static bool isInNumPy(ElementType type) {
  return type != ElementType::BF16 && type != ElementType::F8E4M3FN &&
         type != ElementType::F8E5M2;
}

std::string NpyHeader::describe() const {
  return describeTensor(shape, (isUnsigned ? "u" : "") + getName(type).str());
}

//===----------------------------------------------------------------------===//
// The header
//===----------------------------------------------------------------------===//

static bool consume(StringRef &text, StringRef token) {
  text = text.ltrim();
  return text.consume_front(token);
}

static bool parseString(StringRef &text, StringRef &value) {
  for (StringRef quote : {"'", "\""})
    if (consume(text, quote)) {
      std::tie(value, text) = text.split(quote);
      return !text.empty();
    }
  return false;
}

/// Parses up to `close` a list whose last comma is optional.
static bool parseList(StringRef &text, StringRef open, StringRef close,
                      llvm::function_ref<bool()> parseItem) {
  if (!consume(text, open))
    return false;
  while (!consume(text, close)) {
    if (!parseItem())
      return false;
    if (!consume(text, ","))
      return consume(text, close);
  }
  return true;
}

static bool parseShape(StringRef &text, Shape &shape) {
  return parseList(text, "(", ")", [&] {
    if (text.consumeInteger(10, shape.emplace_back()) || shape.back() < 0)
      return false;
    // Python 2 marked long integers.
    text.consume_front("L");
    return true;
  });
}

static Error parseDescriptor(StringRef descriptor, NpyHeader &header) {
  StringRef code = descriptor.ltrim("<>|=");
  if (code.starts_with("O"))
    return makeError("holds pickled Python objects; save an array of numbers");
  std::optional<ElementType> type =
      llvm::StringSwitch<std::optional<ElementType>>(code)
          .Case("V1", ElementType::F8E4M3FN)
          .Case("f1", ElementType::F8E5M2)
          .Case("f2", ElementType::F16)
          .Case("V2", ElementType::BF16)
          .Case("f4", ElementType::F32)
          .Case("f8", ElementType::F64)
          .Case("b1", ElementType::I1)
          .Cases({"i1", "u1"}, ElementType::I8)
          .Cases({"i2", "u2"}, ElementType::I16)
          .Cases({"i4", "u4"}, ElementType::I32)
          .Cases({"i8", "u8"}, ElementType::I64)
          .Default(std::nullopt);
  if (!type) {
    std::string escaped;
    llvm::raw_string_ostream(escaped).write_escaped(descriptor.take_front(16));
    return makeError("holds elements of NumPy's type '{0}'; save floats of 16 "
                     "to 64 bits, integers or booleans",
                     escaped);
  }
  header.type = *type;
  header.isUnsigned = code.starts_with("u");
  header.isByteSwapped = descriptor.starts_with(kIsLittleEndian ? ">" : "<");
  return Error::success();
}

static Error parseHeader(StringRef text, NpyHeader &header) {
  StringRef descriptor;
  bool hasOrder = false, hasShape = false, hasFields = false;
  bool parsed = parseList(text, "{", "}", [&] {
    StringRef key;
    if (!parseString(text, key) || !consume(text, ":"))
      return false;
    if (key == "descr") {
      hasFields = consume(text, "[");
      return !hasFields && parseString(text, descriptor);
    }
    if (key == "fortran_order") {
      header.isFortranOrder = consume(text, "True");
      return hasOrder = header.isFortranOrder || consume(text, "False");
    }
    if (key == "shape" && !hasShape)
      return hasShape = parseShape(text, header.shape);
    return false;
  });
  if (hasFields)
    return makeError("holds a structured array; save one of its fields");
  if (!parsed || descriptor.empty() || !hasOrder || !hasShape ||
      !text.trim().empty())
    return makeError("has a damaged header; save it again with numpy.save");
  return parseDescriptor(descriptor, header);
}

//===----------------------------------------------------------------------===//
// Reading
//===----------------------------------------------------------------------===//

void NpyReader::Close::operator()(std::FILE *file) const {
  if (file != stdin)
    std::fclose(file);
}

Error NpyReader::readBytes(void *to, size_t bytes, StringRef what) {
  if (std::fread(to, 1, bytes, file.get()) == bytes)
    return Error::success();
  if (std::ferror(file.get()))
    return makeError("cannot read '{0}': {1}", path, llvm::sys::StrError());
  return makeError("'{0}' is truncated in its {1}; save it again", path, what);
}

Error NpyReader::readHeader() {
  char start[8] = {};
  Error incomplete = readBytes(start, sizeof start, "header");
  StringRef magic(start, kMagic.size());
  if (magic != kMagic && !std::ferror(file.get())) {
    llvm::consumeError(std::move(incomplete));
    return makeError("'{0}' is {1}; save one array with numpy.save", path,
                     magic.starts_with("PK")     ? "an archive, such as a .npz"
                     : magic.starts_with("\x80") ? "a pickle"
                                                 : "not a .npy file");
  }
  if (incomplete)
    return incomplete;

  unsigned version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version < 1 || version > 3)
    return makeError("'{0}' has version {1} of the .npy format; save it in "
                     "version 1, 2 or 3",
                     path, version);
  llvm::support::ulittle32_t length(0);
  if (Error error = readBytes(&length, version == 1 ? 2 : 4, "header"))
    return error;
  if (length > kMaxHeaderBytes)
    return makeError("'{0}' claims a header of {1} bytes, past the limit of "
                     "{2}; save it again with numpy.save",
                     path, length.value(), kMaxHeaderBytes);
  std::string text(length, ' ');
  if (Error error = readBytes(text.data(), text.size(), "header"))
    return error;
  if (Error error = parseHeader(text, header))
    return makeError("'{0}' {1}", path, toString(std::move(error)));
  return Error::success();
}

Expected<NpyReader> NpyReader::open(StringRef path) {
  NpyReader reader;
  reader.path = path;
  reader.file.reset(path == "-" ? stdin
                                : std::fopen(reader.path.c_str(), "rb"));
  if (!reader.file)
    return makeError("cannot read '{0}': {1}", path, llvm::sys::StrError());
  if (Error error = reader.readHeader())
    return error;

  const NpyHeader &header = reader.header;
  if (header.shape.size() > kMaxRank)
    return makeError("'{0}' claims {1} axes, past the limit of {2}; save it "
                     "again with numpy.save",
                     path, header.shape.size(), kMaxRank);
  if (hasTooManyElements(header.shape))
    return makeError("'{0}' claims {1}, {2}", path, header.describe(),
                     kTooManyElements);
  int64_t bytes = *computeByteSize(header.shape, getByteSize(header.type));
  llvm::sys::fs::file_status status;
  if (!llvm::sys::fs::status(fileno(reader.file.get()), status) &&
      llvm::sys::fs::is_regular_file(status)) {
    int64_t present = status.getSize() - std::ftell(reader.file.get());
    if (present < bytes)
      return makeError("'{0}' is truncated: {1} takes {2} bytes but it has "
                       "{3}; save it again",
                       path, header.describe(), bytes, present);
  }
  return reader;
}

bool NpyReader::isConvertibleTo(ElementType type) const {
  if (!isInNumPy(header.type) || header.type == ElementType::I1 ||
      type == ElementType::I1)
    return header.type == type;
  return isFloat(header.type) == isFloat(type);
}

namespace {
/// Walks the row-major positions of an array's elements in its file's order.
class FileOrder {
public:
  explicit FileOrder(const NpyHeader &header) {
    int64_t stride = 1;
    for (int64_t size : llvm::reverse(header.shape)) {
      axes.push_back({size, stride});
      stride *= size;
    }
    if (header.isFortranOrder)
      std::reverse(axes.begin(), axes.end());
  }

  int64_t next() {
    int64_t current = position;
    for (Axis &axis : axes) {
      position += axis.stride;
      if (++axis.index < axis.size)
        break;
      position -= axis.size * axis.stride;
      axis.index = 0;
    }
    return current;
  }

private:
  struct Axis {
    int64_t size, stride, index = 0;
  };
  /// The fastest first.
  llvm::SmallVector<Axis> axes;
  int64_t position = 0;
};
} // namespace

Expected<ConversionLoss> NpyReader::read(HostTensor &tensor) {
  ConversionLoss loss;
  ElementType type = tensor.getType();
  // Booleans go the long way, which makes every true byte a 1.
  if (header.type == type && type != ElementType::I1 && !header.isUnsigned &&
      !header.isByteSwapped && !header.isFortranOrder) {
    if (Error error = readBytes(tensor.getData(), tensor.getByteSize(), "data"))
      return error;
    return loss;
  }

  int64_t width = getByteSize(header.type);
  long double modulus = std::ldexp(1.0L, 8 * width);
  long double limit = std::ldexp(1.0L, 8 * getByteSize(type) - 1);
  std::vector<char> chunk(kChunkElements * width);
  FileOrder order(header);
  for (int64_t left = tensor.getNumElements(); left > 0;
       left -= kChunkElements) {
    int64_t count = std::min(left, kChunkElements);
    if (Error error = readBytes(chunk.data(), count * width, "data"))
      return error;
    for (int64_t i = 0; i < count; ++i) {
      char *element = chunk.data() + i * width;
      if (header.isByteSwapped)
        std::reverse(element, element + width);
      long double value = loadElement(header.type, element);
      if (header.isUnsigned && value < 0)
        value += modulus;
      if (!isFloat(type) && (value < -limit || value >= limit))
        return makeError("'{0}' holds {1:f0}, which does not fit in {2}", path,
                         static_cast<double>(value), getName(type));

      int64_t position = order.next();
      tensor.set(position, value);
      long double stored = tensor.get(position);
      if (stored != value && !std::isnan(value)) {
        ++loss.rounded;
        loss.overflowed += !std::isfinite(stored);
      }
    }
  }
  return loss;
}

//===----------------------------------------------------------------------===//
// Writing
//===----------------------------------------------------------------------===//

static void writeHeader(ElementType type, llvm::ArrayRef<int64_t> shape,
                        llvm::raw_ostream &os) {
  int64_t width = getByteSize(type);
  std::string text = "{'descr': '";
  text += width == 1 ? '|' : kIsLittleEndian ? '<' : '>';
  text += isFloat(type) ? 'f' : type == ElementType::I1 ? 'b' : 'i';
  text += std::to_string(width) + "', 'fortran_order': False, 'shape': (";
  for (int64_t size : shape)
    text += std::to_string(size) + ", ";
  text += ")}";

  // The elements start on a 64-byte boundary, for readers that map the file.
  size_t start = kMagic.size() + 4;
  text.resize(llvm::alignTo(start + text.size() + 1, 64) - start, ' ');
  text.back() = '\n';
  os << kMagic << '\1' << '\0';
  llvm::support::endian::write<uint16_t>(os, text.size(),
                                         llvm::endianness::little);
  os << text;
}

void mlir::norm::writeNpy(const HostTensor &tensor, llvm::raw_ostream &os) {
  if (isInNumPy(tensor.getType())) {
    writeHeader(tensor.getType(), tensor.getShape(), os);
    os.write(tensor.getData(), tensor.getByteSize());
    return;
  }

  writeHeader(ElementType::F32, tensor.getShape(), os);
  std::vector<float> chunk(kChunkElements);
  for (int64_t begin = 0, end = tensor.getNumElements(); begin < end;
       begin += kChunkElements) {
    int64_t count = std::min(end - begin, kChunkElements);
    for (int64_t i = 0; i < count; ++i)
      chunk[i] = static_cast<float>(tensor.get(begin + i));
    os.write(reinterpret_cast<const char *>(chunk.data()),
             count * sizeof(float));
  }
}
