//===- History.h - Finding races and unwritten reads ------------*- C++ -*-===//
//
// Two accesses are ordered if one thread makes both, or if a barrier of their
// block or the end of a launch lies between them. Blocks run one after another,
// so a single clock that ticks at each launch, block and barrier tells which
// case holds. One word per location then finds every race, in whatever order
// the threads ran.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_SIM_HISTORY_H
#define NORM_LIB_RUNTIME_SIM_HISTORY_H

#include <cstdint>

namespace mlir::norm::sim {

/// The times that divide the past, as one kind of memory sees it.
struct Epochs {
  /// What was written before this is gone.
  uint64_t birth;
  uint64_t launch;
  uint64_t block;
  /// The present, which began with the block or at its latest barrier.
  uint64_t phase;
};

/// What a later access needs to know of the accesses to one location.
class History {
public:
  /// Launches come after this time.
  static constexpr uint64_t kHostTime = 1;

  static History getUnwritten() { return History(0); }
  static History getWrittenByHost() { return History(stamp(kHostTime, 0)); }

  /// Records a read, unless it races or finds nothing written.
  bool tryRead(uint64_t thread, const Epochs &epochs) {
    uint64_t time = getTime();
    if (time < epochs.birth)
      return false;
    if (time < epochs.launch) {
      bits = stamp(epochs.phase, thread);
    } else if (time < epochs.block) {
      // The other block's read stays on record: it races with any later write.
      return !isWrittenByBlock();
    } else if (time < epochs.phase) {
      bits = stamp(epochs.phase, thread) | (bits & kWrittenByBlock);
    } else if (thread != getThread()) {
      if (isWrittenInPhase())
        return false;
      if (!(bits & kHasSecondReader))
        bits |= kHasSecondReader | thread << kSecondReaderShift;
    }
    return true;
  }

  /// Records a write, unless it races.
  bool tryWrite(uint64_t thread, const Epochs &epochs) {
    uint64_t time = getTime();
    if (time >= epochs.launch && time < epochs.block)
      return false;
    if (time == epochs.phase &&
        (thread != getThread() || (bits & kHasSecondReader)))
      return false;
    bits = stamp(epochs.phase, thread) | kWrittenByBlock | kWrittenInPhase;
    return true;
  }

  /// The phase of the access on record.
  uint64_t getTime() const { return bits >> kTimeShift; }
  bool isWritten() const { return bits != 0; }
  bool isWrittenByBlock() const { return bits & kWrittenByBlock; }
  bool isWrittenInPhase() const { return bits & kWrittenInPhase; }

  /// A thread that `thread` races with, given that it is one of its own block.
  uint64_t getRival(uint64_t thread) const {
    return thread != getThread() ? getThread()
                                 : bits >> kSecondReaderShift & kThreadMask;
  }

private:
  static constexpr uint64_t kWrittenByBlock = 1;
  static constexpr uint64_t kWrittenInPhase = 2;
  static constexpr uint64_t kHasSecondReader = 4;
  static constexpr int kThreadBits = 10;
  static constexpr uint64_t kThreadMask = (1 << kThreadBits) - 1;
  static constexpr int kSecondReaderShift = 3;
  static constexpr int kThreadShift = kSecondReaderShift + kThreadBits;
  static constexpr int kTimeShift = kThreadShift + kThreadBits;

  explicit History(uint64_t bits) : bits(bits) {}

  static uint64_t stamp(uint64_t time, uint64_t thread) {
    return time << kTimeShift | thread << kThreadShift;
  }
  uint64_t getThread() const { return bits >> kThreadShift & kThreadMask; }

  uint64_t bits;
};

} // namespace mlir::norm::sim

#endif // NORM_LIB_RUNTIME_SIM_HISTORY_H
