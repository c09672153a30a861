//===- Ranks.cpp - The processes that run one job -------------------------===//

#include "Ranks.h"

#include "Command.h"
#include "norm/Compiler/Executable.h"
#include "norm/Runtime/Collectives/MPI.h"
#include "norm/Support/MakeError.h"
#include "llvm/Support/Format.h"
#include "llvm/Support/MathExtras.h"

#include <cstring>
#include <vector>

using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;
using runtime::Seconds;

/// A communicator's one collective merges moments. Where all means are zero,
/// that adds up the ranks' m2, so each rank puts its message, as whole numbers,
/// into a stretch of m2 that the others leave zero.
static Expected<std::string> gather(NormCommunicator *communicator,
                                    StringRef message) {
  if (!communicator || message.empty())
    return message.str();
  std::vector<uint32_t> words(
      llvm::divideCeil(message.size(), sizeof(uint32_t)));
  std::memcpy(words.data(), message.data(), message.size());

  int64_t count = 1;
  std::vector<double> mean(words.size() * communicator->getSize());
  std::vector<double> m2(mean.size());
  llvm::copy(words, &m2[words.size() * communicator->getRank()]);
  runtime::MomentBuffers buffers{&count, mean.data(), m2.data()};
  if (Error error = toError(communicator->allReduceMoments(
          NormContext{}, {"norm-run", std::ssize(m2), 64, buffers, buffers})))
    return error;

  std::string joined;
  for (size_t start = 0; start < m2.size(); start += words.size()) {
    std::copy_n(&m2[start], words.size(), words.begin());
    joined.append(reinterpret_cast<const char *>(words.data()), message.size());
  }
  return joined;
}

Error Ranks::join() {
  if (!runtime::isLaunchedByMPI())
    return Error::success();
  world = runtime::openMPIWorld();
  if (world)
    control = runtime::openMPIWorld();
  isOutOfTouch = !control;
  return toError(control ? NORM_SUCCESS : NORM_FAILURE);
}

std::string Ranks::getLabel() const {
  return getSize() > 1 ? "rank " + std::to_string(getRank()) + ": " : "";
}

void Ranks::setTimeout(Seconds value) {
  timeout = value;
  if (world)
    world->setTimeout(value);
}

Expected<std::string> Ranks::allGather(StringRef message) {
  return gather(world.get(), message);
}

bool Ranks::agree(Error outcome) {
  bool failed = static_cast<bool>(outcome);
  if (control) {
    // A rank that failed does not wait long, since the others may be waiting
    // for it in a collective. Later ranks wait longer, so that the first to
    // give up ends the rest before they say the same.
    constexpr Seconds kGrace{2};
    control->setTimeout((failed ? kGrace : timeout) +
                        kGrace * std::min(getRank(), 15));
  }
  Expected<std::string> outcomes = gather(control.get(), failed ? "F" : "S");
  size_t firstFailure = getRank();
  if (outcomes) {
    firstFailure = outcomes->find('F');
  } else {
    llvm::consumeError(outcomes.takeError());
    isOutOfTouch = true;
    if (!failed)
      outcome =
          makeError("waited {0} s for the other ranks; raise --timeout if "
                    "they are only slow",
                    llvm::format("%g", timeout.count()));
  }

  if (firstFailure == static_cast<size_t>(getRank()))
    printError(makeError("{0}{1}", getLabel(), toString(std::move(outcome))));
  else
    llvm::consumeError(std::move(outcome));
  return firstFailure == std::string::npos;
}

int Ranks::leave(bool succeeded) {
  if (isOutOfTouch)
    runtime::abortMPI(EXIT_FAILURE);
  world.reset();
  control.reset();
  if (Error error = toError(runtime::finalizeMPI())) {
    printError(std::move(error));
    return EXIT_FAILURE;
  }
  return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
