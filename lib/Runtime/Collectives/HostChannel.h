//===- HostChannel.h - Collectives through host memory ----------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_HOSTCHANNEL_H
#define NORM_LIB_RUNTIME_COLLECTIVES_HOSTCHANNEL_H

#include "Label.h"
#include "LentMemory.h"
#include "Runtime/Collectives/Communicator.h"

#include <map>

namespace mlir::norm::runtime {

/// Checks labels and bounds waits for any transport that can sum doubles and
/// gather bytes in host memory without blocking.
class HostChannel {
public:
  explicit HostChannel(const NormCommunicator &ranks) : ranks(ranks) {}
  HostChannel(const HostChannel &) = delete;
  HostChannel &operator=(const HostChannel &) = delete;
  virtual ~HostChannel();

  NormStatus exchange(const NormContext &context, const Collective &collective,
                      double **joined);
  NormStatus allGather(std::span<const std::byte> message, std::byte *joined,
                       const char *action);

protected:
  /// Starts to sum the ranks' messages. All ranks must get the same numbers.
  virtual NormStatus startAllReduce(std::span<const double> message,
                                    double *sum) = 0;
  /// Starts to join the ranks' messages in rank order.
  virtual NormStatus startAllGather(std::span<const std::byte> message,
                                    void *joined) = 0;
  /// Advances the collective that was last started.
  virtual NormStatus poll(bool &done) = 0;

  /// Waits for the collective that was last started, as NormCommunicator::wait
  /// does.
  NormStatus finish(const char *action);

  /// Whether a collective was given up. It cannot be cancelled, so no other can
  /// follow it.
  bool isBroken() const { return unfinished; }

private:
  struct Buffers {
    std::vector<double> sent;
    std::vector<double> received;
    std::vector<std::byte> sentBytes;
    std::vector<std::byte> receivedBytes;
  };

  void clearFrame();
  NormStatus post(const Collective &collective);
  NormStatus checkUsable() const;

  const NormCommunicator &ranks;
  /// The doubles that follow a frame's header.
  int64_t room = 0;
  /// For each gather, by its hash.
  std::map<uint64_t, LentMemory> rows;
  /// Kept between calls, so that only a frame's growth allocates.
  std::unique_ptr<Buffers> buffers = std::make_unique<Buffers>();
  bool unfinished = false;
};

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_HOSTCHANNEL_H
