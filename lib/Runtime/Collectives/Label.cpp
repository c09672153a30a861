//===- Label.cpp - What a message says about itself -----------------------===//

#include "Label.h"

#include "../Message.h"
#include "Runtime/Trace.h"

#include <algorithm>
#include <bit>
#include <limits>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

using Words = std::array<uint32_t, Label::kWords>;

static constexpr const char *kRemedy =
    "; make every rank train the same layers, under the same names and in the "
    "same order, forward (which sends statistics) and backward (sums)";

/// FNV-1a, which unlike std::hash is the same in every process and library.
static uint64_t digest(std::string_view text,
                       uint64_t hash = 0xcbf29ce484222325) {
  for (unsigned char each : text)
    hash = (hash ^ each) * 0x100000001b3;
  return hash;
}

static std::string fillIn(const NormMessage &message, std::string_view shape) {
  std::string text;
  std::string_view rest = message.contents;
  const int64_t *size = message.sizes;
  for (size_t at = 0; (at = rest.find("{}")) != std::string_view::npos;) {
    text.append(rest.substr(0, at));
    rest.remove_prefix(at + 2);
    if (shape.empty()) {
      text.append(std::to_string(*size++));
      continue;
    }
    for (++size; rest.starts_with("x{}"); ++size)
      rest.remove_prefix(3);
    text.append(shape);
    shape = {};
  }
  return text.append(rest);
}

Collective::Collective(const NormMessage &message, bool gathers,
                       std::string_view name, std::string_view note,
                       std::string_view shape)
    : message(message), gathers(gathers), contents(fillIn(message, shape)) {
  if (name.empty()) {
    layer.assign("the layer at ").append(message.layer);
    identity.assign("the layer at ")
        .append(message.identity ? message.identity : message.layer);
  } else {
    identity = layer.assign("the layer '").append(name).append("'");
  }
  if (!note.empty())
    for (std::string *text : {&layer, &identity})
      text->append(" (").append(note).append(")");
  std::string format = std::to_string(message.length) + (gathers ? "g" : "s");
  hash = digest(format, digest(contents, digest(identity)));
}

template <size_t Size>
static void abridge(std::array<char, Size> &to, std::string_view text) {
  std::string kept(text);
  if (kept.size() >= Size) {
    // Both cuts go between the characters of UTF-8.
    size_t begin = Size / 2 - 2, end = kept.size() - begin;
    auto continues = [&](size_t at) { return (kept[at] & 0xc0) == 0x80; };
    while (begin > 0 && continues(begin))
      --begin;
    while (continues(end))
      ++end;
    kept.replace(begin, end - begin, "...");
  }
  std::ranges::copy(kept, to.begin());
}

/// A peer that is out of step may have sent anything, with no null to end it.
template <size_t Size>
static std::string_view spell(const std::array<char, Size> &text) {
  return {text.begin(), std::ranges::find(text, '\0')};
}

Label::Label(const Collective &collective, std::string_view layerText)
    : hash(collective.hash), layerHash(digest(collective.identity)),
      isMoments(collective.message.hasVerdict != 0) {
  abridge(layer, layerText);
  abridge(contents, collective.contents);
  seal = computeSeal();
}

uint32_t Label::computeSeal() const {
  Label unsealed = *this;
  unsealed.seal = 0;
  auto bytes = std::bit_cast<std::array<char, sizeof(Label)>>(unsealed);
  return digest({bytes.data(), bytes.size()}) >> 32;
}

std::array<double, Label::kWords> Label::toWords() const {
  std::array<double, kWords> words{};
  std::ranges::copy(std::bit_cast<Words>(*this), words.begin());
  return words;
}

std::optional<Label> Label::findOther(std::span<const double> sums,
                                      int ranks) const {
  std::array<double, kWords> own = toWords();
  for (int others = 1; others < ranks; ++others) {
    Words words{};
    for (size_t i = 0; i < kWords; ++i) {
      double word = (sums[i] - own[i] * (ranks - others)) / others;
      if (word >= 0 && word <= std::numeric_limits<uint32_t>::max())
        words[i] = static_cast<uint32_t>(word);
    }
    auto other = std::bit_cast<Label>(words);
    if (other.seal == other.computeSeal())
      return other;
  }
  return std::nullopt;
}

NormStatus Label::failBeside(const Label &other, std::string_view owner,
                             std::string_view otherOwner) const {
  if (layerHash == other.layerHash && isMoments == other.isMoments)
    return failWith(owner, " has ", spell(contents), " and ", otherOwner,
                    " has ", spell(other.contents),
                    "; give every rank the same feature sizes and type");
  return failWith(owner, " has ", spell(contents), " of ", spell(layer),
                  " and ", otherOwner, " has ", spell(other.contents), " of ",
                  spell(other.layer), kRemedy);
}

NormStatus Label::failAlone(std::string_view owner) const {
  return failWith(owner, " has ", spell(contents), " of ", spell(layer),
                  " and the others are in several layers", kRemedy);
}

NormStatus Label::failAmong(std::span<const Label> all, int rank) {
  auto differs = [&](const Label &each) { return each.hash != all[0].hash; };
  auto other = differs(all[rank]) ? all.begin() + rank
                                  : std::ranges::find_if(all, differs);
  if (other == all.end())
    return fail("the ranks' labels are alike, but not their sum; make the "
                "transport add every rank's values, in f64");
  return all[0].failBeside(*other, "rank 0",
                           "rank " + std::to_string(other - all.begin()));
}

bool runtime::isUnanimous(std::span<const double> words, const double *sums,
                          int ranks) {
  return std::equal(
      words.begin(), words.end(), sums,
      [ranks](double word, double sum) { return word * ranks == sum; });
}

void runtime::traceOverhead(NormTrace *trace, int64_t messages,
                            int64_t doubles) {
  if (!trace)
    return;
  trace->sizeChecks += messages;
  trace->sizeCheckBytes += doubles * int64_t{sizeof(double)};
}
