//===- HostCommunicator.h - Collectives through host memory -----*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_HOSTCOMMUNICATOR_H
#define NORM_LIB_RUNTIME_COLLECTIVES_HOSTCOMMUNICATOR_H

#include "Moments.h"
#include "norm/Runtime/Collectives/Communicator.h"

#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace mlir::norm::runtime {

/// Merges moments, checks sizes and bounds waits for any transport that can sum
/// doubles and gather bytes in host memory without blocking.
class HostCommunicator : public NormCommunicator {
public:
  ~HostCommunicator() override;

  NormStatus allReduceMoments(const NormContext &context,
                              const MomentsRequest &request) final;
  NormStatus allGather(std::span<const std::byte> message,
                       std::byte *joined) final;

protected:
  /// Starts to sum the ranks' messages. All ranks must get the same numbers.
  virtual NormStatus startAllReduce(std::span<const double> message,
                                    double *sum) = 0;
  /// Starts to join the ranks' messages in rank order.
  virtual NormStatus startAllGather(std::span<const std::byte> message,
                                    void *joined) = 0;
  /// Advances the collective that was last started.
  virtual NormStatus poll(bool &done) = 0;

  /// Waits for the collective that was last started. On a timeout, the message
  /// tells the user to make every rank do `action`.
  NormStatus finish(const char *action);

  /// Whether a collective was given up. It cannot be cancelled, so no other can
  /// follow it.
  bool isBroken() const { return unfinished; }

private:
  struct LayerSize {
    int64_t statistics;
    int64_t bits;
    bool operator==(const LayerSize &) const = default;
  };

  struct Messages {
    std::vector<double> sent;
    std::vector<double> received;
    std::vector<std::byte> sentBytes;
    std::vector<std::byte> receivedBytes;
  };

  enum class Collective { AllReduce, AllGather };

  static Collective getCollective(LayerSize size);

  template <typename Float>
  NormStatus allReduce(const NormContext &context,
                       const MomentsRequest &request, Moments<Float> &moments);
  template <typename Float>
  NormStatus exchangeMoments(const MomentsRequest &request,
                             const Moments<Float> &moments, NormTrace *trace);
  NormStatus checkSize(LayerSize size);
  bool receivedResizeNotice() const;
  NormStatus exchange(Collective collective);
  NormStatus checkUsable() const;

  /// Layers go by their text and not its address: uneven ranks may compile a
  /// layer again at different times, and must still agree on when to check.
  std::map<std::string, LayerSize, std::less<>> agreedSizes;

  /// Kept between calls, so that only a layer's first call allocates.
  Moments<float> floatMoments;
  Moments<double> doubleMoments;
  std::unique_ptr<Messages> messages = std::make_unique<Messages>();

  bool unfinished = false;
};

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_HOSTCOMMUNICATOR_H
