//===- Processor.h - The CPU that host code is for --------------*- C++ -*-===//

#ifndef NORM_LIB_COMPILER_PROCESSOR_H
#define NORM_LIB_COMPILER_PROCESSOR_H

#include "llvm/Support/Error.h"
#include "llvm/TargetParser/Triple.h"

#include <string>

namespace llvm {
class Target;
} // namespace llvm

namespace mlir::norm {

struct Processor {
  /// `cpu` and `triple` are as in CompileOptions.
  static llvm::Expected<Processor> get(llvm::StringRef cpu,
                                       llvm::StringRef triple);

  bool hasHostArchitecture() const;
  /// Fails if this machine lacks an instruction that the code may use.
  llvm::Error checkRunsHere() const;

  const llvm::Target *target = nullptr;
  llvm::Triple triple;
  std::string name;
  /// How it differs from what `name` implies.
  std::string adjustments;
  /// All that it has, in LLVM's form.
  std::string features;
  /// Whether it stands for this machine, whose caches can be measured.
  bool isHost = false;
};

/// The value of NORM_CPU.
std::string getCPULimit();

} // namespace mlir::norm

#endif // NORM_LIB_COMPILER_PROCESSOR_H
