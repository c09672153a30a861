//===- HostChannel.cpp - Collectives through host memory ------------------===//
//
// Ranks that post messages of different lengths hang, abort or corrupt memory,
// so a layer's messages only ever travel in a format on which the ranks have
// agreed. They agree in the layer's first call. A rank whose format changes
// later cannot just ask again, because its peers' may not have changed. It
// posts a resize notice, a message of the agreed length that starts with NaN,
// and on seeing that all ranks agree anew. A sum that really is NaN is taken
// for a notice too, which costs two messages and changes no result.
//
//===----------------------------------------------------------------------===//

#include "HostChannel.h"

#include "../Message.h"
#include "Transfer.h"
#include "norm/Runtime/Trace.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>

using namespace mlir::norm::runtime;

static constexpr const char *kCall = "call this layer";

HostChannel::~HostChannel() {
  // A late rank may yet complete the collective, into these buffers.
  if (unfinished)
    std::ignore = buffers.release();
}

NormStatus HostChannel::checkUsable() const {
  if (unfinished)
    return fail("an earlier collective on this communicator never finished; "
                "restart the ranks");
  return NORM_SUCCESS;
}

NormStatus HostChannel::allGather(std::span<const std::byte> message,
                                  std::byte *joined, const char *action) {
  if (failed(checkUsable()))
    return NORM_FAILURE;
  buffers->sentBytes.assign(message.begin(), message.end());
  buffers->receivedBytes.resize(message.size() * ranks.getSize());
  if (failed(
          startAllGather(buffers->sentBytes, buffers->receivedBytes.data())) ||
      failed(finish(action)))
    return NORM_FAILURE;
  std::ranges::copy(buffers->receivedBytes, joined);
  return NORM_SUCCESS;
}

NormStatus HostChannel::exchange(const NormContext &context,
                                 std::string_view name,
                                 const NormMessage &message, double **joined) {
  Layer &layer = layers.get(name, message);
  if (failed(checkUsable()) ||
      failed(send(context, layer, message, joined != nullptr)))
    return NORM_FAILURE;
  size_t bytes = message.length * sizeof(double);
  void *result = message.data;
  if (joined) {
    bytes *= ranks.getSize();
    if (failed(layer.joined.get(context.device, bytes, &result)))
      return NORM_FAILURE;
    *joined = static_cast<double *>(result);
  }
  return upload(context, result, buffers->received.data(), bytes);
}

NormStatus HostChannel::send(const NormContext &context, Layer &layer,
                             const NormMessage &message, bool gathers) {
  if (!layer.agreed.empty()) {
    const Format &agreed = layer.agreed.front();
    if (!agreed.fits(message))
      buffers->sent.assign(std::max<int64_t>(agreed.length, 1),
                           std::numeric_limits<double>::quiet_NaN());
    else if (failed(read(context, message)))
      return NORM_FAILURE;
    if (failed(post(agreed.gathers)))
      return NORM_FAILURE;
    if (!receivedResizeNotice())
      return NORM_SUCCESS;
    if (context.trace) {
      ++context.trace->sizeChecks;
      context.trace->sizeCheckBytes +=
          std::ssize(buffers->received) * int64_t{sizeof(double)};
    }
  }

  Description own(message);
  std::vector<Description> all(ranks.getSize());
  if (failed(allGather(std::as_bytes(std::span(&own, 1)),
                       std::as_writable_bytes(std::span(all)).data(), kCall)) ||
      failed(checkAgreement(all, context.trace)))
    return NORM_FAILURE;
  layer.agreed = {Format(message, gathers)};
  if (failed(read(context, message)))
    return NORM_FAILURE;
  return post(gathers);
}

NormStatus HostChannel::read(const NormContext &context,
                             const NormMessage &message) {
  // Even an empty message must have room for a notice.
  buffers->sent.assign(std::max<int64_t>(message.length, 1), 0);
  return download(context, buffers->sent.data(), message.data,
                  message.length * sizeof(double));
}

bool HostChannel::receivedResizeNotice() const {
  const std::vector<double> &received = buffers->received;
  for (size_t start = 0; start < received.size(); start += buffers->sent.size())
    if (std::isnan(received[start]))
      return true;
  return false;
}

NormStatus HostChannel::post(bool gathers) {
  std::span<const double> sent = buffers->sent;
  std::vector<double> &received = buffers->received;
  received.resize(sent.size() * (gathers ? ranks.getSize() : 1));
  if (failed(gathers ? startAllGather(std::as_bytes(sent), received.data())
                     : startAllReduce(sent, received.data())))
    return NORM_FAILURE;
  return finish(kCall);
}

NormStatus HostChannel::finish(const char *action) {
  NormStatus status =
      ranks.wait([this](bool &done) { return poll(done); }, action);
  unfinished = failed(status);
  return status;
}
