//===- norm-compile.cpp - Compiles a program ahead of time ----------------===//

#include "Command.h"
#include "OutputFiles.h"
#include "norm/Compiler/Compiler.h"
#include "norm/Compiler/Program.h"
#include "norm/Runtime/CUDA/CUDADevice.h"
#include "norm/Support/MakeError.h"

using namespace mlir::norm;
using llvm::Error;
namespace cl = llvm::cl;

static cl::opt<std::string> programPath(cl::Positional,
                                        cl::desc("<program.mlir>"),
                                        cl::cat(getCommandCategory()));
static cl::opt<std::string>
    outputPath("o", cl::desc("Where to write (default: standard output)"),
               cl::value_desc("file"), cl::init("-"),
               cl::cat(getCommandCategory()));
static cl::opt<std::string> target("target",
                                   cl::desc("What to compile for: cuda"),
                                   cl::value_desc("name"), cl::init("cuda"),
                                   cl::cat(getCommandCategory()));
static cl::opt<std::string>
    chip("chip",
         cl::desc("sm_75 to sm_120 (default: the GPU present, else sm_90)"),
         cl::value_desc("name"), cl::cat(getCommandCategory()));
static cl::opt<std::string> emit("emit", cl::desc("ptx (the default) or cubin"),
                                 cl::value_desc("format"), cl::init("ptx"),
                                 cl::cat(getCommandCategory()));
static cl::opt<std::string> schedule("schedule",
                                     cl::desc("Prefer this kind of schedule"),
                                     cl::value_desc("kind"),
                                     cl::cat(getCommandCategory()));

static Error run() {
  if (programPath.empty())
    return makeError("no program; name a .mlir file, or - for standard input");
  CompileOptions options;
  if (Error error = parseTarget(target).moveInto(options.target))
    return error;
  if (options.target != Target::CUDA)
    return makeError("cannot compile for {0} ahead of time; use "
                     "--target=cuda, or run the program with norm-run",
                     getName(options.target));
  if (emit != "ptx" && emit != "cubin")
    return makeError("cannot emit '{0}'; use --emit=ptx or --emit=cubin",
                     emit.getValue());
  if (emit == "cubin" && !outputPath.getNumOccurrences())
    return makeError("a cubin is binary; name a file for it with -o");
  options.schedule = schedule;
  if (!chip.empty())
    options.chip = chip;
  else if (std::unique_ptr<NormDevice> device = runtime::openCUDADevice())
    options.chip = device->getChip();

  std::unique_ptr<Program> program;
  if (Error error = Program::load(programPath).moveInto(program))
    return error;
  CompiledProgram compiled;
  if (Error error = compile(program->getModule(), options).moveInto(compiled))
    return error;
  std::string code = std::move(compiled.deviceCode);
  if (code.empty())
    return makeError("'{0}' has no public function that needs a kernel, so "
                     "there is nothing to emit",
                     programPath.getValue());
  if (emit == "cubin")
    if (Error error = assemblePTX(code, options.chip).moveInto(code))
      return error;

  OutputFiles files;
  if (Error error =
          files.add(outputPath, [&](llvm::raw_ostream &os) { os << code; }))
    return error;
  return files.commit();
}

int main(int argc, char **argv) {
  startCommand(argc, argv, "Compiles a program's kernels to PTX or a cubin.\n");
  if (Error error = run()) {
    printError(std::move(error));
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
