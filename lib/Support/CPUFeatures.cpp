//===- CPUFeatures.cpp - What a processor can do --------------------------===//

#include "Support/CPUFeatures.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/TargetParser/Host.h"
#include "llvm/TargetParser/X86TargetParser.h"

#include <fstream>

using namespace mlir::norm;
using llvm::StringRef;

CPUFeatures::CPUFeatures(StringRef list) {
  if (list.empty()) {
    features = llvm::sys::getHostCPUFeatures();
    return;
  }
  for (StringRef name : llvm::split(list, ',')) {
    bool isOn = !name.consume_front("-");
    name.consume_front("+");
    features[name] = isOn;
    // This ignores the names that x86 does not have.
    llvm::X86::updateImpliedFeatures(name, isOn, features);
  }
}

int64_t CPUFeatures::getVectorBits() const {
  if (has("avx512f"))
    return 512;
  return has("avx2") ? 256 : 128;
}

/// On AMD's processors, `sysconf` gives the sum over a socket's caches.
int64_t mlir::norm::getHostCacheBytes() {
  constexpr int64_t kTypical = int64_t{32} << 20;
  int64_t kilobytes = 0;
  std::ifstream("/sys/devices/system/cpu/cpu0/cache/index3/size") >> kilobytes;
  return kilobytes > 0 ? std::min(kilobytes << 10, kTypical) : kTypical;
}
