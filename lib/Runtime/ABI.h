//===- ABI.h - What compiled code calls -------------------------*- C++ -*-===//
//
// NormToRuntime emits these structures and calls.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_RUNTIME_ABI_H
#define NORM_RUNTIME_ABI_H

#include "norm-c/Runtime.h"

#include <cstdint>

extern "C" {

/// The GPU kernels of one program. Host code refers to it by the name of the
/// `gpu.module`, and whoever links the program defines that symbol.
struct NormModule {
  /// Null-terminated PTX, or a cubin, or the simulator's image.
  const void *image;
  /// Belongs to the runtime. Starts null.
  void *state;
};

/// What a kernel's parameter is, for the simulator's counts.
enum class NormRole : char {
  Data = 'd',
  Workspace = 'w',
  /// Parameters and statistics.
  Parameter = 'p',
  Scalar = 's'
};

/// One kernel, in writable memory.
struct NormKernel {
  /// Null on the CPU.
  NormModule *module;
  const char *name;
  /// The schedule attribute as text.
  const char *schedule;
  /// The letter of a NormRole for each parameter.
  const char *roles;
  /// Belongs to the runtime. Starts null.
  void *state;
};

/// The shape of a launch, in one dimension.
struct NormGrid {
  int64_t blocks;
  int64_t threads;
  int64_t dynamicSharedBytes = 0;
  /// Divides `blocks`.
  int64_t clusterBlocks = 1;
  /// If not zero, all blocks run at once, so they may wait for each other.
  int64_t isCooperative = 0;
};

/// Runs the tasks from `begin` up to `end`.
using NormWorker = void (*)(void **parameters, int64_t stage, int64_t begin,
                            int64_t end);

/// Enqueues a kernel on a grid of at least one block. `parameters` points to
/// each of its parameters.
NormStatus normRtLaunch(const NormContext *context, NormKernel *kernel,
                        const NormGrid *grid, void **parameters);

/// Sets `blocks` to how many can run at once on the context's stream, in a
/// launch that is otherwise like `grid`. That may be 0.
NormStatus normRtCountResidentBlocks(const NormContext *context,
                                     NormKernel *kernel, const NormGrid *grid,
                                     int64_t *blocks);

/// Enqueues the zeroing of a GPU's memory.
NormStatus normRtZero(const NormContext *context, void *memory, int64_t bytes);

/// Waits for the context's stream, and copies from a GPU's memory.
NormStatus normRtRead(const NormContext *context, void *to, const void *from,
                      int64_t bytes);

/// Deals the `tasks` of each stage in turn out to the CPU's threads, and waits
/// for them.
NormStatus normRtParallel(const NormContext *context, NormKernel *kernel,
                          NormWorker worker, int64_t stages,
                          const int64_t *tasks, void **parameters);

/// What one rank sends in a collective.
struct NormMessage {
  /// The op's source location, for errors.
  const char *layer;
  /// What the message holds, in words, with a `{}` for each of `sizes`.
  const char *contents;
  const int64_t *sizes;
  /// In the memory of the context's device, or of the host if it has none.
  double *data;
  int64_t length;
  /// What the ranks compare in place of `layer`, unless it is null.
  const char *identity = nullptr;
  /// If not zero, two zeros precede `data`. A collective that returns before
  /// the ranks' labels are compared changes one of them if they differ.
  int64_t hasVerdict = 0;
};

/// A null communicator is a single rank, here and below.
int32_t normRtCountRanks(const NormCommunicator *communicator);

/// Sums the message over the ranks, in place.
NormStatus normRtAllReduce(const NormContext *context,
                           NormCommunicator *communicator,
                           const NormMessage *message);

/// Points `joined` to the ranks' messages, in rank order and in the same kind
/// of memory. They last until the layer's next call.
NormStatus normRtAllGather(const NormContext *context,
                           NormCommunicator *communicator,
                           const NormMessage *message, double **joined);

/// Sets the last error to `message`, with `{0}`, `{1}` and so on up to `count`
/// replaced by `values`, and returns NORM_FAILURE.
NormStatus normRtFail(const char *message, const int64_t *values,
                      int64_t count);
}

#endif // NORM_RUNTIME_ABI_H
