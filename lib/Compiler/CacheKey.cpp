//===- CacheKey.cpp - All that decides what a program compiles to ---------===//

#include "Compiler/DiskCache.h"

#include "Processor.h"
#include "Runtime/ABI.h"
#include "Support/CPUFeatures.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm-c/Core.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/Config/llvm-config.h"
#include "llvm/Support/BLAKE3.h"
#include "llvm/Support/MathExtras.h"
#include "llvm/TargetParser/Host.h"

#include <link.h>

using namespace mlir;
using namespace mlir::norm;

using Segment = ElfW(Phdr);

static StringRef getContents(const dl_phdr_info &object,
                             const Segment &segment) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): the loader gives an integer.
  return {reinterpret_cast<const char *>(object.dlpi_addr + segment.p_vaddr),
          segment.p_memsz};
}

static StringRef findBuildID(StringRef notes, uint64_t alignment) {
  while (notes.size() >= sizeof(ElfW(Nhdr))) {
    const auto &note = *reinterpret_cast<const ElfW(Nhdr) *>(notes.data());
    size_t start = llvm::alignTo(sizeof(note) + note.n_namesz, alignment);
    if (note.n_type == NT_GNU_BUILD_ID &&
        notes.substr(sizeof(note), note.n_namesz).starts_with("GNU"))
      return notes.substr(start, note.n_descsz);
    notes = notes.substr(llvm::alignTo(start + note.n_descsz, alignment));
  }
  return {};
}

/// The linker's hash of the program or library that holds `function`. It is
/// read from memory, because the file may have been replaced since.
template <typename Function>
static StringRef getBuildID(Function *function) {
  struct Search {
    const char *address;
    StringRef id;
  } search{reinterpret_cast<const char *>(function), {}};
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *state) {
        auto &[address, id] = *static_cast<Search *>(state);
        ArrayRef<Segment> segments(object->dlpi_phdr, object->dlpi_phnum);
        if (llvm::none_of(segments, [&](const Segment &segment) {
              StringRef contents = getContents(*object, segment);
              return segment.p_type == PT_LOAD && contents.begin() <= address &&
                     address < contents.end();
            }))
          return 0;
        for (const Segment &segment : segments)
          if (segment.p_type == PT_NOTE && id.empty())
            id = findBuildID(getContents(*object, segment),
                             std::max<uint64_t>(segment.p_align, 4));
        return 1;
      },
      &search);
  return search.id;
}

static std::optional<std::string> describeCompilerAndHost() {
  std::vector<std::string> parts = {LLVM_VERSION_STRING,
                                    llvm::sys::getProcessTriple(),
                                    llvm::sys::getHostCPUName().str()};
  // The compiler, the runtime, MLIR and LLVM, which may be four files or one.
  for (StringRef id :
       {getBuildID(getCacheKey), getBuildID(normRtLaunch),
        getBuildID(translateModuleToLLVMIR), getBuildID(LLVMContextCreate)}) {
    if (id.empty())
      return std::nullopt;
    parts.push_back(llvm::toHex(id));
  }
  // Schedules for the CPU depend on it.
  parts.push_back(std::to_string(getHostCacheBytes()));

  std::vector<std::string> features;
  for (const auto &feature : llvm::sys::getHostCPUFeatures())
    if (feature.getValue())
      features.push_back(feature.getKey().str());
  llvm::sort(features);
  llvm::append_range(parts, features);
  return llvm::join(parts, " ");
}

std::optional<std::string> norm::getCacheKey(StringRef source,
                                             StringRef sourceName,
                                             const CompileOptions &options) {
  static const std::optional<std::string> host = describeCompilerAndHost();
  if (!host)
    return std::nullopt;
  // A new option stops this from compiling until it is part of the key.
  const auto &[target, chip, schedule, cpu, triple] = options;
  std::string limit = getCPULimit();
  llvm::BLAKE3 hash;
  // The name is in the code, which identifies layers by their locations.
  for (StringRef part : std::initializer_list<StringRef>{
           *host, stringifyTarget(target), chip, schedule, cpu, triple, limit,
           sourceName, source}) {
    hash.update(std::to_string(part.size()) + ":");
    hash.update(part);
  }
  return llvm::toHex(hash.final(), /*LowerCase=*/true);
}
