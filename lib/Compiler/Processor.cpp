//===- Processor.cpp - The CPU that host code is for ----------------------===//

#include "Processor.h"

#include "Backend.h"
#include "Support/MakeError.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/MC/MCSubtargetInfo.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Support/Process.h"
#include "llvm/TargetParser/Host.h"

using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;
using llvm::Triple;

std::string mlir::norm::getCPULimit() {
  return llvm::sys::Process::GetEnv("NORM_CPU").value_or("");
}

/// The features that the host has, if `present`, and those that it lacks.
static std::string listHostFeatures(bool present) {
  std::vector<std::string> list;
  for (const auto &[name, has] : llvm::sys::getHostCPUFeatures())
    if (present || !has)
      list.push_back((has ? "+" : "-") + name.str());
  llvm::sort(list);
  return llvm::join(list, ",");
}

/// The runtime's structures are made of 64-bit words, and the code generators
/// know these two families' vectors.
static bool isSupported(const Triple &triple) {
  return triple.isOSBinFormatELF() && triple.getArchPointerBitWidth() == 64 &&
         !triple.isX32() && triple.getEnvironment() != Triple::GNUILP32 &&
         llvm::is_contained({Triple::x86_64, Triple::aarch64},
                            triple.getArch());
}

/// Fails if the processor's name is unknown. `origin` is where that came from.
static Error fillInFeatures(Processor &processor, StringRef origin) {
  auto describe = [&](StringRef name, StringRef adjustments) {
    return std::unique_ptr<llvm::MCSubtargetInfo>(
        processor.target->createMCSubtargetInfo(processor.triple, name,
                                                adjustments));
  };
  bool isX86 = processor.triple.isX86();
  // LLVM prints a warning when it is asked about a name that it does not know.
  if (!describe("", "")->isCPUStringValid(processor.name) ||
      (isX86 && !describe(processor.name, "")->checkFeatures("+64bit")))
    return makeError("{0} '{1}' is no {2} processor; use a name that LLVM "
                     "knows, such as {3}",
                     origin, processor.name, processor.triple.getArchName(),
                     isX86 ? "x86-64-v3 or znver4" : "generic or neoverse-v2");
  llvm::ListSeparator comma(",");
  for (const llvm::SubtargetFeatureKV &feature :
       describe(processor.name, processor.adjustments)
           ->getEnabledProcessorFeatures())
    processor.features += (StringRef(comma) + "+" + feature.Key).str();
  return Error::success();
}

Expected<Processor> Processor::get(StringRef cpu, StringRef triple) {
  initializeBackends();
  Processor processor;
  processor.triple = Triple(triple.empty() ? llvm::sys::getProcessTriple()
                                           : Triple::normalize(triple));
  std::string ignored;
  if (triple.empty() || isSupported(processor.triple))
    processor.target =
        llvm::TargetRegistry::lookupTarget(processor.triple, ignored);
  if (!processor.target)
    return makeError("cannot compile for the triple '{0}'; use "
                     "x86_64-linux-gnu or aarch64-linux-gnu",
                     triple);

  processor.isHost = cpu == "native" || (cpu.empty() && triple.empty());
  if (processor.isHost && !processor.hasHostArchitecture())
    return makeError("the CPU 'native' is no {0} processor; name one, or leave "
                     "it out",
                     processor.triple.getArchName());
  StringRef origin = "the CPU";
  std::string limit = getCPULimit();
  if (!processor.isHost) {
    processor.name = cpu.empty() ? "generic" : cpu;
  } else if (limit.empty() || limit == "native") {
    processor.name = llvm::sys::getHostCPUName();
    processor.adjustments = listHostFeatures(/*present=*/true);
  } else {
    origin = "NORM_CPU's";
    processor.name = limit;
    processor.adjustments = listHostFeatures(/*present=*/false);
  }
  // Only this name implies SSE2 and the rest of x86-64's baseline.
  if (processor.name == "generic" && processor.triple.isX86())
    processor.name = "x86-64";
  if (Error error = fillInFeatures(processor, origin))
    return error;
  return processor;
}

bool Processor::hasHostArchitecture() const {
  return triple.getArch() == Triple(llvm::sys::getProcessTriple()).getArch();
}

Error Processor::checkRunsHere() const {
  if (!hasHostArchitecture())
    return makeError("cannot run code for {0} on this machine; leave out the "
                     "triple",
                     triple.str());
  llvm::StringMap<bool> host = llvm::sys::getHostCPUFeatures();
  for (StringRef feature : llvm::split(features, ','))
    if (auto found = host.find(feature.drop_front());
        found != host.end() && !found->getValue())
      return makeError("cannot run code for {0} on this machine, which lacks "
                       "{1}; name a lesser CPU, or none",
                       name, found->getKey());
  return Error::success();
}
