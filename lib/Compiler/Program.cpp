//===- Program.cpp - A user's module --------------------------------------===//

#include "Compiler/Program.h"

#include "Diagnostics.h"
#include "Support/MakeError.h"
#include "Support/Nesting.h"
#include "Support/SourceText.h"
#include "mlir/IR/SymbolTable.h"
#include "mlir/Parser/Parser.h"
#include "norm/InitAll.h"
#include "llvm/ADT/SetVector.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;
using namespace mlir::norm;
using llvm::Expected;

// A program is a few small functions, for which threads only cost time.
Program::Program(StringRef name)
    : name(name), context(MLIRContext::Threading::DISABLED) {
  DialectRegistry registry;
  registerAllDialects(registry);
  context.appendDialectRegistry(registry);
  context.printOpOnDiagnostic(false);
}

Expected<std::unique_ptr<Program>> Program::parse(StringRef contents,
                                                  StringRef name) {
  if (llvm::Error error = getSourceText(contents, name).moveInto(contents))
    return error;

  auto copy = llvm::MemoryBuffer::getMemBufferCopy(contents, name);
  if (!copy)
    return makeError("'{0}' is too large for memory", name);

  std::unique_ptr<Program> program(new Program(name));
  if (llvm::Error error =
          checkNesting(*copy, program->context.getDialectRegistry()))
    return error;
  llvm::SourceMgr &sources = program->sources;
  sources.AddNewSourceBuffer(std::move(copy), SMLoc());
  if (llvm::Error error = captureDiagnostics(&program->context, [&] {
        program->module = parseSourceFile<ModuleOp>(sources, &program->context);
        return success(static_cast<bool>(program->module));
      }))
    return error;
  return program;
}

Expected<std::unique_ptr<Program>> Program::load(StringRef path) {
  if (path.ends_with(".onnx"))
    return makeError("'{0}' is an ONNX model; convert it to MLIR with "
                     "norm-import-onnx",
                     path);
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(path);
  if (!file)
    return makeError("cannot read '{0}': {1}", path, file.getError().message());
  return parse((*file)->getBuffer(), (*file)->getBufferIdentifier());
}

void Program::nameArguments() {
  for (auto function : module->getOps<func::FuncOp>())
    for (BlockArgument argument : function.getArguments()) {
      // The parser forgets the name, but notes where it was.
      auto place = dyn_cast<FileLineColLoc>(argument.getLoc());
      if (!place || place.getFilename() != name)
        continue;
      StringRef text =
          sources
              .FindLocForLineAndColumn(sources.getMainFileID(), place.getLine(),
                                       place.getColumn())
              .getPointer();
      if (!text.consume_front("%"))
        continue;
      text = text.take_while([](char c) {
        return llvm::isAlnum(c) || StringRef("$._-").contains(c);
      });
      argument.setLoc(NameLoc::get(StringAttr::get(&context, text), place));
    }
}

static void eraseOtherFunctions(ModuleOp module, func::FuncOp root) {
  SymbolTable symbols(module);
  llvm::SetVector<Operation *> needed;
  needed.insert(root);
  for (size_t i = 0; i < needed.size(); ++i)
    if (auto uses = SymbolTable::getSymbolUses(needed[i]))
      for (const SymbolTable::SymbolUse &use : *uses)
        if (Operation *op =
                symbols.lookup(use.getSymbolRef().getRootReference()))
          needed.insert(op);

  for (auto function :
       llvm::make_early_inc_range(module.getOps<func::FuncOp>())) {
    if (!needed.contains(function))
      function.erase();
    else if (function != root)
      function.setPrivate();
  }
}

Expected<func::FuncOp> Program::keepOnly(StringRef function) {
  SmallVector<func::FuncOp> candidates = llvm::filter_to_vector(
      module->getOps<func::FuncOp>(),
      [](func::FuncOp candidate) { return candidate.isPublic(); });
  if (candidates.empty())
    return makeError("'{0}' has no public function", name);

  StringRef wanted = function.empty() ? "main" : function.ltrim('@');
  if (function.empty() && candidates.size() == 1)
    wanted = candidates.front().getName();
  std::string names;
  for (func::FuncOp candidate : candidates) {
    if (candidate.getName() == wanted) {
      eraseOtherFunctions(*module, candidate);
      return candidate;
    }
    names += (names.empty() ? "@" : ", @") + candidate.getName().str();
  }
  return makeError("'{0}' has no public function @{1}; name one of {2}", name,
                   wanted, names);
}
