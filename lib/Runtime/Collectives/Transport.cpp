//===- Transport.cpp - Ranks that the caller connects ---------------------===//

#include "Runtime/Collectives/Transport.h"

#include "../Message.h"
#include "HostChannel.h"
#include "StreamChannel.h"

#include <algorithm>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

static NormStatus toStatus(const char *reason) {
  return reason ? fail(reason) : NORM_SUCCESS;
}

namespace {
class HostCallbacks final : public HostChannel {
public:
  HostCallbacks(const NormCommunicator &ranks, const NormTransport &transport)
      : HostChannel(ranks), transport(transport) {}

private:
  NormStatus startAllReduce(std::span<const double> message,
                            double *sum) override {
    std::ranges::copy(message, sum);
    return toStatus(
        transport.startAllReduce(transport.user, sum, std::ssize(message)));
  }
  NormStatus startAllGather(std::span<const std::byte> message,
                            void *joined) override {
    return toStatus(transport.startAllGather(transport.user, message.data(),
                                             joined, std::ssize(message)));
  }
  NormStatus poll(bool &done) override {
    return toStatus(transport.poll(transport.user, &done));
  }

  NormTransport transport;
};

class StreamCallbacks final : public StreamChannel {
public:
  StreamCallbacks(const NormCommunicator &ranks, const NormTransport &transport)
      : StreamChannel(ranks), transport(transport) {}

private:
  NormStatus enqueueAllReduce(double *values, int64_t count,
                              void *stream) override {
    return toStatus(
        transport.enqueueAllReduce(transport.user, values, count, stream));
  }
  NormStatus enqueueAllGather(const void *message, void *joined, int64_t bytes,
                              void *stream) override {
    return toStatus(transport.enqueueAllGather(transport.user, message, joined,
                                               bytes, stream));
  }

  NormTransport transport;
};
} // namespace

static NormStatus check(const NormTransport &transport) {
  if (transport.size != sizeof transport)
    return failWith("the transport's size is ", transport.size,
                    "; set it to sizeof(NormTransport), which is ",
                    sizeof transport);
  if (transport.rank < 0 || transport.rank >= transport.ranks)
    return failWith("there is no rank ", transport.rank, " among ",
                    transport.ranks, "; ranks count from 0");
  bool onHost = transport.startAllReduce, onStream = transport.enqueueAllReduce;
  if (!(onHost || onStream) || onHost != bool(transport.startAllGather) ||
      onHost != bool(transport.poll) ||
      onStream != bool(transport.enqueueAllGather))
    return fail("the transport lacks a function; give it the three for the "
                "host, the two for streams, or all five");
  return NORM_SUCCESS;
}

std::unique_ptr<NormCommunicator>
runtime::openTransport(const NormTransport &transport) {
  if (failed(check(transport)))
    return nullptr;
  auto ranks =
      std::make_unique<NormCommunicator>(transport.rank, transport.ranks);
  if (transport.startAllReduce)
    ranks->setChannel(std::make_unique<HostCallbacks>(*ranks, transport));
  if (transport.enqueueAllReduce)
    ranks->setChannel(std::make_unique<StreamCallbacks>(*ranks, transport));
  return ranks;
}
