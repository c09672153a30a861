//===- norm-compile.cpp - Compiles a program ahead of time ----------------===//

#include "Command.h"
#include "Compiler/Program.h"
#include "Compiler/Toolchain.h"
#include "OutputFiles.h"
#include "Runtime/CUDA/CUDADevice.h"
#include "Support/MakeError.h"
#include "norm/Compiler/AheadOfTime.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSwitch.h"
#include "llvm/Support/ManagedStatic.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"

using namespace mlir::norm;
using llvm::Error;
using llvm::StringRef;
namespace cl = llvm::cl;

namespace {
struct Flag : cl::opt<std::string> {
  Flag(StringRef name, StringRef value, StringRef description,
       const char *initial = "")
      : opt(name, cl::value_desc(value), cl::desc(description),
            cl::init(initial), cl::cat(getCommandCategory())) {}
};

struct Flags {
  cl::opt<std::string> program{cl::Positional, cl::desc("<program.mlir>"),
                               cl::cat(getCommandCategory())};
  Flag output{"o", "file", "Where to write (default: standard output)", "-"};
  Flag target{"target", "name", "cuda (the default) or cpu", "cuda"};
  Flag emit{"emit", "format",
            "ptx, cubin, object or shared (default: by the output's extension, "
            "else ptx, or object for cpu)"};
  Flag chip{"chip", "name",
            "sm_75 to sm_120 (default: the GPU present, else sm_90)"};
  Flag cpu{"cpu", "name",
           "Such as x86-64-v3 (default: this machine's, or with a triple or "
           "for cuda the baseline)"};
  Flag triple{
      "triple", "name",
      "x86_64-linux-gnu or aarch64-linux-gnu (default: this machine's)"};
  Flag schedule{"schedule", "kind", "Prefer this kind of schedule"};
  Flag header{
      "header", "file",
      "Where to write the C header (default: the output, ending in .h)"};
  Flag prefix{"prefix", "name",
              "What the C names start with (default: the output's name)"};
};
} // namespace

/// Made on first use, because in a wheel the commands share one library and
/// some of their flags' names.
static llvm::ManagedStatic<Flags> flags;

static llvm::Expected<CompileOptions> getOptions() {
  CompileOptions options;
  if (Error error = parseTarget(flags->target).moveInto(options.target))
    return error;
  if (options.target == Target::CUDASim)
    return makeError("cannot compile for cuda-sim ahead of time; use "
                     "--target=cpu or --target=cuda, or run it with norm-run");
  options.schedule = flags->schedule;
  options.cpu = flags->cpu;
  options.triple = flags->triple;
  if (!flags->chip.empty())
    options.chip = flags->chip;
  else if (options.target == Target::CUDA)
    if (std::unique_ptr<NormDevice> device = runtime::openCUDADevice())
      options.chip = device->getChip();
  return options;
}

static Error write(llvm::ArrayRef<std::pair<StringRef, StringRef>> outputs) {
  OutputFiles files;
  for (const auto &[path, contents] : outputs) {
    if (Error error = OutputFiles::checkSpares(path, flags->program))
      return error;
    if (Error error =
            files.add(path, [&](llvm::raw_ostream &os) { os << contents; }))
      return error;
  }
  return files.commit();
}

static Error emitKernels(Program &program, const CompileOptions &options,
                         StringRef format) {
  llvm::Expected<CompiledProgram> compiled =
      compile(program.getModule(), options);
  if (!compiled)
    return compiled.takeError();
  std::string code = compiled->getPTX().str();
  if (code.empty())
    return makeError("'{0}' has no public function that needs a kernel, so "
                     "there is nothing to emit",
                     flags->program.getValue());
  if (format == "cubin")
    if (Error error = assemblePTX(code, options.chip).moveInto(code))
      return error;
  return write({{flags->output, code}});
}

/// Empty if the output is no file, and so has no place beside it.
static llvm::Expected<std::string> getHeaderPath() {
  std::string output = OutputFiles::resolve(flags->output);
  llvm::SmallString<256> path(flags->header);
  if (path.empty() && !output.empty()) {
    path = flags->output;
    llvm::sys::path::replace_extension(path, "h");
    if (auto old = llvm::MemoryBuffer::getFile(path);
        old && !(*old)->getBuffer().starts_with(kHeaderMark))
      return makeError("the header would replace '{0}', which norm did not "
                       "write; name a file for it with --header",
                       path);
  }
  if (!path.empty() && (output.empty() ? path == flags->output
                                       : OutputFiles::resolve(path) == output))
    return makeError("the code and its header both go to '{0}'; name another "
                     "file with --header",
                     path);
  return path.str().str();
}

static std::string getPrefix(StringRef format) {
  if (flags->prefix.getNumOccurrences())
    return flags->prefix;
  StringRef stem = llvm::sys::path::filename(flags->output).split('.').first;
  if (format == "shared")
    stem.consume_front("lib");
  std::string prefix = toIdentifierCharacters(stem);
  return !prefix.empty() && llvm::isAlpha(prefix.front()) ? prefix
                                                          : "model" + prefix;
}

static Error emitLibrary(Program &program, const CompileOptions &options,
                         StringRef format) {
  std::string headerPath;
  if (Error error = getHeaderPath().moveInto(headerPath))
    return error;
  program.nameArguments();
  ObjectFile object;
  if (Error error =
          compileToObject(program.getModule(), options, getPrefix(format))
              .moveInto(object))
    return error;
  if (format == "shared")
    if (Error error =
            linkSharedLibrary(object.code, options.triple,
                              llvm::sys::path::filename(flags->output))
                .moveInto(object.code))
      return error;
  if (headerPath.empty())
    return write({{flags->output, object.code}});
  return write({{flags->output, object.code}, {headerPath, object.header}});
}

static StringRef getFormat(bool isCPU) {
  if (!flags->emit.empty())
    return flags->emit;
  return llvm::StringSwitch<StringRef>(
             llvm::sys::path::extension(flags->output))
      .Case(".ptx", "ptx")
      .Case(".cubin", "cubin")
      .Case(".o", "object")
      .Case(".so", "shared")
      .Default(isCPU ? "object" : "ptx");
}

static Error run() {
  if (flags->program.empty())
    return makeError("no program; name a .mlir file, or - for standard input");
  llvm::Expected<CompileOptions> options = getOptions();
  if (!options)
    return options.takeError();
  bool isCPU = options->target == Target::CPU;
  StringRef format = getFormat(isCPU);
  bool isLibrary = format == "object" || format == "shared";
  if (!isLibrary && (isCPU || (format != "ptx" && format != "cubin")))
    return makeError(
        "cannot emit '{0}' for {1}; use --emit={2}object or shared", format,
        stringifyTarget(options->target), isCPU ? "" : "ptx, cubin, ");
  if (!isLibrary && !(flags->header.empty() && flags->prefix.empty()))
    return makeError("--emit={0} has no C interface; leave out --header and "
                     "--prefix, or use --emit=object",
                     format);
  if (format != "ptx" && !flags->output.getNumOccurrences())
    return makeError("--emit={0} is binary; name a file for it with -o",
                     format);

  std::unique_ptr<Program> program;
  if (Error error = Program::load(flags->program).moveInto(program))
    return error;
  return (isLibrary ? emitLibrary : emitKernels)(*program, *options, format);
}

extern "C" int normMainCompile(int argc, char **argv) {
  *flags;
  startCommand(argc, argv,
               "Compiles a program to PTX, a cubin, an object file or a shared "
               "library.\n");
  if (Error error = run()) {
    printError(std::move(error));
    return EXIT_FAILURE;
  }
  return EXIT_SUCCESS;
}
