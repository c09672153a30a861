//===- AllReduce.cpp - The collective that compiled code calls ------------===//

#include "../Message.h"
#include "Transfer.h"
#include "norm/Runtime/ABI.h"
#include "norm/Runtime/Collectives/Communicator.h"

#include <algorithm>
#include <array>

using namespace mlir::norm::runtime;

static NormStatus copy(const NormContext &context, void *to, const void *from,
                       size_t bytes) {
  if (to == from)
    return NORM_SUCCESS;
  std::array<char, 16384> staging;
  for (size_t done = 0; done < bytes; done += staging.size()) {
    size_t part = std::min(staging.size(), bytes - done);
    if (failed(download(context, staging.data(),
                        static_cast<const char *>(from) + done, part)) ||
        failed(upload(context, static_cast<char *>(to) + done, staging.data(),
                      part)))
      return NORM_FAILURE;
  }
  return NORM_SUCCESS;
}

/// A rank on its own already has the merged moments.
static NormStatus keepMoments(const NormContext &context,
                              const MomentsRequest &request) {
  const MomentBuffers &from = request.local;
  const MomentBuffers &to = request.merged;
  size_t bytes = request.statistics * (request.bits / 8);
  if (failed(copy(context, to.count, from.count, sizeof(int64_t))) ||
      failed(copy(context, to.mean, from.mean, bytes)))
    return NORM_FAILURE;
  return copy(context, to.m2, from.m2, bytes);
}

NormStatus normRtAllReduceMoments(const NormContext *context,
                                  NormCommunicator *communicator,
                                  const char *layer, int64_t statistics,
                                  int64_t bits, void **buffers) {
  bool isNamed = communicator && !communicator->getLayerName().empty();
  if (isNamed)
    layer = communicator->getLayerName().c_str();
  MomentsRequest request{.layer = layer,
                         .statistics = statistics,
                         .bits = bits,
                         .local = {buffers[0], buffers[1], buffers[2]},
                         .merged = {buffers[3], buffers[4], buffers[5]}};
  bool alone = !communicator || communicator->getSize() == 1;
  if (failed(alone ? keepMoments(*context, request)
                   : communicator->allReduceMoments(*context, request)))
    return failWith("cannot synchronize the layer ", isNamed ? "'" : "at ",
                    layer, isNamed ? "': " : ": ", normGetLastError());
  return NORM_SUCCESS;
}
