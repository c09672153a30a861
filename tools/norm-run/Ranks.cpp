//===- Ranks.cpp - The processes that run one job -------------------------===//

#include "Ranks.h"

#include "Command.h"
#include "Runtime/CUDA/CUDADevice.h"
#include "Runtime/Collectives/MPI.h"
#include "Runtime/Collectives/NCCL.h"
#include "Support/MakeError.h"
#include "norm/Compiler/Executable.h"
#include "llvm/Support/Format.h"

using namespace mlir::norm;
using llvm::Error;
using llvm::Expected;
using llvm::StringRef;
using runtime::Seconds;

static Expected<std::string> gather(NormCommunicator *communicator,
                                    StringRef message) {
  if (!communicator || message.empty())
    return message.str();
  std::string joined(message.size() * communicator->getSize(), '\0');
  if (Error error = toError(communicator->allGather(
          std::as_bytes(std::span(message)),
          reinterpret_cast<std::byte *>(joined.data()))))
    return error;
  return joined;
}

Error Ranks::join() {
  if (!runtime::isLaunchedByMPI())
    return Error::success();
  // LLVM may have loaded another libxml2 than the one for which MPI's hwloc was
  // built, and hwloc would then call that. It has a parser of its own.
  setenv("HWLOC_LIBXML", "0", /*replace=*/0);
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

int Ranks::chooseGPU() const {
  if (getSize() == 1)
    return 0;
  int place = getRank();
  for (const char *name :
       {"SLURM_LOCALID", "MPI_LOCALRANKID", "OMPI_COMM_WORLD_LOCAL_RANK"})
    if (const char *text = std::getenv(name))
      StringRef(text).getAsInteger(/*Radix=*/10, place);
  return place % std::max(runtime::countCUDADevices(), 1);
}

Expected<std::string> Ranks::connectGPUs(NormDevice *gpu) {
  if (getSize() == 1)
    return "";
  std::string obstacle;
  if (Error error = toError(runtime::addNCCL(*world, gpu, obstacle)))
    return error;
  if (obstacle.empty() || !gpu || getRank() != 0)
    return "";
  return "collectives go through the host, because " + obstacle;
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
