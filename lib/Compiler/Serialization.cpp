//===- Serialization.cpp - A compiled program as bytes --------------------===//

#include "Serialization.h"

#include "Contents.h"
#include "llvm/Support/EndianStream.h"
#include "llvm/Support/raw_ostream.h"

using namespace mlir::norm;
using llvm::StringRef;

namespace {
struct Writer {
  void number(int64_t value) {
    llvm::support::endian::write(os, value, llvm::endianness::little);
  }
  template <typename Enum>
  void choice(Enum value, Enum last) {
    number(static_cast<int64_t>(value));
  }
  template <typename List>
  void length(const List &values) {
    number(values.size());
  }
  void text(StringRef value) {
    length(value);
    os << value;
  }

  llvm::raw_ostream &os;
};

/// After a fault, it reads only zeros.
struct Reader {
  int64_t next(int64_t least, int64_t most) {
    isDamaged |= rest.size() < sizeof(int64_t);
    if (isDamaged)
      return 0;
    auto value =
        static_cast<int64_t>(llvm::support::endian::read64le(rest.data()));
    rest = rest.drop_front(sizeof(int64_t));
    isDamaged = value < least || value > most;
    return isDamaged ? 0 : value;
  }
  void number(int64_t &value) { value = next(INT64_MIN, INT64_MAX); }
  template <typename Enum>
  void choice(Enum &value, Enum last) {
    value = static_cast<Enum>(next(0, static_cast<int64_t>(last)));
  }
  /// Every item holds a number, which bounds what is allocated.
  template <typename List>
  void length(List &values) {
    values.resize(next(0, rest.size() / sizeof(int64_t)));
  }
  void text(std::string &value) {
    size_t size = next(0, INT64_MAX);
    isDamaged |= size > rest.size();
    value = rest.take_front(size);
    rest = rest.substr(size);
  }

  StringRef rest;
  bool isDamaged = false;
};
} // namespace

/// Writes or reads a program. A new field stops the bindings from compiling.
template <typename Stream, typename Program>
static void transfer(Stream &stream, Program &program) {
  auto &[target, cpu, triple, signatures, hostCode, deviceModule, deviceCode] =
      program;
  stream.choice(target, Target::CUDASim);
  stream.text(cpu);
  stream.text(triple);
  stream.length(signatures);
  for (auto &[name, arguments, results] : signatures) {
    stream.text(name);
    for (auto *types : {&arguments, &results}) {
      stream.length(*types);
      for (auto &[kind, element, shape] : *types) {
        stream.choice(kind, ValueType::Kind::Communicator);
        stream.choice(element, ElementType::F8E5M2);
        stream.length(shape);
        for (auto &size : shape)
          stream.number(size);
      }
    }
  }
  stream.text(hostCode);
  stream.text(deviceModule);
  stream.text(deviceCode);
}

std::string mlir::norm::serializeProgram(const CompiledProgram &program) {
  std::string bytes;
  llvm::raw_string_ostream os(bytes);
  Writer writer{os};
  transfer(writer, program.getContents());
  return bytes;
}

std::optional<CompiledProgram> mlir::norm::deserializeProgram(StringRef bytes) {
  CompiledProgram::Contents program;
  Reader reader{bytes};
  transfer(reader, program);
  if (reader.isDamaged || !reader.rest.empty())
    return std::nullopt;
  return CompiledProgram(std::move(program));
}
