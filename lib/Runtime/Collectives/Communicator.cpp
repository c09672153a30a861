//===- Communicator.cpp - A group of ranks --------------------------------===//

#include "Runtime/Collectives/Communicator.h"

#include "../Message.h"
#include "HostChannel.h"
#include "Runtime/Trace.h"
#include "StreamChannel.h"

#include <thread>

using namespace mlir::norm::runtime;
using namespace std::chrono_literals;

NormCommunicator::NormCommunicator(int rank, int size)
    : rank(rank), size(size) {}

NormCommunicator::~NormCommunicator() = default;

void NormCommunicator::setChannel(std::unique_ptr<HostChannel> channel) {
  host = std::move(channel);
}

void NormCommunicator::setChannel(std::unique_ptr<StreamChannel> channel) {
  stream = std::move(channel);
}

void NormCommunicator::setFeatureShape(std::span<const int64_t> sizes) {
  featureShape.clear();
  for (int64_t each : sizes)
    featureShape += (featureShape.empty() ? "" : "x") + std::to_string(each);
}

static NormStatus failWithoutHostChannel() {
  return fail("this communicator reaches only a GPU's memory; run on the GPU, "
              "or use MPI or Gloo");
}

NormStatus NormCommunicator::exchange(const NormContext &context,
                                      const NormMessage &message,
                                      double **joined) {
  Collective collective(message, joined != nullptr, layerName, layerNote,
                        featureShape);
  NormStatus status;
  if (stream && context.device && (!host || context.device->hasStreams()))
    status = stream->exchange(context, collective, joined);
  else if (host)
    status = host->exchange(context, collective, joined);
  else
    status = failWithoutHostChannel();
  if (failed(status))
    return failWith("cannot synchronize ", collective.layer, ": ",
                    normGetLastError());

  if (context.trace) {
    ++context.trace->collectives;
    context.trace->collectiveBytes +=
        collective.getRoom(size) * int64_t{sizeof(double)};
  }
  return NORM_SUCCESS;
}

NormStatus NormCommunicator::allGather(std::span<const std::byte> message,
                                       std::byte *joined) {
  return host ? host->allGather(message, joined, "send its message")
              : failWithoutHostChannel();
}

NormStatus NormCommunicator::synchronize() {
  return stream ? stream->synchronize() : NORM_SUCCESS;
}

NormStatus NormCommunicator::failAfterTimeout(const char *action) const {
  return failWith("rank ", rank, " of ", size, " waited ", timeout.count(),
                  " s for the others; make every rank ", action,
                  ", or raise the timeout");
}

NormStatus NormCommunicator::wait(const std::function<NormStatus(bool &)> &poll,
                                  const char *action) const {
  auto start = std::chrono::steady_clock::now();
  Seconds lastAsked{0};
  while (true) {
    bool done = false;
    if (failed(poll(done)))
      return NORM_FAILURE;
    if (done)
      return NORM_SUCCESS;

    Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited >= timeout)
      return failAfterTimeout(action);
    if (interrupt && waited - lastAsked >= 50ms) {
      lastAsked = waited;
      if (interrupt())
        return fail("the wait for the other ranks was interrupted");
    }
    // The rank that is late may need this core. Yielding keeps a short wait
    // short, and sleeping keeps a long one cheap.
    if (waited < 1ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(100us);
  }
}

int32_t normRtCountRanks(const NormCommunicator *communicator) {
  return communicator ? communicator->getSize() : 1;
}

NormStatus normRtAllReduce(const NormContext *context,
                           NormCommunicator *communicator,
                           const NormMessage *message) {
  if (normRtCountRanks(communicator) == 1)
    return NORM_SUCCESS;
  return communicator->exchange(*context, *message, /*joined=*/nullptr);
}

NormStatus normRtAllGather(const NormContext *context,
                           NormCommunicator *communicator,
                           const NormMessage *message, double **joined) {
  *joined = message->data;
  if (normRtCountRanks(communicator) == 1)
    return NORM_SUCCESS;
  return communicator->exchange(*context, *message, joined);
}
