//===- Raise.cpp - The raiser, for front ends that write text -------------===//

#include "Raise.h"

#include "Diagnostics.h"
#include "Program.h"
#include "mlir/Pass/PassManager.h"
#include "norm/Pipelines/Pipelines.h"
#include "llvm/Support/ScopedPrinter.h"

using namespace mlir;
using namespace mlir::norm;

llvm::Expected<Raised> norm::raiseNorms(StringRef source) {
  std::unique_ptr<Program> program;
  if (llvm::Error error = Program::parse(source, "<input>").moveInto(program))
    return error;
  ModuleOp module = program->getModule();
  PassManager passes(module.getContext());
  buildRaisePipeline(passes);

  Raised raised;
  auto keepRemark = [&](Diagnostic &diagnostic) {
    if (diagnostic.getSeverity() != DiagnosticSeverity::Remark)
      return failure();
    raised.remarks.emplace_back(llvm::to_string(diagnostic.getLocation()),
                                diagnostic.str());
    return success();
  };
  if (llvm::Error error = captureDiagnostics(module.getContext(), [&] {
        ScopedDiagnosticHandler handler(module.getContext(), keepRemark);
        return passes.run(module);
      }))
    return error;

  llvm::raw_string_ostream stream(raised.functions);
  for (Operation &function : module) {
    function.print(stream, OpPrintingFlags().enableDebugInfo().useLocalScope());
    stream << '\n';
  }
  return raised;
}
