//===- Communicator.h - A group of ranks ------------------------*- C++ -*-===//

#ifndef NORM_RUNTIME_COLLECTIVES_COMMUNICATOR_H
#define NORM_RUNTIME_COLLECTIVES_COMMUNICATOR_H

#include "norm-c/Runtime.h"

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace mlir::norm::runtime {

using Seconds = std::chrono::duration<double>;

inline constexpr Seconds kDefaultTimeout{600};

/// Moments in the memory of the context's device, or of the host if it has
/// none: one int64_t, and two arrays with a float per statistic.
struct MomentBuffers {
  void *count;
  void *mean;
  /// The sum of squared deviations from the mean.
  void *m2;
};

/// One layer's call of `norm.all_reduce`. `merged` may alias `local`.
struct MomentsRequest {
  std::string_view layer;
  int64_t statistics;
  /// The width of the floats: 32 or 64.
  int64_t bits;
  MomentBuffers local;
  MomentBuffers merged;
};

} // namespace mlir::norm::runtime

/// Every rank must make the same calls in the same order, from one thread at a
/// time.
struct NormCommunicator {
  NormCommunicator() = default;
  NormCommunicator(const NormCommunicator &) = delete;
  NormCommunicator &operator=(const NormCommunicator &) = delete;
  virtual ~NormCommunicator() = default;

  virtual int getRank() const = 0;
  virtual int getSize() const = 0;

  /// How long a collective waits for the other ranks.
  mlir::norm::runtime::Seconds getTimeout() const { return timeout; }
  void setTimeout(mlir::norm::runtime::Seconds value) { timeout = value; }

  /// Unless it is empty, this stands in for each layer's source location.
  const std::string &getLayerName() const { return layerName; }
  void setLayerName(std::string_view name) { layerName = name; }

  /// Gives every rank the moments of all ranks' data, with the same bits. A
  /// failure sets the last error.
  virtual NormStatus
  allReduceMoments(const NormContext &context,
                   const mlir::norm::runtime::MomentsRequest &request) = 0;

  /// Writes the ranks' messages to `joined`, in rank order. They have one size
  /// and are in host memory. A failure sets the last error.
  virtual NormStatus allGather(std::span<const std::byte> message,
                               std::byte *joined) = 0;

private:
  mlir::norm::runtime::Seconds timeout = mlir::norm::runtime::kDefaultTimeout;
  std::string layerName;
};

#endif // NORM_RUNTIME_COLLECTIVES_COMMUNICATOR_H
