//===- Trace.h - A record of launches and collectives -----------*- C++ -*-===//

#ifndef NORM_RUNTIME_TRACE_H
#define NORM_RUNTIME_TRACE_H

#include "norm-c/Runtime.h"

#include <cstdint>
#include <string>
#include <vector>

/// What the calls that were given this trace did. One call may use it at a
/// time.
struct NormTrace {
  /// A GPU kernel's launch, or a parallel region on the CPU.
  struct Launch {
    std::string kernel;
    std::string schedule;
    /// Zero on the CPU.
    int64_t blocks = 0;
    int64_t threads = 0;
    int64_t dynamicSharedBytes = 0;
    /// Zero on a GPU.
    int64_t tasks = 0;
    int64_t clusterBlocks = 0;
    bool isCooperative = false;
  };

  std::vector<Launch> launches;

  /// What was zeroed on the stream. These are not among the launches.
  int64_t memsets = 0;
  int64_t memsetBytes = 0;

  int64_t collectives = 0;
  /// The size of the collectives' results, as one rank receives them.
  int64_t collectiveBytes = 0;

  /// The messages by which the ranks agree on a layer's size. They are not
  /// among the collectives above.
  int64_t sizeChecks = 0;
  int64_t sizeCheckBytes = 0;
};

#endif // NORM_RUNTIME_TRACE_H
