//===- Communicator.h - A group of ranks ------------------------*- C++ -*-===//

#ifndef NORM_RUNTIME_COLLECTIVES_COMMUNICATOR_H
#define NORM_RUNTIME_COLLECTIVES_COMMUNICATOR_H

#include "Runtime/ABI.h"

#include <chrono>
#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>

namespace mlir::norm::runtime {

using Seconds = std::chrono::duration<double>;

inline constexpr Seconds kDefaultTimeout{600};

class HostChannel;
class StreamChannel;

} // namespace mlir::norm::runtime

/// Every rank must make the same calls in the same order, from one thread at a
/// time. Every method that fails also sets the last error.
struct NormCommunicator {
  using Seconds = mlir::norm::runtime::Seconds;

  NormCommunicator(int rank, int size);
  NormCommunicator(const NormCommunicator &) = delete;
  NormCommunicator &operator=(const NormCommunicator &) = delete;
  ~NormCommunicator();

  int getRank() const { return rank; }
  int getSize() const { return size; }

  /// A real GPU's messages stay on its stream if there is a channel for that.
  /// All others prefer the host's channel.
  void setChannel(std::unique_ptr<mlir::norm::runtime::HostChannel> channel);
  void setChannel(std::unique_ptr<mlir::norm::runtime::StreamChannel> channel);

  /// How long a collective waits for the other ranks.
  Seconds getTimeout() const { return timeout; }
  void setTimeout(Seconds value) { timeout = value; }

  /// A long wait asks `shouldStop` now and then whether to give up.
  void setInterrupt(std::function<bool()> shouldStop) {
    interrupt = std::move(shouldStop);
  }

  /// Unless it is empty, this stands in for each layer's source location.
  void setLayerName(std::string_view name) { layerName = name; }
  /// Tells apart the layers that have one name.
  void setLayerNote(std::string_view note) { layerNote = note; }
  /// Unless it is empty, this stands in for the shape of a layer's statistics.
  void setFeatureShape(std::span<const int64_t> sizes);

  /// normRtAllGather, or normRtAllReduce if `joined` is null.
  NormStatus exchange(const NormContext &context, const NormMessage &message,
                      double **joined);

  /// Writes the ranks' messages to `joined`, in rank order. They have one size
  /// and are in host memory.
  NormStatus allGather(std::span<const std::byte> message, std::byte *joined);

  /// Waits for the collectives that are on a stream, within the timeout.
  NormStatus synchronize();

  /// For channels: calls `poll` until it sets its argument. On a timeout, the
  /// message tells the user to make every rank do `action`.
  NormStatus wait(const std::function<NormStatus(bool &)> &poll,
                  const char *action) const;
  NormStatus failAfterTimeout(const char *action) const;

private:
  int rank, size;
  Seconds timeout = mlir::norm::runtime::kDefaultTimeout;
  std::function<bool()> interrupt;
  std::string layerName, layerNote, featureShape;
  std::unique_ptr<mlir::norm::runtime::HostChannel> host;
  std::unique_ptr<mlir::norm::runtime::StreamChannel> stream;
};

#endif // NORM_RUNTIME_COLLECTIVES_COMMUNICATOR_H
