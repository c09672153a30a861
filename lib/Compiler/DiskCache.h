//===- DiskCache.h - Compiled programs that outlive a process ---*- C++ -*-===//

#ifndef NORM_COMPILER_DISKCACHE_H
#define NORM_COMPILER_DISKCACHE_H

#include "norm/Compiler/Compiler.h"

#include <optional>
#include <string>

namespace mlir::norm {

/// A hash, in hexadecimal, of all that decides what `source` compiles to: the
/// arguments, the builds of norm, MLIR and LLVM, and the host's processor.
/// There is none if one of those was linked without a build ID.
std::optional<std::string> getCacheKey(llvm::StringRef source,
                                       llvm::StringRef sourceName,
                                       const CompileOptions &options);

/// Any number of threads and processes may share a cache. Whatever goes wrong
/// with its files only makes it miss.
class DiskCache {
public:
  /// The cache that the environment asks for, which is none if it is turned off
  /// or has no place. This is the only reader of these variables:
  ///
  ///   NORM_CACHE_DIR      by default $XDG_CACHE_HOME/norm, else ~/.cache/norm
  ///   NORM_CACHE_SIZE     in bytes, or with k, m or g; by default 128m
  ///   NORM_CACHE_DISABLE  any value but 0 turns the cache off
  static llvm::Expected<std::optional<DiskCache>> fromEnvironment();

  DiskCache(llvm::StringRef root, uint64_t maxBytes);

  /// Where the entries are: a directory in `root` that is this user's alone.
  llvm::StringRef getDirectory() const { return directory; }
  uint64_t getMaxBytes() const { return maxBytes; }

  std::optional<CompiledProgram> load(llvm::StringRef key) const;

  /// Then removes the entries that were used longest ago, until the rest fit.
  void store(llvm::StringRef key, const CompiledProgram &program) const;

private:
  std::string getPath(llvm::StringRef key) const;
  void prune() const;

  std::string directory;
  uint64_t maxBytes;
};

} // namespace mlir::norm

#endif // NORM_COMPILER_DISKCACHE_H
