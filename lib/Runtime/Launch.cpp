//===- Launch.cpp - Launching a GPU kernel --------------------------------===//

#include "Message.h"
#include "norm/Runtime/ABI.h"
#include "norm/Runtime/Device.h"
#include "norm/Runtime/Trace.h"
#include "norm/Support/Chips.h"

using namespace mlir::norm;
using namespace mlir::norm::runtime;

NormStatus normRtLaunch(const NormContext *context, NormKernel *kernel,
                        int64_t blocks, int64_t threads,
                        int64_t dynamicSharedBytes, void **parameters) {
  if (!context->device)
    return failWith("cannot launch kernel '", kernel->name,
                    "': it was compiled for a GPU and the context has no "
                    "device; set one, or compile for the cpu target");
  if (blocks < 1 || blocks > kMaxBlocksPerGrid)
    return failWith("cannot launch kernel '", kernel->name, "' on ", blocks,
                    " blocks: a grid has 1 to ", kMaxBlocksPerGrid,
                    "; use a smaller tensor");
  if (threads < 1 || threads > kMaxThreadsPerBlock)
    return failWith("cannot launch kernel '", kernel->name, "' with ", threads,
                    " threads: a block has 1 to ", kMaxThreadsPerBlock,
                    "; use another schedule");

  if (failed(context->device->launch(*kernel, blocks, threads,
                                     dynamicSharedBytes, parameters,
                                     context->stream)))
    return NORM_FAILURE;
  if (context->trace)
    context->trace->launches.push_back(
        {.kernel = kernel->name,
         .schedule = kernel->schedule,
         .blocks = blocks,
         .threads = threads,
         .dynamicSharedBytes = dynamicSharedBytes});
  return NORM_SUCCESS;
}
