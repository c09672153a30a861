//===- Runtime.h - How compiled functions are called --------------*- C -*-===//
//
// A function `@f` compiles to two symbols: `norm_run_f`, a NormEntry, and
// `norm_query_f`, a NormQuery.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_C_RUNTIME_H
#define NORM_C_RUNTIME_H

#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum NormStatus { NORM_SUCCESS = 0, NORM_FAILURE = 1 } NormStatus;

/// A GPU, real or simulated.
typedef struct NormDevice NormDevice;
/// A group of ranks.
typedef struct NormCommunicator NormCommunicator;
/// A record of launches and collectives.
typedef struct NormTrace NormTrace;

/// What a call borrows from its caller.
typedef struct NormContext {
  /// Null for code compiled for the CPU.
  NormDevice *device;
  /// A CUstream. Null is the default stream.
  void *stream;
  /// Scratch memory of the size that the query gave, aligned to 64 bytes.
  void *workspace;
  /// The value of `norm.world`. Null is a single rank.
  NormCommunicator *world;
  /// Null records nothing.
  NormTrace *trace;
} NormContext;

/// An argument or a result. For a tensor, `data` is its row-major elements, on
/// the device if there is one, and `shape` has a size per axis. For a
/// communicator, `data` is the NormCommunicator. For a scalar argument, `data`
/// points to it in host memory.
typedef struct NormValue {
  void *data;
  int64_t *shape;
} NormValue;

/// Runs the function. `values` holds the arguments and then the results. If a
/// size is wrong, or a result cannot share the buffer that it shares with an
/// argument, the call fails before it writes anything.
typedef NormStatus (*NormEntry)(const NormContext *context,
                                const NormValue *values);

/// Checks the arguments' sizes, then fills in the results' shapes and the size
/// of the workspace. Reads no tensor's `data`.
typedef NormStatus (*NormQuery)(const NormValue *values,
                                int64_t *workspaceBytes);

/// Why this thread's last failed call failed.
const char *normGetLastError(void);

#ifdef __cplusplus
}
#endif

#endif // NORM_C_RUNTIME_H
