//===- DiskCache.cpp - Compiled programs that outlive a process -----------===//
//
// An entry is one file: a checksum, then the program. It appears by a rename,
// so there are no locks to wait for or to leave behind, and processes that miss
// together each compile and store the same bytes. Only the build that wrote an
// entry arrives at its key.
//
//===----------------------------------------------------------------------===//

#include "Compiler/DiskCache.h"
#include "Dump.h"

#include "Serialization.h"
#include "Support/MakeError.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/Process.h"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

using namespace mlir::norm;
using llvm::StringRef;
namespace fs = llvm::sys::fs;

static constexpr uint64_t kDefaultMaxBytes = uint64_t{128} << 20;

//===----------------------------------------------------------------------===//
// The format
//===----------------------------------------------------------------------===//

/// It covers the key, so that an entry is no good under another's name.
static std::string getChecksum(StringRef key, StringRef body) {
  llvm::BLAKE3 hash;
  hash.update(key);
  hash.update(body);
  return llvm::toStringRef(hash.final()).str();
}

static std::string encode(StringRef key, const CompiledProgram &program) {
  std::string body = serializeProgram(program);
  return getChecksum(key, body) + body;
}

static std::optional<CompiledProgram> decode(StringRef key, StringRef entry) {
  StringRef body = entry.substr(LLVM_BLAKE3_OUT_LEN);
  if (!entry.starts_with(getChecksum(key, body)))
    return std::nullopt;
  return deserializeProgram(body);
}

//===----------------------------------------------------------------------===//
// The environment
//===----------------------------------------------------------------------===//

static std::string getVariable(StringRef name) {
  return llvm::sys::Process::GetEnv(name).value_or("");
}

static llvm::Expected<uint64_t> parseSize(StringRef text) {
  if (text.empty())
    return kDefaultMaxBytes;
  size_t unit = StringRef("kmg").find(llvm::toLower(text.back()));
  bool hasUnit = unit != StringRef::npos;
  uint64_t count = 0;
  if (text.drop_back(hasUnit).getAsInteger(10, count))
    return makeError("NORM_CACHE_SIZE is '{0}'; use a whole number of bytes, "
                     "or one with k, m or g, such as 512m",
                     text);
  return llvm::SaturatingMultiply(
      count, uint64_t{1} << (hasUnit ? 10 * (unit + 1) : 0));
}

llvm::Expected<std::optional<DiskCache>> DiskCache::fromEnvironment() {
  // A program from the cache would leave no dump.
  if (std::string off = getVariable("NORM_CACHE_DISABLE");
      (!off.empty() && off != "0") || !getDumpRoot().empty())
    return std::nullopt;
  llvm::Expected<uint64_t> size = parseSize(getVariable("NORM_CACHE_SIZE"));
  if (!size)
    return size.takeError();
  if (std::string root = getVariable("NORM_CACHE_DIR"); !root.empty())
    return DiskCache(root, *size);
  if (std::string root = getVariable("XDG_CACHE_HOME"); root.starts_with('/'))
    return DiskCache(root + "/norm", *size);
  if (std::string home = getVariable("HOME"); fs::is_directory(home))
    return DiskCache(home + "/.cache/norm", *size);
  return std::nullopt;
}

//===----------------------------------------------------------------------===//
// The files
//===----------------------------------------------------------------------===//

/// Whoever could write an entry could run code in this process.
static bool isPrivate(const fs::file_status &status, fs::file_type type) {
  return status.type() == type && status.getUser() == geteuid() &&
         !(status.permissions() & (fs::group_all | fs::others_all));
}

static bool isPrivateDirectory(StringRef path) {
  fs::file_status status;
  return !fs::status(path, status, /*follow=*/false) &&
         isPrivate(status, fs::file_type::directory_file);
}

DiskCache::DiskCache(StringRef root, uint64_t maxBytes)
    : directory((root + "/kernels-" + llvm::Twine(geteuid())).str()),
      maxBytes(maxBytes) {}

std::string DiskCache::getPath(StringRef key) const {
  return (directory + "/" + key).str();
}

std::optional<CompiledProgram> DiskCache::load(StringRef key) const {
  std::string path = getPath(key);
  int file = -1;
  if (!isPrivateDirectory(directory) || fs::openFileForRead(path, file))
    return std::nullopt;
  llvm::scope_exit closer([&] { close(file); });

  // The open file is checked too, as the directory may just have been swapped.
  fs::file_status status;
  if (fs::status(file, status) ||
      !isPrivate(status, fs::file_type::regular_file) ||
      status.getSize() > maxBytes)
    return std::nullopt;
  // A volatile file is read and not mapped, so truncating it raises no signal.
  auto entry = llvm::MemoryBuffer::getOpenFile(file, path, status.getSize(),
                                               /*RequiresNullTerminator=*/true,
                                               /*IsVolatile=*/true);
  if (!entry)
    return std::nullopt;
  // Pruning goes by this time, since many file systems keep none for reads.
  futimens(file, nullptr);
  return decode(key, (*entry)->getBuffer());
}

void DiskCache::store(StringRef key, const CompiledProgram &program) const {
  std::string entry = encode(key, program);
  if (entry.size() > maxBytes ||
      fs::create_directories(directory, /*IgnoreExisting=*/true,
                             fs::owner_all) ||
      !isPrivateDirectory(directory))
    return;

  // LLVM's TempFile would install signal handlers in the caller's process. A
  // temporary that a killed process leaves is pruned like an entry.
  std::string path = getPath(key);
  std::string temporary = path + ".XXXXXX";
  int file = mkostemp(temporary.data(), O_CLOEXEC);
  if (file < 0)
    return;
  llvm::raw_fd_ostream os(file, /*shouldClose=*/true);
  os << entry;
  os.close();
  if (os.has_error() || fs::rename(temporary, path))
    unlink(temporary.c_str());
  os.clear_error();
  prune();
}

// llvm::pruneCache aborts the process if the directory goes away meanwhile, and
// users do delete caches while programs run.
void DiskCache::prune() const {
  std::vector<std::tuple<llvm::sys::TimePoint<>, uint64_t, std::string>> files;
  uint64_t total = 0;
  std::error_code error;
  for (fs::directory_iterator file(directory, error, /*follow_symlinks=*/false),
       end;
       !error && file != end; file.increment(error))
    if (llvm::ErrorOr<fs::basic_file_status> status = file->status()) {
      files.emplace_back(status->getLastModificationTime(), status->getSize(),
                         file->path());
      total += status->getSize();
    }

  llvm::sort(files);
  for (const auto &[lastUse, size, path] : files) {
    if (total <= maxBytes)
      break;
    unlink(path.c_str());
    total -= size;
  }
}
