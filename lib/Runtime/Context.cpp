//===- Context.cpp - The C API's devices, communicators and traces --------===//

#include "norm-c/Context.h"

#include "Results.h"
#include "Runtime/CUDA/CUDADevice.h"
#include "Runtime/Collectives/MPI.h"
#include "Runtime/Collectives/NCCL.h"
#include "Runtime/Collectives/Transport.h"
#include "Runtime/Error.h"
#include "Runtime/Trace.h"

#include <string>

using namespace mlir::norm;
using runtime::fail;
using runtime::handOver;
using runtime::pickCount;

//===----------------------------------------------------------------------===//
// Devices
//===----------------------------------------------------------------------===//

NormStatus normDeviceCreateCUDA(int ordinal, NormDevice **device) {
  return handOver(runtime::openCUDADevice(ordinal), device);
}

int normGetCurrentCUDADevice() { return runtime::getCurrentCUDADevice(); }

void normDeviceAllowTeams(NormDevice *device, bool allowed) {
  device->allowTeams(allowed);
}

void normDeviceDestroy(NormDevice *device) { delete device; }

const char *normDeviceGetChip(const NormDevice *device) {
  // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): a null follows.
  return device->getChip().data();
}

NormStatus normDeviceAllocate(NormDevice *device, size_t bytes, void **memory) {
  *memory = nullptr;
  return device->allocate(bytes, memory);
}

void normDeviceFree(NormDevice *device, void *memory) {
  if (memory)
    device->deallocate(memory);
}

NormStatus normDeviceCopyFromHost(NormDevice *device, void *to,
                                  const void *from, size_t bytes,
                                  void *stream) {
  return device->copyToDevice(to, from, bytes, stream);
}

NormStatus normDeviceCopyToHost(NormDevice *device, void *to, const void *from,
                                size_t bytes, void *stream) {
  return device->copyToHost(to, from, bytes, stream);
}

NormStatus normDeviceSynchronize(NormDevice *device, void *stream) {
  return device->synchronize(stream);
}

//===----------------------------------------------------------------------===//
// Communicators
//===----------------------------------------------------------------------===//

static NormStatus checkTimeout(double seconds) {
  if (seconds > 0)
    return NORM_SUCCESS;
  return fail("cannot wait " + std::to_string(seconds) +
              " s for the other ranks; use a positive timeout");
}

NormStatus normCommunicatorCreateMPI(void *comm, double timeoutSeconds,
                                     NormCommunicator **communicator) {
  *communicator = nullptr;
  if (checkTimeout(timeoutSeconds) != NORM_SUCCESS)
    return NORM_FAILURE;
  return handOver(
      runtime::openMPICommunicator(comm, runtime::Seconds(timeoutSeconds)),
      communicator);
}

NormStatus normCommunicatorCreateNCCL(void *comm,
                                      NormCommunicator **communicator) {
  return handOver(runtime::openNCCLCommunicator(comm), communicator);
}

NormStatus normCommunicatorCreate(const NormTransport *transport,
                                  NormCommunicator **communicator) {
  return handOver(runtime::openTransport(*transport), communicator);
}

void normCommunicatorDestroy(NormCommunicator *communicator) {
  delete communicator;
}

int normCommunicatorGetRank(const NormCommunicator *communicator) {
  return communicator->getRank();
}

int normCommunicatorGetSize(const NormCommunicator *communicator) {
  return communicator->getSize();
}

NormStatus normCommunicatorSetTimeout(NormCommunicator *communicator,
                                      double seconds) {
  if (checkTimeout(seconds) != NORM_SUCCESS)
    return NORM_FAILURE;
  communicator->setTimeout(runtime::Seconds(seconds));
  return NORM_SUCCESS;
}

void normCommunicatorSetInterrupt(NormCommunicator *communicator,
                                  bool (*shouldStop)(void *), void *user) {
  communicator->setInterrupt([=] { return shouldStop && shouldStop(user); });
}

NormStatus normCommunicatorSynchronize(NormCommunicator *communicator) {
  return communicator->synchronize();
}

void normCommunicatorSetLayerName(NormCommunicator *communicator,
                                  const char *name) {
  communicator->setLayerName(name ? name : "");
}

void normCommunicatorSetLayerNote(NormCommunicator *communicator,
                                  const char *note) {
  communicator->setLayerNote(note ? note : "");
}

void normCommunicatorSetFeatureShape(NormCommunicator *communicator,
                                     const int64_t *sizes, size_t count) {
  communicator->setFeatureShape({sizes, count});
}

//===----------------------------------------------------------------------===//
// Traces
//===----------------------------------------------------------------------===//

NormTrace *normTraceCreate() { return new NormTrace; }

void normTraceDestroy(NormTrace *trace) { delete trace; }

NormStatus normTraceGetCount(const NormTrace *trace, NormTraceCount count,
                             int64_t *value) {
  return pickCount({std::ssize(trace->launches), trace->collectives,
                    trace->collectiveBytes, trace->sizeChecks,
                    trace->sizeCheckBytes},
                   count, value);
}

NormStatus normTraceGetLaunch(const NormTrace *trace, int64_t index,
                              const char **kernel, const char **schedule) {
  if (index < 0 || index >= std::ssize(trace->launches))
    return fail("there is no launch " + std::to_string(index) +
                "; the trace has " + std::to_string(trace->launches.size()));
  *kernel = trace->launches[index].kernel.c_str();
  *schedule = trace->launches[index].schedule.c_str();
  return NORM_SUCCESS;
}
