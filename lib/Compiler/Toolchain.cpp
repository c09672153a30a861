//===- Toolchain.cpp - Running ptxas and the linker -----------------------===//

#include "Compiler/Toolchain.h"

#include "Processor.h"
#include "Support/Chips.h"
#include "Support/MakeError.h"
#include "norm-c/Runtime.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

#include <dlfcn.h>

using namespace mlir::norm;
using llvm::Expected;
using llvm::StringRef;
namespace sys = llvm::sys;

static Expected<std::string> findPtxas() {
  llvm::SmallVector<std::string> folders;
  for (StringRef variable : {"CUDA_HOME", "CUDA_PATH"})
    if (std::optional<std::string> root = sys::Process::GetEnv(variable))
      folders.push_back(*root + "/bin");
  folders.emplace_back(
      sys::path::parent_path(sys::fs::getMainExecutable("", nullptr)));
  for (StringRef folder : folders)
    if (auto path = sys::findProgramByName("ptxas", {folder}))
      return *path;
  if (auto path = sys::findProgramByName("ptxas"))
    return *path;
  if (auto path = sys::findProgramByName("ptxas", {"/usr/local/cuda/bin"}))
    return *path;
  return makeError("a cubin needs NVIDIA's ptxas, which is not on PATH; set "
                   "CUDA_HOME to a CUDA toolkit, or emit PTX");
}

static Expected<std::string> readFile(StringRef path) {
  auto file = llvm::MemoryBuffer::getFile(path);
  if (!file)
    return makeError("cannot read '{0}', which a tool should have written: {1}",
                     path, file.getError().message());
  return (*file)->getBuffer().str();
}

/// LLVM's writeFileWithEncoding ends the process if the disk is full.
static std::error_code writeFile(StringRef path, StringRef contents) {
  std::error_code code;
  llvm::raw_fd_ostream os(path, code);
  if (code)
    return code;
  os << contents;
  os.close();
  code = os.error();
  os.clear_error();
  return code;
}

/// Runs `command` with "-o OUTPUT INPUT" and then `last` appended, and returns
/// the output. `explain` is given the first line of a failure's log.
static Expected<std::string>
runTool(llvm::SmallVector<StringRef> command, StringRef inputName,
        StringRef contents, llvm::ArrayRef<StringRef> last,
        llvm::function_ref<llvm::Error(StringRef)> explain) {
  llvm::SmallString<128> folder;
  if (std::error_code code = sys::fs::createUniqueDirectory("norm", folder))
    return makeError("cannot make a temporary folder: {0}; check TMPDIR",
                     code.message());
  llvm::scope_exit cleanUp(
      [&] { std::ignore = sys::fs::remove_directories(folder); });
  std::string input = (folder + "/" + inputName).str();
  std::string output = (folder + "/output").str();
  std::string log = (folder + "/log").str();
  if (std::error_code code = writeFile(input, contents))
    return makeError("cannot write '{0}': {1}; check TMPDIR", input,
                     code.message());

  command.append({"-o", output, input});
  llvm::append_range(command, last);
  std::string problem;
  if (sys::ExecuteAndWait(command.front(), command, std::nullopt,
                          {"", log, log}, /*SecondsToWait=*/0,
                          /*MemoryLimit=*/0, &problem) == 0)
    return readFile(output);
  if (problem.empty())
    if (llvm::Error error = readFile(log).moveInto(problem))
      return error;
  return explain(StringRef(problem).split('\n').first);
}

Expected<std::string> mlir::norm::assemblePTX(StringRef ptx, StringRef chip) {
  Expected<std::string> ptxas = findPtxas();
  if (!ptxas)
    return ptxas.takeError();
  return runTool({*ptxas, "--gpu-name", getChipName(chip)}, "kernels.ptx", ptx,
                 {}, [&](StringRef problem) {
                   return makeError("{0} failed for {1} ({2}); set CUDA_HOME "
                                    "to a toolkit that knows the chip, or emit "
                                    "PTX",
                                    *ptxas, chip, problem);
                 });
}

/// The runtime that this program uses.
static std::string findRuntime() {
  Dl_info library{};
  dladdr(reinterpret_cast<void *>(normGetLastError), &library);
  llvm::SmallString<256> path(library.dli_fname);
  std::ignore = sys::fs::real_path(library.dli_fname, path);
  return path.str().str();
}

Expected<std::string> mlir::norm::linkSharedLibrary(StringRef object,
                                                    StringRef triple,
                                                    StringRef soname) {
  Expected<Processor> processor = Processor::get("generic", triple);
  if (!processor)
    return processor.takeError();
  bool isNative = processor->hasHostArchitecture();
  std::string compiler = sys::Process::GetEnv("CC").value_or("");
  if (StringRef(compiler).trim().empty())
    compiler = isNative
                   ? "cc"
                   : processor->triple.getArchName().str() + "-linux-gnu-gcc";
  llvm::SmallVector<StringRef> command;
  llvm::SplitString(compiler, command);
  auto explain = [&](StringRef problem) {
    return makeError("cannot link with '{0}' ({1}); set CC to a C compiler for "
                     "{2}, or emit an object",
                     compiler, problem, processor->triple.getArchName());
  };
  llvm::ErrorOr<std::string> program = sys::findProgramByName(command.front());
  if (!program)
    return explain(program.getError().message());
  command.front() = *program;

  // A device remembers kernels by their addresses, so they are never unmapped.
  command.append({"-shared", "-Wl,-z,nodelete", "-Wl,-rpath,$ORIGIN",
                  "-Xlinker", "-soname", "-Xlinker", soname});
  llvm::SmallVector<StringRef> libraries = {"-lm"};
  // For another architecture, the program that loads it brings the runtime.
  std::string runtime = findRuntime();
  if (isNative)
    libraries.append({runtime, "-Xlinker", "-rpath", "-Xlinker",
                      sys::path::parent_path(runtime)});
  return runTool(command, "kernels.o", object, libraries, explain);
}
