//===- Label.h - What a message says about itself ---------------*- C++ -*-===//
//
// Ranks that post collectives of different kinds or lengths hang, abort or
// corrupt memory, and none knows beforehand which layer the others are in. So
// every message travels in a frame: an all-reduce of a header and of room for
// the longest message on which the communicator's ranks have agreed so far. A
// gather is a sum too, in which each rank fills only its own row.
//
// The header holds the message's label as small whole numbers, whose sums are
// exact. The ranks agree if each sum is their number times the rank's own term.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_LIB_RUNTIME_COLLECTIVES_LABEL_H
#define NORM_LIB_RUNTIME_COLLECTIVES_LABEL_H

#include "Runtime/ABI.h"

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace mlir::norm::runtime {

/// One call of a collective.
struct Collective {
  /// Unless they are empty, `name` stands in for the message's location, and
  /// `shape` for the first shape in its contents. `note` follows the name.
  Collective(const NormMessage &message, bool gathers, std::string_view name,
             std::string_view note, std::string_view shape);

  /// The doubles that it takes in a frame, and those that precede this rank's.
  int64_t getRoom(int ranks) const {
    return message.length * (gathers ? ranks : 1);
  }
  int64_t getOffset(int rank) const {
    return gathers ? message.length * rank : 0;
  }

  const NormMessage &message;
  bool gathers;
  /// The layer as errors call it, and as all ranks must call it.
  std::string layer, identity;
  std::string contents;
  /// Of all that the ranks must agree on.
  uint64_t hash;
};

/// A collective as the ranks tell each other of it, at a size that is always
/// alike. Long texts lose their middle.
class Label {
public:
  static constexpr size_t kWords = 96;

  Label() = default;
  /// `layer` is one of the collective's two texts for it.
  Label(const Collective &collective, std::string_view layer);

  std::array<double, kWords> toWords() const;

  /// From the sums of the `ranks`' words, the label of those that differ from
  /// this one, if they all have the same.
  std::optional<Label> findOther(std::span<const double> sums, int ranks) const;

  /// Fails with what differs. The other arguments say who has each label.
  NormStatus failBeside(const Label &other, std::string_view owner,
                        std::string_view otherOwner) const;
  /// The same, where the others' labels are not known.
  NormStatus failAlone(std::string_view owner) const;
  /// The same, for the first of all ranks' labels that differs from rank 0's,
  /// or for `rank`'s if that does.
  static NormStatus failAmong(std::span<const Label> all, int rank);

private:
  uint32_t computeSeal() const;

  uint64_t hash = 0, layerHash = 0;
  /// A checksum, by which findOther knows a label from a mixture of several.
  uint32_t seal = 0;
  uint32_t isMoments = 0;
  std::array<char, 232> layer = {};
  std::array<char, 128> contents = {};
};

/// Whether `sums` are those of `ranks` that all sent `words`.
bool isUnanimous(std::span<const double> words, const double *sums, int ranks);

/// Adds what is no part of any message to the trace, if there is one.
void traceOverhead(NormTrace *trace, int64_t messages, int64_t doubles);

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_COLLECTIVES_LABEL_H
