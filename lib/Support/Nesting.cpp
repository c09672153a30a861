//===- Nesting.cpp - The limit on nesting, and its measure in text --------===//

#include "Support/Nesting.h"

#include "Support/MakeError.h"
#include "mlir/Bytecode/BytecodeReader.h"
#include "llvm/ADT/DenseMap.h"
#include "llvm/ADT/StringExtras.h"

using namespace mlir;
using namespace mlir::norm;

static size_t measureString(StringRef text) {
  size_t size = 1;
  while (size < text.size() && text[size] != '"' && text[size] != '\n')
    size += text[size] == '\\' ? 2 : 1;
  return size + 1;
}

/// The token that starts `text`. It splits as MLIR's lexer does wherever that
/// bears on nesting, and elsewhere is one character.
static StringRef peekToken(StringRef text) {
  auto takeName = [&](StringRef punctuation) {
    return text.take_front(text.find_if_not(
        [&](char c) { return llvm::isAlnum(c) || punctuation.contains(c); },
        1));
  };
  char first = text.front();
  if (first == '"')
    return text.take_front(measureString(text));
  if (StringRef("#!%^").contains(first))
    return takeName("$._-");
  if (llvm::isAlpha(first) || first == '_' || first == '@')
    return takeName("$._");
  if (text.starts_with("0x"))
    return text.take_front(text.find_if_not(llvm::isHexDigit, 2));
  if (text.starts_with("//"))
    return text.take_until([](char c) { return c == '\n' || c == '\r'; });
  return text.take_front(text.starts_with("->") || text.starts_with("<=") ? 2
                                                                          : 1);
}

/// Skips white space and comments.
static StringRef skipBlanks(StringRef text) {
  while (true) {
    text = text.ltrim();
    if (!text.starts_with("//"))
      return text;
    text = text.drop_front(peekToken(text).size());
  }
}

namespace {
/// Follows the height of the tree that the tokens so far would make.
class Gauge {
public:
  /// `rest` starts at the next token. Returns false once past the limit.
  bool add(StringRef token, StringRef rest);

private:
  /// An open bracket, or the file itself.
  struct Level {
    char bracket = 0;
    /// The levels round its contents.
    int depth = 0;
    /// The height of its tallest finished element.
    int tallest = 0;
    /// An affine expression nests without brackets, by up to one level for each
    /// operator. These are the current element's, and its tallest operand.
    int operators = 0;
    int operand = 0;

    int getHeight() const { return std::max(tallest, operators + operand); }
    void endElement() { *this = {bracket, depth, getHeight()}; }
  };

  void open(char bracket);
  void close();
  void addOperand(int height);
  void followAliases(StringRef token, StringRef rest);

  SmallVector<Level> levels = {Level()};
  /// The heights of the aliases' values.
  DenseMap<StringRef, int> aliases;
  /// The alias that is being defined, if any.
  StringRef alias;
};
} // namespace

void Gauge::open(char bracket) {
  // The generic form writes a region as "({".
  bool isOneWithParent = bracket == '{' && levels.back().bracket == '(';
  levels.push_back({bracket, levels.back().depth + !isOneWithParent});
}

void Gauge::close() {
  if (levels.size() == 1)
    return;
  Level inner = levels.pop_back_val();
  addOperand(inner.getHeight() + inner.depth - levels.back().depth);
}

void Gauge::addOperand(int height) {
  levels.back().operand = std::max(levels.back().operand, height);
}

/// Outside all brackets, a definition ends at the next one or at an op.
void Gauge::followAliases(StringRef token, StringRef rest) {
  bool startsAlias =
      (token[0] == '#' || token[0] == '!') && rest.starts_with("=");
  bool startsOp = token[0] == '%' || token == "module" ||
                  (llvm::isAlpha(token[0]) && token.contains('.')) ||
                  (token[0] == '"' && rest.starts_with("("));
  if (!startsAlias && !startsOp)
    return;
  if (!alias.empty())
    aliases[alias] = levels.back().getHeight();
  alias = startsAlias ? token : "";
  levels.back() = Level();
}

bool Gauge::add(StringRef token, StringRef rest) {
  if (levels.size() == 1)
    followAliases(token, rest);

  if (token == "(" || token == "[" || token == "{" || token == "<") {
    open(token[0]);
  } else if (token == ">") {
    // Otherwise it is a comparison in an integer set.
    if (levels.back().bracket == '<')
      close();
  } else if (token == ")" || token == "]" || token == "}") {
    while (levels.back().bracket == '<')
      close();
    close();
  } else if (token == "," || token == ":" || token == "=") {
    levels.back().endElement();
  } else if (token == "+" || token == "-" || token == "*" || token == "mod" ||
             token == "floordiv" || token == "ceildiv") {
    ++levels.back().operators;
  } else if (token[0] == '#' || token[0] == '!') {
    addOperand(aliases.lookup(token));
  }
  return levels.back().depth + levels.back().getHeight() <= kMaxNesting;
}

std::optional<TextPosition> norm::findExcessiveNesting(StringRef text) {
  Gauge gauge;
  for (StringRef rest = skipBlanks(text); !rest.empty();) {
    StringRef token = peekToken(rest);
    rest = skipBlanks(rest.drop_front(token.size()));
    if (!gauge.add(token, rest)) {
      StringRef before = text.take_front(token.data() - text.data());
      return TextPosition{before.count('\n') + 1,
                          before.size() - before.rfind('\n')};
    }
  }
  return std::nullopt;
}

std::string norm::describeExcessiveNesting() {
  return "nesting goes past the limit of " + std::to_string(kMaxNesting) +
         " levels; flatten the program's regions, types, attributes, "
         "locations or affine expressions";
}

llvm::Error norm::checkNesting(llvm::MemoryBufferRef program,
                               const DialectRegistry &registry) {
  StringRef name = program.getBufferIdentifier();
  if (isBytecode(program)) {
    if (isBytecodeTooDeep(program, registry))
      return makeError("{0}: {1}", name, describeExcessiveNesting());
  } else if (auto position = findExcessiveNesting(program.getBuffer())) {
    return makeError("{0}:{1}:{2}: {3}", name, position->line, position->column,
                     describeExcessiveNesting());
  }
  return llvm::Error::success();
}
