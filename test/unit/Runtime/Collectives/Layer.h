//===- Layer.h - A layer's buffers, for tests of collectives ----*- C++ -*-===//

#ifndef NORM_TEST_UNIT_RUNTIME_COLLECTIVES_LAYER_H
#define NORM_TEST_UNIT_RUNTIME_COLLECTIVES_LAYER_H

#include "../HostDevice.h"
#include "Runtime/Collectives/Moments.h"

namespace mlir::norm::test {

/// Calls the collective as compiled code does. A device must be a HostDevice.
template <typename Float>
NormStatus allReduce(const NormContext &context, const char *layer,
                     runtime::Moments<Float> &local,
                     runtime::Moments<Float> &merged) {
  size_t statistics = local.mean.size();
  merged.mean.resize(statistics);
  merged.m2.resize(statistics);
  void *buffers[] = {&local.count,  local.mean.data(),  local.m2.data(),
                     &merged.count, merged.mean.data(), merged.m2.data()};
  if (context.device)
    for (void *&buffer : buffers)
      buffer = HostDevice::translate(buffer);
  return normRtAllReduceMoments(&context, context.world, layer, statistics,
                                8 * sizeof(Float), buffers);
}

} // namespace mlir::norm::test

#endif // NORM_TEST_UNIT_RUNTIME_COLLECTIVES_LAYER_H
