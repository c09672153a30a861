//===- Diagnostics.cpp - From MLIR's diagnostics to one error -------------===//

#include "Diagnostics.h"

#include "Support/Locations.h"
#include "mlir/IR/Diagnostics.h"

using namespace mlir;

llvm::Error norm::captureDiagnostics(MLIRContext *context,
                                     function_ref<LogicalResult()> action) {
  std::string message;
  ScopedDiagnosticHandler handler(context, [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Error ||
        !message.empty())
      return;
    // Some of upstream's messages end in the op that they are about.
    std::string text = diagnostic.str();
    message =
        locateMessage(diagnostic.getLocation(),
                      StringRef(text).split('\n').first.split(": %").first);
  });
  if (succeeded(action()))
    return llvm::Error::success();
  return llvm::createStringError(
      message.empty() ? "a pass failed without saying why" : message);
}
