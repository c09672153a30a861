//===- Assembler.cpp - From PTX to a cubin --------------------------------===//

#include "norm/Compiler/Compiler.h"
#include "norm/Support/MakeError.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Process.h"
#include "llvm/Support/Program.h"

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
    return makeError("cannot read '{0}', which ptxas should have written: {1}",
                     path, file.getError().message());
  return (*file)->getBuffer().str();
}

Expected<std::string> mlir::norm::assemblePTX(StringRef ptx, StringRef chip) {
  Expected<std::string> ptxas = findPtxas();
  if (!ptxas)
    return ptxas.takeError();

  llvm::SmallString<128> folder;
  if (std::error_code code = sys::fs::createUniqueDirectory("norm", folder))
    return makeError("cannot make a temporary folder: {0}; check TMPDIR",
                     code.message());
  llvm::scope_exit cleanUp(
      [&] { std::ignore = sys::fs::remove_directories(folder); });
  std::string input = (folder + "/kernels.ptx").str();
  std::string output = (folder + "/kernels.cubin").str();
  std::string log = (folder + "/log").str();
  if (std::error_code code = sys::writeFileWithEncoding(input, ptx))
    return makeError("cannot write '{0}': {1}", input, code.message());

  std::string problem;
  if (sys::ExecuteAndWait(
          *ptxas,
          {*ptxas, "--gpu-name", getChipName(chip), "-o", output, input},
          std::nullopt, {"", log, log}, /*SecondsToWait=*/0,
          /*MemoryLimit=*/0, &problem) == 0)
    return readFile(output);
  if (problem.empty())
    if (llvm::Error error = readFile(log).moveInto(problem))
      return error;
  return makeError("{0} failed for {1} ({2}); set CUDA_HOME to a toolkit that "
                   "knows the chip, or emit PTX",
                   *ptxas, chip, StringRef(problem).split('\n').first);
}
