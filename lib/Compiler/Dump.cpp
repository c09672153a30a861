//===- Dump.cpp - Writing each stage to a folder --------------------------===//

#include "Dump.h"

#include "Support/MakeError.h"
#include "llvm/ADT/SmallString.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Process.h"

using namespace mlir::norm;
using llvm::StringRef;
namespace fs = llvm::sys::fs;

std::string mlir::norm::getDumpRoot() {
  return llvm::sys::Process::GetEnv("NORM_DUMP_DIR").value_or("");
}

Dump::Dump(StringRef root, StringRef function)
    : folder(root), error(fs::create_directories(root)) {
  constexpr size_t kMaxName = 64;
  std::string stem = folder + "/";
  for (char c : function.take_front(kMaxName))
    stem += llvm::isAlnum(c) ? c : '_';
  // Other threads and ranks take numbers too.
  for (unsigned number = 0; !error; ++number) {
    folder = llvm::formatv("{0}-{1}", stem, number);
    error = fs::create_directory(folder, /*IgnoreExisting=*/false);
    if (error != std::errc::file_exists)
      return;
    error.clear();
  }
}

void Dump::add(StringRef stage, StringRef text) {
  if (error)
    return;
  StringRef suffix = stage == "ptx"                                   ? "ptx"
                     : stage == "host-llvm" || stage == "device-llvm" ? "ll"
                                                                      : "mlir";
  llvm::raw_fd_ostream file(
      llvm::formatv("{0}/{1,0+2}-{2}.{3}", folder, files++, stage, suffix)
          .str(),
      error);
  if (error)
    return;
  file << text;
  file.close();
  error = file.error();
  file.clear_error();
}

llvm::Error Dump::finish() const {
  if (!error)
    return llvm::Error::success();
  return makeError("cannot write to '{0}': {1}; set NORM_DUMP_DIR to another "
                   "folder, or unset it",
                   folder, error.message());
}
