//===- Launch.cpp - Launching a GPU kernel --------------------------------===//

#include "Message.h"
#include "Runtime/ABI.h"
#include "Runtime/Device.h"
#include "Runtime/Trace.h"
#include "Support/Chips.h"

using namespace mlir::norm;
using namespace mlir::norm::runtime;

static NormStatus failWithoutDevice(const NormKernel &kernel) {
  return failWith("cannot launch kernel '", kernel.name,
                  "': it was compiled for a GPU and the context has no "
                  "device; set one, or compile for the cpu target");
}

static NormStatus failWithoutDevice() {
  return fail("cannot run code that was compiled for a GPU: the context has "
              "no device; set one, or compile for the cpu target");
}

NormStatus normRtLaunch(const NormContext *context, NormKernel *kernel,
                        const NormGrid *grid, void **parameters) {
  if (!context->device)
    return failWithoutDevice(*kernel);
  if (grid->blocks < 1 || grid->blocks > kMaxBlocksPerGrid)
    return failWith("cannot launch kernel '", kernel->name, "' on ",
                    grid->blocks, " blocks: a grid has 1 to ",
                    kMaxBlocksPerGrid, "; use a smaller tensor");
  if (grid->threads < 1 || grid->threads > kMaxThreadsPerBlock)
    return failWith("cannot launch kernel '", kernel->name, "' with ",
                    grid->threads, " threads: a block has 1 to ",
                    kMaxThreadsPerBlock, "; use another schedule");

  if (failed(
          context->device->launch(*kernel, *grid, parameters, context->stream)))
    return NORM_FAILURE;
  if (context->trace)
    context->trace->launches.push_back(
        {.kernel = kernel->name,
         .schedule = kernel->schedule,
         .blocks = grid->blocks,
         .threads = grid->threads,
         .dynamicSharedBytes = grid->dynamicSharedBytes,
         .clusterBlocks = grid->clusterBlocks,
         .isCooperative = grid->isCooperative != 0});
  return NORM_SUCCESS;
}

NormStatus normRtCountResidentBlocks(const NormContext *context,
                                     NormKernel *kernel, const NormGrid *grid,
                                     int64_t *blocks) {
  if (!context->device)
    return failWithoutDevice(*kernel);
  return context->device->countResidentBlocks(*kernel, *grid, context->stream,
                                              *blocks);
}

NormStatus normRtRead(const NormContext *context, void *to, const void *from,
                      int64_t bytes) {
  if (!context->device)
    return failWithoutDevice();
  if (context->device->isCapturing(context->stream))
    return fail("cannot capture a function that checks or branches on a "
                "tensor's elements, since it waits for the GPU; call it "
                "outside the graph");
  return context->device->copyToHost(to, from, bytes, context->stream);
}

NormStatus normRtZero(const NormContext *context, void *memory, int64_t bytes) {
  if (!context->device)
    return failWithoutDevice();
  if (bytes == 0)
    return NORM_SUCCESS;
  if (failed(context->device->zero(memory, bytes, context->stream)))
    return NORM_FAILURE;
  if (context->trace) {
    ++context->trace->memsets;
    context->trace->memsetBytes += bytes;
  }
  return NORM_SUCCESS;
}
