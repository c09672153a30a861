//===- HostCommunicator.cpp - Collectives through host memory -------------===//
//
// Ranks that post messages of different lengths hang or corrupt memory, so a
// layer's moments only ever travel at a size on which the ranks have agreed.
// They agree in the layer's first call. A rank whose size changes later cannot
// just ask again, because its peers may not have changed. It posts a resize
// notice, a message of the agreed length whose count is NaN, and on seeing
// that all ranks agree anew.
//
//===----------------------------------------------------------------------===//

#include "HostCommunicator.h"

#include "../Message.h"
#include "Transfer.h"
#include "norm/Runtime/Trace.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <thread>
#include <tuple>

using namespace mlir::norm::runtime;
using namespace std::chrono_literals;

template <typename Float>
static NormStatus readLocal(const NormContext &context,
                            const MomentsRequest &request,
                            Moments<Float> &moments) {
  moments.mean.resize(request.statistics);
  moments.m2.resize(request.statistics);
  size_t bytes = request.statistics * sizeof(Float);
  const MomentBuffers &from = request.local;
  if (failed(download(context, &moments.count, from.count, sizeof(int64_t))) ||
      failed(download(context, moments.mean.data(), from.mean, bytes)))
    return NORM_FAILURE;
  return download(context, moments.m2.data(), from.m2, bytes);
}

template <typename Float>
static NormStatus writeMerged(const NormContext &context,
                              const MomentsRequest &request,
                              const Moments<Float> &moments) {
  size_t bytes = request.statistics * sizeof(Float);
  const MomentBuffers &to = request.merged;
  if (failed(upload(context, to.count, &moments.count, sizeof(int64_t))) ||
      failed(upload(context, to.mean, moments.mean.data(), bytes)))
    return NORM_FAILURE;
  return upload(context, to.m2, moments.m2.data(), bytes);
}

static int64_t countBytes(const std::vector<double> &message) {
  return message.size() * sizeof(double);
}

static void traceSizeCheck(NormTrace *trace,
                           const std::vector<double> &received) {
  if (!trace)
    return;
  ++trace->sizeChecks;
  trace->sizeCheckBytes += countBytes(received);
}

HostCommunicator::~HostCommunicator() {
  // A late rank may yet complete the collective, into these buffers.
  if (unfinished)
    std::ignore = messages.release();
}

NormStatus HostCommunicator::checkUsable() const {
  if (unfinished)
    return fail("an earlier collective on this communicator never finished; "
                "restart the ranks");
  return NORM_SUCCESS;
}

NormStatus HostCommunicator::allGather(std::span<const std::byte> message,
                                       std::byte *joined) {
  if (failed(checkUsable()))
    return NORM_FAILURE;
  messages->sentBytes.assign(message.begin(), message.end());
  messages->receivedBytes.resize(message.size() * getSize());
  if (failed(startAllGather(messages->sentBytes,
                            messages->receivedBytes.data())) ||
      failed(finish("send its message")))
    return NORM_FAILURE;
  std::ranges::copy(messages->receivedBytes, joined);
  return NORM_SUCCESS;
}

NormStatus HostCommunicator::allReduceMoments(const NormContext &context,
                                              const MomentsRequest &request) {
  if (failed(checkUsable()))
    return NORM_FAILURE;
  return request.bits == 32 ? allReduce(context, request, floatMoments)
                            : allReduce(context, request, doubleMoments);
}

template <typename Float>
NormStatus HostCommunicator::allReduce(const NormContext &context,
                                       const MomentsRequest &request,
                                       Moments<Float> &moments) {
  if (failed(readLocal(context, request, moments)) ||
      failed(exchangeMoments(request, moments, context.trace)))
    return NORM_FAILURE;
  if (context.trace) {
    ++context.trace->collectives;
    context.trace->collectiveBytes += countBytes(messages->received);
  }
  merge(messages->received, getSize(), moments);
  return writeMerged(context, request, moments);
}

template <typename Float>
NormStatus HostCommunicator::exchangeMoments(const MomentsRequest &request,
                                             const Moments<Float> &moments,
                                             NormTrace *trace) {
  LayerSize size{request.statistics, request.bits};
  if (auto known = agreedSizes.find(request.layer);
      known != agreedSizes.end()) {
    LayerSize agreed = known->second;
    if (size == agreed)
      pack(moments, messages->sent);
    else
      messages->sent.assign(getMessageLength(agreed.statistics, agreed.bits),
                            std::numeric_limits<double>::quiet_NaN());
    if (failed(exchange(getCollective(agreed))))
      return NORM_FAILURE;
    if (!receivedResizeNotice())
      return NORM_SUCCESS;
    traceSizeCheck(trace, messages->received);
  }

  if (failed(checkSize(size)))
    return NORM_FAILURE;
  traceSizeCheck(trace, messages->received);
  agreedSizes.insert_or_assign(std::string(request.layer), size);
  pack(moments, messages->sent);
  return exchange(getCollective(size));
}

HostCommunicator::Collective HostCommunicator::getCollective(LayerSize size) {
  return size.bits == 32 ? Collective::AllReduce : Collective::AllGather;
}

bool HostCommunicator::receivedResizeNotice() const {
  const std::vector<double> &sent = messages->sent;
  const std::vector<double> &received = messages->received;
  for (size_t start = 0; start < received.size(); start += sent.size())
    if (std::isnan(received[start]))
      return true;
  return false;
}

NormStatus HostCommunicator::checkSize(LayerSize size) {
  messages->sent = {static_cast<double>(size.statistics),
                    static_cast<double>(size.bits)};
  if (failed(exchange(Collective::AllGather)))
    return NORM_FAILURE;

  auto sizeOf = [&](int rank) {
    return LayerSize{static_cast<int64_t>(messages->received[2 * rank]),
                     static_cast<int64_t>(messages->received[2 * rank + 1])};
  };
  LayerSize first = sizeOf(0);
  for (int rank = 1; rank < getSize(); ++rank)
    if (LayerSize other = sizeOf(rank); other != first)
      return failWith("rank 0 has ", first.statistics, " f", first.bits,
                      " statistics and rank ", rank, " has ", other.statistics,
                      " f", other.bits,
                      " statistics; give every rank the same feature sizes "
                      "and type");
  return NORM_SUCCESS;
}

NormStatus HostCommunicator::exchange(Collective collective) {
  std::span<const double> sent = messages->sent;
  std::vector<double> &received = messages->received;
  bool sums = collective == Collective::AllReduce;
  received.resize(sent.size() * (sums ? 1 : getSize()));
  if (failed(sums ? startAllReduce(sent, received.data())
                  : startAllGather(std::as_bytes(sent), received.data())))
    return NORM_FAILURE;
  return finish("call this layer");
}

NormStatus HostCommunicator::finish(const char *action) {
  unfinished = true;
  auto start = std::chrono::steady_clock::now();
  while (true) {
    bool done = false;
    if (failed(poll(done)))
      return NORM_FAILURE;
    if (done) {
      unfinished = false;
      return NORM_SUCCESS;
    }

    Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited >= getTimeout())
      return failWith("rank ", getRank(), " of ", getSize(), " waited ",
                      getTimeout().count(),
                      " s for the others; make every rank ", action,
                      ", or raise the timeout");
    // The rank that is late may need this core. Yielding keeps a short wait
    // short, and sleeping keeps a long one cheap.
    if (waited < 1ms)
      std::this_thread::yield();
    else
      std::this_thread::sleep_for(100us);
  }
}
