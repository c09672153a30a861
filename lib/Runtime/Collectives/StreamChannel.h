//===- StreamChannel.h - Collectives on a GPU's stream ----------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_STREAMCHANNEL_H
#define NORM_LIB_RUNTIME_COLLECTIVES_STREAMCHANNEL_H

#include "Label.h"
#include "LentMemory.h"
#include "Runtime/Collectives/Communicator.h"

#include <map>

namespace mlir::norm::runtime {

/// Checks labels and watches for failures, for any transport that enqueues its
/// collectives. Only a layer's first call at a size allocates or waits.
class StreamChannel {
public:
  explicit StreamChannel(const NormCommunicator &ranks) : ranks(ranks) {}
  StreamChannel(const StreamChannel &) = delete;
  StreamChannel &operator=(const StreamChannel &) = delete;
  virtual ~StreamChannel();

  NormStatus exchange(const NormContext &context, const Collective &collective,
                      double **joined);
  NormStatus synchronize();

protected:
  /// Sums in place. All ranks must get the same numbers.
  virtual NormStatus enqueueAllReduce(double *values, int64_t count,
                                      void *stream) = 0;
  virtual NormStatus enqueueAllGather(const void *message, void *joined,
                                      int64_t bytes, void *stream) = 0;
  /// Fails if a collective has failed since it was enqueued.
  virtual NormStatus checkHealth() { return NORM_SUCCESS; }
  /// Called once, after a failure, to end what is stuck on the stream.
  virtual void abandon() {}
  /// Waits for what is on the stream, unless that has failed.
  void drain();

  const NormCommunicator &ranks;

private:
  struct Header;

  /// A collective on which the ranks have agreed before.
  struct Layer {
    /// As errors call it.
    std::string name;
    Label label;
    /// What this rank sends, in pinned memory.
    Header *header = nullptr;
    /// The same on the device. A copy from the host would queue behind those of
    /// a data loader.
    double *headerOnDevice = nullptr;
    LentMemory rows;
    /// The frame's room at the time that a graph may have captured the layer.
    std::optional<int64_t> fixedRoom;
  };

  /// A collective that has not been seen to finish.
  struct Pending {
    void *event = nullptr;
    /// What this rank receives, in pinned memory.
    Header *sums = nullptr;
    const Layer *layer = nullptr;
    std::chrono::steady_clock::time_point since;
  };

  NormStatus bind(NormDevice &callDevice);
  NormStatus addHeader(Header *&header);
  NormStatus describe(const Collective &collective, Layer &layer, void *stream);
  NormStatus resizeFrame(int64_t newRoom, void *stream);
  NormStatus introduce(const NormContext &context,
                       const Collective &collective);
  NormStatus explain(const Collective &collective, void *stream);
  NormStatus send(const Collective &collective, const Layer &layer,
                  double *result, void *stream);
  NormStatus takeTurn(void *stream);
  NormStatus reduce(const Layer &layer, void *stream);
  NormStatus watch(const Layer &layer, void *stream);
  NormStatus inspect(const Pending &finished) const;
  NormStatus poll();
  NormStatus breakDown(const Layer *culprit);
  int64_t getRoom(const Layer &layer) const {
    return layer.fixedRoom.value_or(room);
  }
  Pending &getPending(size_t index) {
    return ring[(oldest + index) % ring.size()];
  }

  NormDevice *device = nullptr;
  std::weak_ptr<void> deviceLifetime;
  /// By their hashes. All ranks have the same ones.
  std::map<uint64_t, Layer> layers;
  /// Stands for a layer in its first call.
  Layer newcomer;

  LentMemory frames, labels, headers{/*isPinned=*/true}, headersOnDevice;
  std::span<Header> spareHeaders;
  /// On the device: a header, and then `room` doubles.
  double *frame = nullptr;
  int64_t room = 0;

  /// Where the frame was last used, and last used in a capture.
  struct Turn {
    void *stream = nullptr;
    void *event = nullptr;
  } lastTurn, capturedTurn;
  uint64_t lastCapture = 0;
  bool hasCaptured = false;

  std::array<Pending, 256> ring;
  size_t oldest = 0, pending = 0;
  /// Whether there has been a collective whose header the host does not see.
  bool hasUnwatched = false;
  const Layer *latest = nullptr;
  /// Once it is set, every call fails with it.
  std::string failure;
};

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_STREAMCHANNEL_H
