//===- Options.h - The command line of norm-run -----------------*- C++ -*-===//

#ifndef NORM_TOOLS_NORM_RUN_OPTIONS_H
#define NORM_TOOLS_NORM_RUN_OPTIONS_H

#include "Runtime/Collectives/Communicator.h"
#include "Support/Chips.h"
#include "Support/HostTensor.h"
#include "norm/Compiler/Compiler.h"

#include <map>
#include <optional>

namespace mlir::norm {

struct RunOptions {
  /// Must come before the command line is parsed.
  static void registerFlags();
  /// Reads the parsed command line. `rank` takes the place of `{rank}` in
  /// paths.
  static llvm::Expected<RunOptions> get(int rank);

  /// The paths of the first so many results.
  llvm::Expected<std::vector<std::string>>
  getOutputPaths(const Signature &signature) const;

  std::string program;
  std::string function;
  std::optional<Target> target;
  /// None leaves it to the GPU.
  std::optional<Chip> chip;
  std::string cpu;
  std::string schedule;

  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::string report;

  bool randomInputs = false;
  uint64_t seed = 0;
  /// By argument.
  std::map<unsigned, Shape> shapes;

  /// The argument whose buffer each of these results takes.
  std::map<unsigned, unsigned> inPlace;
  /// How many elements past an aligned address each tensor starts.
  int64_t offset = 0;

  bool check = false;
  unsigned repeat = 0;
  uint64_t simulatorSeed = 0;
  runtime::Seconds timeout = runtime::kDefaultTimeout;
};

} // namespace mlir::norm

#endif // NORM_TOOLS_NORM_RUN_OPTIONS_H
