//===- Report.h - What a run tells its user ---------------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_REPORT_H
#define NORM_TOOLS_NORM_RUN_REPORT_H

#include "Reference/Reference.h"
#include "Runtime/Simulator.h"
#include "Runtime/Trace.h"
#include "norm/Compiler/Compiler.h"

namespace mlir::norm {

/// What one rank's first call did, and how its other calls went.
struct Report {
  void writeJSON(raw_ostream &os) const;

  /// Lines for the terminal, each after `label`. Results from `firstUnsaved` on
  /// are summarized.
  std::string getText(StringRef label, size_t firstUnsaved) const;

  /// Names the first result that breaks the accuracy contract.
  llvm::Error getVerdict() const;

  std::string function;
  CompileOptions options;
  int rank = 0;
  int ranks = 1;
  int64_t workspaceBytes = 0;
  NormTrace trace;
  /// Null on other targets.
  const sim::Simulator *simulator = nullptr;
  ArrayRef<const HostTensor *> results;
  /// Empty without `--check`.
  std::vector<Deviation> deviations;
  /// Empty without `--repeat`.
  std::vector<double> seconds;
};

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_REPORT_H
