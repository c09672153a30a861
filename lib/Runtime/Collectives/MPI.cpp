//===- MPI.cpp - Ranks that an MPI launcher started -----------------------===//

#include "Runtime/Collectives/MPI.h"

#include "../Message.h"
#include "HostChannel.h"
#include "MPILauncher.h"
#include "MPILibrary.h"

#include <atomic>
#include <limits>
#include <string>
#include <utility>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

namespace {

class MPIChannel final : public HostChannel {
public:
  /// Duplicates `parent`, which keeps norm's messages and error handler apart
  /// from the program's own.
  static std::unique_ptr<NormCommunicator>
  open(const MPILibrary &mpi, MPIHandle parent, Seconds timeout);

  ~MPIChannel() override {
    if (handle && !isBroken() && !mpi.isFinalized())
      mpi.commFree(&handle);
  }

  MPIChannel(const NormCommunicator &ranks, const MPILibrary &mpi)
      : HostChannel(ranks), mpi(mpi) {}

private:
  NormStatus startAllReduce(std::span<const double> message,
                            double *sum) override;
  NormStatus startAllGather(std::span<const std::byte> message,
                            void *joined) override;
  NormStatus poll(bool &done) override;
  NormStatus checkCanSend(size_t elements) const;

  const MPILibrary &mpi;
  MPIHandle handle = 0;
  MPIHandle request = 0;
};

} // namespace

/// The library, once a world has been opened in it.
static std::atomic<const MPILibrary *> running;
/// Whether norm initialized MPI, and not the program around it.
static std::atomic<bool> ownsMPI;

std::unique_ptr<NormCommunicator>
MPIChannel::open(const MPILibrary &mpi, MPIHandle parent, Seconds timeout) {
  int rank = 0, size = 1;
  mpi.commRank(parent, &rank);
  mpi.commSize(parent, &size);
  auto ranks = std::make_unique<NormCommunicator>(rank, size);
  ranks->setTimeout(timeout);
  auto self = std::make_unique<MPIChannel>(*ranks, mpi);
  if (failed(mpi.check(mpi.commIdup(parent, &self->handle, &self->request),
                       "duplicate an MPI communicator")) ||
      failed(self->finish("use this communicator")))
    return nullptr;
  mpi.commSetErrhandler(self->handle, mpi.errorsReturn);
  ranks->setChannel(std::move(self));
  return ranks;
}

NormStatus MPIChannel::checkCanSend(size_t elements) const {
  if (mpi.isFinalized())
    return fail("MPI is already finalized; finalize it after the last call");
  constexpr size_t kMaxLength = std::numeric_limits<int>::max();
  if (elements > kMaxLength)
    return failWith("the message has ", elements,
                    " elements and MPI takes at most ", kMaxLength,
                    "; use fewer statistics");
  return NORM_SUCCESS;
}

NormStatus MPIChannel::startAllReduce(std::span<const double> message,
                                      double *sum) {
  if (failed(checkCanSend(message.size())))
    return NORM_FAILURE;
  return mpi.check(mpi.iallreduce(message.data(), sum, message.size(),
                                  mpi.doubleType, mpi.sum, handle, &request),
                   "start an MPI all-reduce");
}

NormStatus MPIChannel::startAllGather(std::span<const std::byte> message,
                                      void *joined) {
  if (failed(checkCanSend(message.size())))
    return NORM_FAILURE;
  return mpi.check(mpi.iallgather(message.data(), message.size(), mpi.byteType,
                                  joined, message.size(), mpi.byteType, handle,
                                  &request),
                   "start an MPI all-gather");
}

NormStatus MPIChannel::poll(bool &done) {
  int flag = 0;
  int code = mpi.test(&request, &flag, mpi.abi->statusIgnore);
  done = flag != 0;
  return mpi.check(code, "finish an MPI collective");
}

bool runtime::isLaunchedByMPI() { return findMPILauncher().has_value(); }

/// The first that norm can use, or else the likeliest one with its error.
static MPILibrary loadLibrary(const MPILauncher &launcher) {
  for (const std::string &name : launcher.libraries)
    if (MPILibrary mpi(name); mpi.error.empty())
      return mpi;
  return MPILibrary(launcher.libraries.front());
}

static NormStatus initialize(const MPILibrary &mpi,
                             const MPILauncher &launcher) {
  if (!mpi.error.empty())
    return failWith("cannot load MPI (", mpi.error, "); set ",
                    kMPILibraryVariable,
                    " to the launcher's libmpi, or run without a launcher");
  if (mpi.isFinalized())
    return fail("cannot open MPI's world after MPI is finalized");

  if (!mpi.isInitialized()) {
    int provided = 0;
    if (failed(mpi.check(mpi.initThread(nullptr, nullptr,
                                        mpi.abi->threadSerialized, &provided),
                         "initialize MPI")))
      return NORM_FAILURE;
    ownsMPI = true;
  }

  // Under another MPI's launcher each process would take itself for the whole
  // world, and normalize alone without a word.
  int size = 0;
  mpi.commSize(mpi.world, &size);
  if (size < launcher.ranks)
    return failWith("the launcher started ", launcher.ranks, " ranks and ",
                    mpi.name, " sees ", size, "; set ", kMPILibraryVariable,
                    " to the launcher's libmpi, or use this MPI's launcher");
  running = &mpi;
  return NORM_SUCCESS;
}

std::unique_ptr<NormCommunicator> runtime::openMPIWorld() {
  std::optional<MPILauncher> launcher = findMPILauncher();
  if (!launcher) {
    fail("cannot open MPI's world without a launcher; use mpiexec");
    return nullptr;
  }
  static const MPILibrary mpi = loadLibrary(*launcher);
  if (failed(initialize(mpi, *launcher)))
    return nullptr;
  return MPIChannel::open(mpi, mpi.world, kDefaultTimeout);
}

static NormStatus checkCanOpen(const MPILibrary &mpi, MPIHandle comm) {
  if (!mpi.error.empty())
    return failWith("cannot use this MPI (", mpi.error,
                    "); use one that has all of MPI 3");
  if (mpi.isFinalized())
    return fail("cannot use an MPI communicator after MPI is finalized");
  if (!comm || comm == mpi.nullComm)
    return fail("cannot use MPI_COMM_NULL; pass a communicator that this rank "
                "belongs to");
  // The caller may have widened an int with its sign or without.
  if (mpi.abi->handleBytes == sizeof(int) && !std::in_range<int>(comm) &&
      !std::in_range<unsigned>(comm))
    return failWith("cannot use an address as a communicator of '", mpi.name,
                    "', which are ints; pass the MPI_Comm itself");
  int isInter = 0;
  if (failed(mpi.check(mpi.commTestInter(comm, &isInter),
                       "use this MPI communicator")))
    return NORM_FAILURE;
  if (isInter)
    return fail("cannot use an intercommunicator; merge its groups first");
  return NORM_SUCCESS;
}

std::unique_ptr<NormCommunicator>
runtime::openMPICommunicator(void *comm, Seconds timeout) {
  std::string path;
  if (failed(findInitializedMPI(path)))
    return nullptr;
  // MPI is initialized once in a process, so the path never changes.
  static const MPILibrary mpi(path);
  auto parent = reinterpret_cast<MPIHandle>(comm);
  if (failed(checkCanOpen(mpi, parent)))
    return nullptr;
  return MPIChannel::open(mpi, parent, timeout);
}

NormStatus runtime::finalizeMPI() {
  const MPILibrary *mpi = running;
  if (!mpi || !ownsMPI || mpi->isFinalized())
    return NORM_SUCCESS;
  return mpi->check(mpi->finalize(), "finalize MPI");
}

void runtime::abortMPI(int exitCode) {
  const MPILibrary *mpi = running;
  if (!mpi)
    abortLaunch(exitCode);
  else if (!mpi->isFinalized())
    mpi->abort(mpi->world, exitCode);
}
