//===- norm-lsp-server.cpp - mlir-lsp-server with norm's dialects ---------===//

#include "Support/Nesting.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"
#include "mlir/Tools/mlir-lsp-server/MlirLspServerMain.h"
#include "norm/InitAll.h"
#include "llvm/Support/LSP/Transport.h"

#include <cstdio>

namespace json = llvm::json;
namespace lsp = llvm::lsp;

/// If `message` brings a document that nests too deeply, tells the editor so.
static bool refuse(llvm::StringRef message) {
  std::optional<json::Value> root =
      llvm::expectedToOptional(json::parse(message));
  const json::Object *call = root ? root->getAsObject() : nullptr;
  const json::Value *parameters = call ? call->get("params") : nullptr;
  if (!parameters)
    return false;
  json::Path::Root path;
  lsp::DidOpenTextDocumentParams opened;
  lsp::TextDocumentItem &document = opened.textDocument;
  if (lsp::DidChangeTextDocumentParams changed;
      fromJSON(*parameters, changed, path) && !changed.contentChanges.empty())
    // The server asks for the whole text with each change.
    document = {changed.textDocument.uri, "", changed.contentChanges[0].text,
                changed.textDocument.version};
  else if (!fromJSON(*parameters, opened, path))
    return false;
  auto position = mlir::norm::findExcessiveNesting(document.text);
  if (!position)
    return false;

  lsp::PublishDiagnosticsParams report(document.uri, document.version);
  lsp::Diagnostic &diagnostic = report.diagnostics.emplace_back();
  diagnostic.range = lsp::Position(position->line - 1, position->column - 1);
  diagnostic.severity = lsp::DiagnosticSeverity::Error;
  diagnostic.source = "norm";
  diagnostic.message = mlir::norm::describeExcessiveNesting();
  lsp::JSONTransport(stdin, llvm::outs())
      .notify("textDocument/publishDiagnostics", toJSON(report));
  return true;
}

/// Upstream's server has no hook before it parses, so it is given a standard
/// input that holds only the messages that pass.
static void filterStandardInput() {
  static lsp::JSONTransportInputOverFile input(stdin);
  auto read = [](void *, char *buffer, size_t size) -> ssize_t {
    static std::string message;
    static llvm::StringRef unread;
    while (unread.empty()) {
      if (input.isEndOfInput() || input.hasError())
        return 0;
      if (failed(input.readMessage(message)) || refuse(message))
        continue;
      message.insert(0, "Content-Length: " + std::to_string(message.size()) +
                            "\r\n\r\n");
      unread = message;
    }
    size = std::min(size, unread.size());
    llvm::copy(unread.take_front(size), buffer);
    unread = unread.drop_front(size);
    return size;
  };
  stdin = fopencookie(nullptr, "r", {read, nullptr, nullptr, nullptr});
}

extern "C" int normMainLSP(int argc, char **argv) {
  mlir::DialectRegistry registry;
  mlir::registerAllDialects(registry);
  mlir::registerAllExtensions(registry);
  mlir::norm::registerAllDialects(registry);
  // These two options are for upstream's tests, whose messages have no headers.
  if (std::none_of(argv + 1, argv + argc, [](llvm::StringRef argument) {
        return argument.ends_with("-lit-test") ||
               argument.ends_with("delimited");
      }))
    filterStandardInput();
  return mlir::failed(mlir::MlirLspServerMain(argc, argv, registry));
}
