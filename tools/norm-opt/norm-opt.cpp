//===- norm-opt.cpp - mlir-opt with norm's dialects and passes ------------===//

#include "OutputFiles.h"
#include "Support/MakeError.h"
#include "Support/Nesting.h"
#include "Support/SourceText.h"
#include "Upstream.h"
#include "mlir/IR/DialectRegistry.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "norm/InitAll.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;
using llvm::Error;

/// Upstream's driver takes no byte-order mark, and deletes an old output, which
/// may be the input, if a pass fails. Returns false after MLIR's diagnostics.
static llvm::Expected<bool> run(StringRef input, StringRef output,
                                DialectRegistry &registry,
                                const MlirOptMainConfig &config) {
  auto file = llvm::MemoryBuffer::getFileOrSTDIN(input);
  if (!file)
    return norm::makeError("cannot read '{0}': {1}", input,
                           file.getError().message());
  StringRef name = (*file)->getBufferIdentifier();
  llvm::Expected<StringRef> text =
      norm::getSourceText((*file)->getBuffer(), name);
  if (!text)
    return text.takeError();
  if (Error error = norm::checkNesting({*text, name}, registry))
    return error;

  bool hasSucceeded = false;
  norm::OutputFiles files;
  if (Error error = files.add(output, [&](raw_ostream &os) {
        hasSucceeded = succeeded(
            MlirOptMain(os, llvm::MemoryBuffer::getMemBuffer(*text, name),
                        registry, config));
      }))
    return error;
  // A stream's writer has not run yet.
  if (hasSucceeded || norm::OutputFiles::resolve(output).empty())
    if (Error error = files.commit())
      return error;
  return hasSucceeded;
}

extern "C" int normMainOpt(int argc, char **argv) {
  DialectRegistry registry;
  norm::registerUpstream(registry);
  norm::registerAllPasses();
  norm::registerAllDialects(registry);
  auto [input, output] = registerAndParseCLIOptions(
      argc, argv, "norm optimizer driver\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(argc, argv, input, output, registry));

  llvm::InitLLVM stackTraces(argc, argv);
  llvm::Expected<bool> hasSucceeded = run(input, output, registry, config);
  if (hasSucceeded)
    return asMainReturnCode(success(*hasSucceeded));
  llvm::WithColor::error(llvm::errs(), "norm-opt")
      << toString(hasSucceeded.takeError()) << "\n";
  return EXIT_FAILURE;
}
