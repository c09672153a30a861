//===- BytecodeNesting.cpp - The measure of nesting in bytecode -----------===//
//
// MLIR's reader has hooks for attributes and types in a dialect's own encoding.
// It has none for regions, or for what is stored as text, so those are found
// from the file's layout, which MLIR's "Bytecode Format" describes.
//
//===----------------------------------------------------------------------===//

#include "Support/Nesting.h"

#include "mlir/Bytecode/BytecodeImplementation.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "mlir/Bytecode/Encoding.h"
#include "mlir/IR/AsmState.h"
#include "mlir/IR/Block.h"
#include "mlir/IR/Diagnostics.h"

#include <array>
#include <bit>

using namespace mlir;
using namespace mlir::norm;
using namespace mlir::bytecode;

static_assert(kVersion == 6, "the layout below may have changed");

namespace {
/// Past the end it reads zeros, so a damaged file ends every loop.
class Cursor {
public:
  explicit Cursor(StringRef bytes) : bytes(bytes) {}

  bool atEnd() const { return bytes.empty(); }

  StringRef take(uint64_t size) {
    StringRef taken = bytes.take_front(size);
    bytes = bytes.substr(size);
    return taken;
  }

  uint8_t readByte() { return atEnd() ? 0 : take(1).front(); }

  /// The first byte's trailing zeros count the bytes that follow.
  uint64_t readNumber() {
    uint8_t first = readByte();
    int more = std::countr_zero(first);
    uint64_t value = 0;
    for (int i = 0; i < more; ++i)
      value |= uint64_t{readByte()} << 8 * i;
    return more == 8 ? value : value << (7 - more) | first >> (more + 1);
  }

  std::pair<uint64_t, bool> readNumberAndFlag() {
    uint64_t both = readNumber();
    return {both >> 1, both & 1};
  }

  void repeat(uint64_t count, function_ref<void()> body) const {
    for (; count != 0 && !atEnd(); --count)
      body();
  }

  uint64_t skipNumbers(uint64_t count) {
    repeat(count, [&] { readNumber(); });
    return count;
  }

  void skipString() { take(bytes.find('\0') + 1); }

  std::pair<uint8_t, StringRef> readSection() {
    constexpr uint8_t kIsAligned = 0x80;
    uint8_t header = readByte();
    uint64_t size = readNumber();
    if (header & kIsAligned)
      if (uint64_t alignment = readNumber())
        take(-reinterpret_cast<uintptr_t>(bytes.data()) % alignment);
    return {header & ~kIsAligned, take(size)};
  }

private:
  StringRef bytes;
};

/// Steps through the ops, and stops descending at the limit.
struct RegionGauge {
  void readBlock(Cursor &cursor, int depth);
  void readOp(Cursor &cursor, int depth);

  uint64_t version;
  bool isTooDeep = false;
};

/// Reads attributes and types in MLIR's place, and fails at the first one that
/// is too deep.
class ElementGauge {
public:
  /// MLIR sets deep elements aside and tries them again, for ever if they form
  /// a cycle. Within the limit, it needs far fewer attempts than this.
  explicit ElementGauge(uint64_t elements)
      : attemptsLeft(8 * kMaxNesting * elements) {}

  template <typename Element>
  LogicalResult read(DialectBytecodeReader &reader, StringRef dialectName,
                     Element &element);

  bool isTooDeep = false;

private:
  template <typename Element>
  int getHeight(Element element);

  uint64_t attemptsLeft;
  DenseMap<const void *, int> heights;
};
} // namespace

static void skipUseOrders(Cursor &cursor, uint64_t values) {
  cursor.repeat(values > 1 ? cursor.readNumber() : 1, [&] {
    cursor.skipNumbers(values > 1);
    cursor.skipNumbers(cursor.readNumberAndFlag().first);
  });
}

void RegionGauge::readBlock(Cursor &cursor, int depth) {
  auto [ops, hasArguments] = cursor.readNumberAndFlag();
  if (hasArguments) {
    uint64_t arguments = cursor.readNumber();
    cursor.repeat(arguments, [&] {
      bool hasLocation = cursor.readNumberAndFlag().second;
      cursor.skipNumbers(hasLocation ||
                         version < kElideUnknownBlockArgLocation);
    });
    if (version >= kUseListOrdering && cursor.readByte())
      skipUseOrders(cursor, arguments);
  }
  cursor.repeat(ops, [&] { readOp(cursor, depth); });
}

void RegionGauge::readOp(Cursor &cursor, int depth) {
  using namespace OpEncodingMask;
  cursor.readNumber(); // The name.
  uint8_t mask = cursor.readByte();
  auto has = [&](uint8_t part) { return (mask & part) != 0; };
  auto skipList = [&](uint8_t part) {
    return has(part) ? cursor.skipNumbers(cursor.readNumber()) : 0;
  };
  cursor.readNumber(); // The location.
  cursor.skipNumbers(has(kHasAttrs) + has(kHasProperties));
  uint64_t results = skipList(kHasResults);
  skipList(kHasOperands);
  skipList(kHasSuccessors);
  if (version >= kUseListOrdering && has(kHasUseListOrders))
    skipUseOrders(cursor, results);
  if (!has(kHasInlineRegions))
    return;

  // Text may leave out the outermost module, which is therefore not counted.
  isTooDeep |= depth > kMaxNesting;
  auto [regions, isIsolated] = cursor.readNumberAndFlag();
  if (isTooDeep || regions == 0)
    return;
  bool hasSection = isIsolated && version >= kLazyLoading;
  Cursor section(hasSection ? cursor.readSection().second : "");
  Cursor &inner = hasSection ? section : cursor;
  inner.repeat(regions, [&] {
    uint64_t blocks = inner.readNumber();
    inner.skipNumbers(blocks != 0); // The number of values.
    inner.repeat(blocks, [&] { readBlock(inner, depth + 1); });
  });
}

/// Children are read first, so this recurses only into those stored as text.
template <typename Element>
int ElementGauge::getHeight(Element element) {
  // The entry also ends the walk of a type that holds itself.
  auto [known, isNew] = heights.try_emplace(element.getAsOpaquePointer(), 0);
  if (!isNew)
    return known->second;
  int height = 0;
  auto visit = [&](auto child) {
    height = std::max(height, getHeight(child) + 1);
  };
  element.walkImmediateSubElements(visit, visit);
  return heights[element.getAsOpaquePointer()] = height;
}

template <typename Element>
LogicalResult ElementGauge::read(DialectBytecodeReader &reader,
                                 StringRef dialectName, Element &element) {
  isTooDeep |= attemptsLeft-- == 0;
  Dialect *dialect = reader.getContext()->getLoadedDialect(dialectName);
  auto *encoding = dyn_cast_if_present<BytecodeDialectInterface>(dialect);
  if (isTooDeep || !encoding)
    return failure();
  if constexpr (std::is_same_v<Element, Type>)
    element = encoding->readType(reader);
  else
    element = encoding->readAttribute(reader);
  if (!element)
    return failure();
  isTooDeep |= getHeight(element) > kMaxNesting;
  return failure(isTooDeep);
}

static bool hasDeepElement(llvm::MemoryBufferRef file, uint64_t elements,
                           const DialectRegistry &registry) {
  MLIRContext context(registry, MLIRContext::Threading::DISABLED);
  context.allowUnregisteredDialects();
  ScopedDiagnosticHandler silence(&context, [](Diagnostic &) {});
  ElementGauge gauge(elements);
  auto read = [&](DialectBytecodeReader &reader, StringRef dialect,
                  auto &element) {
    return gauge.read(reader, dialect, element);
  };
  ParserConfig config(&context, /*verifyAfterParse=*/false);
  config.getBytecodeReaderConfig().attachAttributeCallback(read);
  config.getBytecodeReaderConfig().attachTypeCallback(read);
  Block block;
  std::ignore = readBytecodeFile(file, &block, config);
  return gauge.isTooDeep;
}

bool norm::isBytecodeTooDeep(llvm::MemoryBufferRef bytecode,
                             const DialectRegistry &registry) {
  Cursor file(bytecode.getBuffer());
  file.take(4); // The magic number.
  uint64_t version = file.readNumber();
  if (version > kVersion)
    return false;
  file.skipString(); // The producer.
  std::array<StringRef, Section::kNumSections> sections;
  while (!file.atEnd())
    if (auto [id, contents] = file.readSection(); id < sections.size())
      sections[id] = contents;

  RegionGauge regions{version};
  Cursor ops(sections[Section::kIR]);
  regions.readBlock(ops, /*depth=*/0);
  bool isTooDeep = regions.isTooDeep;

  Cursor sizes(sections[Section::kAttrTypeOffset]);
  Cursor contents(sections[Section::kAttrType]);
  uint64_t elements = 0;
  sizes.skipNumbers(2); // Of attributes and of types.
  while (!sizes.atEnd()) {
    sizes.readNumber(); // The dialect.
    sizes.repeat(sizes.readNumber(), [&] {
      auto [size, hasOwnEncoding] = sizes.readNumberAndFlag();
      StringRef element = contents.take(size);
      isTooDeep |= !hasOwnEncoding && findExcessiveNesting(element);
      ++elements;
    });
  }
  return isTooDeep || hasDeepElement(bytecode, elements, registry);
}
