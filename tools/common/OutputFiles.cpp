//===- OutputFiles.cpp - Files written whole or not at all ----------------===//

#include "OutputFiles.h"

#include "Support/MakeError.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/Path.h"
#include "llvm/Support/Signals.h"

using namespace mlir::norm;
using llvm::Error;
using llvm::StringRef;
namespace fs = llvm::sys::fs;

static Error cannotWrite(StringRef path, std::error_code code) {
  if (!code)
    return Error::success();
  return makeError("cannot write '{0}': {1}", path, code.message());
}

static std::error_code write(llvm::raw_fd_ostream &os,
                             const OutputFiles::Writer &writer,
                             bool closes = true) {
  writer(os);
  // A network's file system may report a full disk only on closing.
  if (closes)
    os.close();
  else
    os.flush();
  std::error_code code = os.error();
  os.clear_error();
  return code;
}

bool OutputFiles::isStandardOutput(StringRef path) {
  return path == "-" || path == "/dev/stdout" || path == "/dev/fd/1";
}

/// These may lead to a file that the shell has opened, which must stay in
/// place.
static bool namesDescriptor(StringRef path) {
  return OutputFiles::isStandardOutput(path) || path == "/dev/stderr" ||
         path.starts_with("/dev/fd/");
}

OutputFiles::~OutputFiles() {
  for (const StagedFile &file : staged)
    std::ignore = fs::remove(file.temporary);
}

std::string OutputFiles::resolve(StringRef path) {
  fs::file_status status;
  if (namesDescriptor(path) ||
      (!fs::status(path, status) && fs::is_other(status)))
    return "";
  llvm::SmallString<256> resolved;
  if (!fs::real_path(path, resolved))
    return resolved.str().str();
  StringRef folder = llvm::sys::path::parent_path(path);
  if (fs::real_path(folder.empty() ? "." : folder, resolved))
    return path.str();
  llvm::sys::path::append(resolved, llvm::sys::path::filename(path));
  return resolved.str().str();
}

Error OutputFiles::checkWritable(StringRef path) {
  return OutputFiles().add(path, [](llvm::raw_ostream &) {});
}

Error OutputFiles::checkSpares(StringRef path, StringRef source) {
  std::string file = resolve(path);
  if (file.empty() || file != resolve(source))
    return Error::success();
  return makeError("writing '{0}' would replace the input '{1}'; name another "
                   "output",
                   path, source);
}

Error OutputFiles::add(StringRef path, Writer writer) {
  if (path.empty())
    return makeError("an output's path is empty");
  std::string destination = resolve(path);
  if (destination.empty()) {
    // Opened again, standard output would have an offset of its own.
    streams.emplace_back(isStandardOutput(path) ? "-" : path,
                         std::move(writer));
    return Error::success();
  }

  fs::file_status old;
  bool exists = !fs::status(destination, old);
  if (exists && fs::is_directory(old))
    return cannotWrite(path, make_error_code(std::errc::is_a_directory));
  if (exists)
    if (std::error_code code = fs::access(destination, fs::AccessMode::Write))
      return cannotWrite(path, code);

  // fs::TempFile would also replace any percent sign in the folder's name.
  llvm::SmallString<32> name;
  fs::createUniquePath(".norm-%%%%%%%%%%%%", name, /*MakeAbsolute=*/false);
  llvm::SmallString<256> temporary = llvm::sys::path::parent_path(destination);
  llvm::sys::path::append(temporary, name);
  llvm::sys::RemoveFileOnSignal(temporary);
  std::error_code code;
  llvm::raw_fd_ostream os(temporary, code, fs::CD_CreateNew);
  if (code)
    return cannotWrite(path, code);
  staged.push_back({temporary.str().str(), destination});
  if (exists)
    code = fs::setPermissions(temporary, old.permissions());
  return cannotWrite(path, code ? code : write(os, writer));
}

Error OutputFiles::commit() {
  // These go first because they can still fail.
  for (auto &[path, writer] : streams) {
    std::error_code code;
    llvm::raw_fd_ostream os(path, code, fs::OF_Append);
    if (Error error = cannotWrite(
            path, code ? code : write(os, writer, /*closes=*/path != "-")))
      return error;
  }
  for (; !staged.empty(); staged.pop_back()) {
    const auto &[temporary, destination] = staged.back();
    if (std::error_code code = fs::rename(temporary, destination))
      return cannotWrite(destination, code);
  }
  return Error::success();
}
