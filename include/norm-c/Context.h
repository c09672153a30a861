//===- Context.h - Devices, communicators and traces --------------*- C -*-===//
//
// Makes what a NormContext points to. Every `Destroy` takes null.
//
// These calls are in libNormRuntime, apart from the simulator's two, which are
// in libNorm.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_C_CONTEXT_H
#define NORM_C_CONTEXT_H

#include "norm-c/Runtime.h"

#include <stdbool.h>
#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/// The threads that would run a CPU kernel for the calling thread. It is 1
/// where a fork may have lost OpenMP's.
int normGetThreadCount(void);

//===----------------------------------------------------------------------===//
// Devices. Any number of threads may use one at once.
//===----------------------------------------------------------------------===//

/// Loads NVIDIA's driver and opens a GPU, for "cuda". Work goes to its stream's
/// context. Without a stream, that is the calling thread's context if it is on
/// this GPU, and otherwise the primary one.
NormStatus normDeviceCreateCUDA(int ordinal, NormDevice **device);

/// The ordinal of the GPU whose context is current in the calling thread, as
/// after cudaSetDevice. It is 0 if there is none.
int normGetCurrentCUDADevice(void);

/// Says whether later calls on a real GPU may use teams, which are cooperative
/// launches. Those wait for the whole GPU, so they must not meet a kernel that
/// waits for other ranks. By default they are used unless NCCL is loaded.
void normDeviceAllowTeams(NormDevice *device, bool allowed);

/// Makes a simulated GPU, for "cuda-sim". A null `chip` is "sm_90". `seed`
/// picks the order in which its threads run. Its kernels reach only memory from
/// normDeviceAllocate, and it ignores streams.
NormStatus normDeviceCreateSimulator(const char *chip, uint64_t seed,
                                     NormDevice **device);

/// Destroy the device's modules and free its memory first.
void normDeviceDestroy(NormDevice *device);

/// The chip to compile for, such as "sm_90" or "sm_90:multiprocessors=114".
const char *normDeviceGetChip(const NormDevice *device);

/// The memory is aligned to 256 bytes. Zero bytes may give null.
NormStatus normDeviceAllocate(NormDevice *device, size_t bytes, void **memory);

/// Takes null memory.
void normDeviceFree(NormDevice *device, void *memory);

/// Copies follow the work already on `stream`, and are done on return.
NormStatus normDeviceCopyFromHost(NormDevice *device, void *to,
                                  const void *from, size_t bytes, void *stream);
NormStatus normDeviceCopyToHost(NormDevice *device, void *to, const void *from,
                                size_t bytes, void *stream);

/// Waits for the work on `stream`.
NormStatus normDeviceSynchronize(NormDevice *device, void *stream);

/// Bytes are whole 32-byte sectors for each access of a warp.
typedef enum NormSimulatorCount {
  /// Of data-sized tensors and the workspace.
  NORM_SIMULATOR_BYTES_READ = 0,
  NORM_SIMULATOR_BYTES_WRITTEN = 1,
  /// Of parameters, statistics and constants.
  NORM_SIMULATOR_PARAMETER_BYTES_READ = 2,
  NORM_SIMULATOR_PARAMETER_BYTES_WRITTEN = 3,
  /// The extra passes that accesses to shared memory took.
  NORM_SIMULATOR_BANK_CONFLICTS = 4
} NormSimulatorCount;

/// The total over every launch so far. Fails unless `device` is a simulator.
NormStatus normSimulatorGetCount(const NormDevice *device,
                                 NormSimulatorCount count, int64_t *value);

//===----------------------------------------------------------------------===//
// Communicators. Every rank must make the same calls in the same order, so one
// thread may use a communicator at a time.
//===----------------------------------------------------------------------===//

/// Makes a communicator with the ranks of `comm`, an MPI_Comm of the MPI that
/// this process has initialized. That must have Open MPI's, MPICH's or the
/// standard ABI. All its ranks must call this together. The result does not
/// depend on `comm`, which may then be freed. This call, and each collective
/// after it, waits at most `timeoutSeconds` for the other ranks.
NormStatus normCommunicatorCreateMPI(void *comm, double timeoutSeconds,
                                     NormCommunicator **communicator);

/// MPICH's MPI_Comm is an int, which this passes as the pointer's value.
// NOLINTBEGIN(performance-no-int-to-ptr)
#ifdef __cplusplus
extern "C++" inline NormStatus
normCommunicatorCreateMPI(int comm, double timeoutSeconds,
                          NormCommunicator **communicator) {
  return normCommunicatorCreateMPI(
      reinterpret_cast<void *>(static_cast<intptr_t>(comm)), timeoutSeconds,
      communicator);
}
#else
#define normCommunicatorCreateMPI(comm, timeoutSeconds, communicator)          \
  normCommunicatorCreateMPI((void *)(intptr_t)(comm), timeoutSeconds,          \
                            communicator)
#endif
// NOLINTEND(performance-no-int-to-ptr)

/// Makes a communicator over `comm`, an ncclComm_t of the NCCL that this
/// process has loaded, for calls on its GPU. Sends nothing. `comm` is only
/// borrowed: it must outlive the result, and after a failure it is the caller's
/// to abort. A call between ncclGroupStart and ncclGroupEnd fails, because NCCL
/// would hold its collective back from the kernel that needs the sums.
NormStatus normCommunicatorCreateNCCL(void *comm,
                                      NormCommunicator **communicator);

/// The caller's own way to reach the other ranks. Each function returns null,
/// or the reason why it failed, which is copied at once. All ranks must get the
/// same sums. Give the three functions for the host, the two for streams, or
/// all five; a real GPU's messages then stay on its stream.
typedef struct NormTransport {
  /// sizeof(NormTransport), so that later versions can add fields.
  size_t size;
  /// The first argument of each function. It must outlive the communicator.
  void *user;
  int rank;
  int ranks;

  /// These start a collective in host memory: a sum in place, or a join of the
  /// ranks' messages in rank order. `poll` is then called until it sets `done`.
  /// If norm gives up first, it leaves the memory valid for good.
  const char *(*startAllReduce)(void *user, double *values, int64_t count);
  const char *(*startAllGather)(void *user, const void *message, void *joined,
                                int64_t bytes);
  const char *(*poll)(void *user, bool *done);

  /// These put the same on a CUstream, in the GPU's memory, without waiting.
  const char *(*enqueueAllReduce)(void *user, double *values, int64_t count,
                                  void *stream);
  const char *(*enqueueAllGather)(void *user, const void *message, void *joined,
                                  int64_t bytes, void *stream);
} NormTransport;

/// Makes a communicator over a copy of `transport`. Sends nothing.
NormStatus normCommunicatorCreate(const NormTransport *transport,
                                  NormCommunicator **communicator);

/// May follow MPI_Finalize, or the end of its devices.
void normCommunicatorDestroy(NormCommunicator *communicator);

int normCommunicatorGetRank(const NormCommunicator *communicator);
int normCommunicatorGetSize(const NormCommunicator *communicator);

/// Fails unless `seconds` is positive. It may be infinite.
NormStatus normCommunicatorSetTimeout(NormCommunicator *communicator,
                                      double seconds);

/// While a call waits for other ranks, it asks `shouldStop` every 50 ms whether
/// to give up, as it would after a timeout. Null never does.
void normCommunicatorSetInterrupt(NormCommunicator *communicator,
                                  bool (*shouldStop)(void *user), void *user);

/// Waits for the collectives that are on a stream. Unlike a wait for the stream
/// itself, it ends with the timeout and names the layer that is stuck. It also
/// fails if the ranks were in different layers.
NormStatus normCommunicatorSynchronize(NormCommunicator *communicator);

/// Names the layer that later calls synchronize, in place of its source
/// location, so that layers can share one compiled function. All ranks must
/// give the same name, and errors quote it. It is copied. Null returns to
/// source locations.
void normCommunicatorSetLayerName(NormCommunicator *communicator,
                                  const char *name);

/// Tells apart the layers, or the uses of a layer, that have one name. The
/// ranks compare it too, and errors add it to the name. Null sets none.
void normCommunicatorSetLayerNote(NormCommunicator *communicator,
                                  const char *note);

/// Gives the shape of the features that later calls synchronize, for a function
/// that has merged their axes. The ranks then compare this one. A `count` of 0
/// returns to the function's own, and `sizes` may then be null.
void normCommunicatorSetFeatureShape(NormCommunicator *communicator,
                                     const int64_t *sizes, size_t count);

//===----------------------------------------------------------------------===//
// Traces. A trace adds up the calls that are given it, one at a time.
//===----------------------------------------------------------------------===//

NormTrace *normTraceCreate(void);
void normTraceDestroy(NormTrace *trace);

typedef enum NormTraceCount {
  /// Of GPU kernels, and of parallel regions on the CPU.
  NORM_TRACE_LAUNCHES = 0,
  NORM_TRACE_COLLECTIVES = 1,
  /// Of statistics and sums, as one rank receives them.
  NORM_TRACE_COLLECTIVE_BYTES = 2,
  /// The messages by which ranks agree on a layer's size, which are not among
  /// the collectives.
  NORM_TRACE_SIZE_CHECKS = 3,
  /// Of those messages, and of the collectives' labels and padding.
  NORM_TRACE_SIZE_CHECK_BYTES = 4
} NormTraceCount;

NormStatus normTraceGetCount(const NormTrace *trace, NormTraceCount count,
                             int64_t *value);

/// A launch's kernel, and its schedule as text. Launches count from 0, oldest
/// first. The strings last until the trace is next used in a call.
NormStatus normTraceGetLaunch(const NormTrace *trace, int64_t index,
                              const char **kernel, const char **schedule);

#ifdef __cplusplus
}
#endif

#endif // NORM_C_CONTEXT_H
