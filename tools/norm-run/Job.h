//===- Job.h - The steps of norm-run ----------------------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_JOB_H
#define NORM_TOOLS_NORM_RUN_JOB_H

#include "Call.h"
#include "Compiler/Program.h"
#include "OutputFiles.h"
#include "Ranks.h"
#include "Report.h"

namespace mlir::norm {

/// One rank's part of a run.
class Job {
public:
  explicit Job(Ranks &ranks) : ranks(ranks) {}

  /// Takes each step together with the other ranks. Returns false as soon as
  /// one fails on any rank, which has then printed why.
  bool run();

private:
  llvm::Error compileProgram();
  llvm::Error prepareCall();
  llvm::Error connectGPUs();
  llvm::Error callFunction();
  llvm::Error checkResults();
  llvm::Error stageOutputs();
  llvm::Error printText();
  llvm::Error commitOutputs() { return files.commit(); }

  llvm::Error openDevice();
  llvm::Error checkOutputPaths();

  Ranks &ranks;
  RunOptions options;
  std::unique_ptr<Program> program;
  func::FuncOp function;
  std::unique_ptr<NormDevice> device;
  std::unique_ptr<Executable> executable;
  std::optional<Call> call;
  std::vector<std::string> outputPaths;
  std::vector<std::string> notes;
  Report report;
  OutputFiles files;
};

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_JOB_H
