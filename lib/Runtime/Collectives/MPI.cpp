//===- MPI.cpp - Ranks that an MPI launcher started -----------------------===//

#include "Runtime/Collectives/MPI.h"

#include "../Message.h"
#include "../SharedLibrary.h"
#include "HostChannel.h"

#include <link.h>
#include <mpi.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <limits>
#include <string>

#ifndef OPEN_MPI
#error "norm loads Open MPI and needs its mpi.h; set MPI_C_COMPILER"
#endif

using namespace mlir::norm;
using namespace mlir::norm::runtime;

namespace {

struct Library {
  explicit Library(const char *name);

  /// Unless `code` is success, fails with "cannot <action>: <error>".
  NormStatus check(int code, const char *action) const;

  bool isFinalized() const {
    int flag = 0;
    finalized(&flag);
    return flag != 0;
  }

  decltype(&MPI_Abort) abort;
  decltype(&MPI_Comm_free) commFree;
  decltype(&MPI_Comm_idup) commIdup;
  decltype(&MPI_Comm_rank) commRank;
  decltype(&MPI_Comm_set_errhandler) commSetErrhandler;
  decltype(&MPI_Comm_size) commSize;
  decltype(&MPI_Comm_test_inter) commTestInter;
  decltype(&MPI_Error_string) errorString;
  decltype(&MPI_Finalize) finalize;
  decltype(&MPI_Finalized) finalized;
  decltype(&MPI_Iallgather) iallgather;
  decltype(&MPI_Iallreduce) iallreduce;
  decltype(&MPI_Init_thread) initThread;
  decltype(&MPI_Initialized) initialized;
  decltype(&MPI_Test) test;

  MPI_Comm world;
  MPI_Comm nullComm;
  MPI_Datatype byteType;
  MPI_Datatype doubleType;
  MPI_Errhandler errorsReturn;
  MPI_Op sum;

  std::string error;
};

class MPIChannel final : public HostChannel {
public:
  /// Duplicates `parent`, which keeps norm's messages and error handler apart
  /// from the program's own.
  static std::unique_ptr<NormCommunicator>
  open(const Library &mpi, MPI_Comm parent, Seconds timeout);

  ~MPIChannel() override {
    if (handle && !isBroken() && !mpi.isFinalized())
      mpi.commFree(&handle);
  }

  MPIChannel(const NormCommunicator &ranks, const Library &mpi)
      : HostChannel(ranks), mpi(mpi) {}

private:
  NormStatus startAllReduce(std::span<const double> message,
                            double *sum) override;
  NormStatus startAllGather(std::span<const std::byte> message,
                            void *joined) override;
  NormStatus poll(bool &done) override;
  NormStatus checkCanSend(size_t elements) const;

  const Library &mpi;
  MPI_Comm handle = nullptr;
  MPI_Request request = nullptr;
};

} // namespace

/// The library, once a world has been opened in it.
static std::atomic<const Library *> running;
/// Whether norm initialized MPI, and not the program around it.
static std::atomic<bool> ownsMPI;

Library::Library(const char *name) {
  // Open MPI's plugins expect its symbols in the global scope.
  SharedLibrary library(name, RTLD_GLOBAL);
  library.bind("MPI_Abort", abort);
  library.bind("MPI_Comm_free", commFree);
  library.bind("MPI_Comm_idup", commIdup);
  library.bind("MPI_Comm_rank", commRank);
  library.bind("MPI_Comm_set_errhandler", commSetErrhandler);
  library.bind("MPI_Comm_size", commSize);
  library.bind("MPI_Comm_test_inter", commTestInter);
  library.bind("MPI_Error_string", errorString);
  library.bind("MPI_Finalize", finalize);
  library.bind("MPI_Finalized", finalized);
  library.bind("MPI_Iallgather", iallgather);
  library.bind("MPI_Iallreduce", iallreduce);
  library.bind("MPI_Init_thread", initThread);
  library.bind("MPI_Initialized", initialized);
  library.bind("MPI_Test", test);
  error = library.getError();
  if (!error.empty())
    return;

  // MPI_COMM_WORLD and its like are the addresses of these objects. A program
  // that links MPI may hold its own copies, which the library then uses too, so
  // they are looked up from the program down.
  SharedLibrary process(nullptr);
  process.bind("ompi_mpi_byte", byteType);
  process.bind("ompi_mpi_comm_null", nullComm);
  process.bind("ompi_mpi_comm_world", world);
  process.bind("ompi_mpi_double", doubleType);
  process.bind("ompi_mpi_errors_return", errorsReturn);
  process.bind("ompi_mpi_op_sum", sum);
  error = process.getError();
}

NormStatus Library::check(int code, const char *action) const {
  if (code == MPI_SUCCESS)
    return NORM_SUCCESS;
  std::array<char, MPI_MAX_ERROR_STRING> text{};
  int length = 0;
  errorString(code, text.data(), &length);
  return failWith("cannot ", action, ": ", text.data());
}

std::unique_ptr<NormCommunicator>
MPIChannel::open(const Library &mpi, MPI_Comm parent, Seconds timeout) {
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
  int code = mpi.test(&request, &flag, MPI_STATUS_IGNORE);
  done = flag != 0;
  return mpi.check(code, "finish an MPI collective");
}

bool runtime::isLaunchedByMPI() {
  // Open MPI's mpirun, launchers that speak PMIx, and those that speak PMI.
  return std::getenv("OMPI_COMM_WORLD_SIZE") || std::getenv("PMIX_RANK") ||
         std::getenv("PMI_SIZE");
}

static NormStatus initialize(const Library &mpi) {
  if (!mpi.error.empty())
    return failWith("cannot load Open MPI (", mpi.error,
                    "); install it, or run without a launcher");
  if (mpi.isFinalized())
    return fail("cannot open MPI's world after MPI is finalized");

  int initialized = 0;
  mpi.initialized(&initialized);
  if (!initialized) {
    int provided = 0;
    if (failed(mpi.check(
            mpi.initThread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided),
            "initialize MPI")))
      return NORM_FAILURE;
    ownsMPI = true;
  }
  running = &mpi;

  // Under another MPI's launcher each process would take itself for the whole
  // world, and normalize alone without a word.
  int size = 0;
  mpi.commSize(mpi.world, &size);
  const char *launched = std::getenv("PMI_SIZE");
  if (size == 1 && launched && std::string_view(launched) != "1")
    return failWith("the launcher started ", launched,
                    " ranks and Open MPI sees 1; use Open MPI's mpirun");
  return NORM_SUCCESS;
}

std::unique_ptr<NormCommunicator> runtime::openMPIWorld() {
  static const Library mpi("libmpi.so.40");
  if (failed(initialize(mpi)))
    return nullptr;
  return MPIChannel::open(mpi, mpi.world, kDefaultTimeout);
}

/// The paths of the loaded libraries that may be an MPI. One that a Python
/// package brings along has a name of its own, and is not in the global scope.
static std::vector<std::string> listLoadedCandidates() {
  std::vector<std::string> paths;
  dl_iterate_phdr(
      [](dl_phdr_info *object, size_t, void *paths) {
        std::string_view path = object->dlpi_name;
        if (path.substr(path.rfind('/') + 1).starts_with("libmpi"))
          static_cast<std::vector<std::string> *>(paths)->emplace_back(path);
        return 0;
      },
      &paths);
  return paths;
}

/// Finds the MPI that the program has initialized. A handle does not tell whose
/// it is, and Open MPI would crash on another's, so any other MPI is refused.
static NormStatus findInitializedLibrary(std::string &found) {
  for (const std::string &path : listLoadedCandidates()) {
    SharedLibrary library(path.c_str(), RTLD_NOLOAD);
    decltype(&MPI_Initialized) isInitialized = nullptr;
    library.bind("MPI_Initialized", isInitialized);
    int initialized = 0;
    if (isInitialized)
      isInitialized(&initialized);
    if (!initialized)
      continue;
    MPI_Comm world = nullptr;
    library.bind("ompi_mpi_comm_world", world);
    if (!world)
      return failWith("cannot use a communicator of '", path,
                      "': norm works with Open MPI only; build the program, or "
                      "mpi4py, against Open MPI");
    if (found.empty())
      found = path;
  }
  if (found.empty())
    return fail("cannot use an MPI communicator before MPI is initialized; "
                "call MPI_Init first, in Open MPI's shared library");
  return NORM_SUCCESS;
}

static NormStatus checkCanOpen(const Library &mpi, MPI_Comm comm) {
  if (!mpi.error.empty())
    return failWith("cannot use this Open MPI (", mpi.error,
                    "); use version 4 or later");
  if (mpi.isFinalized())
    return fail("cannot use an MPI communicator after MPI is finalized");
  if (!comm || comm == mpi.nullComm)
    return fail("cannot use MPI_COMM_NULL; pass a communicator that this rank "
                "belongs to");
  int isInter = 0;
  mpi.commTestInter(comm, &isInter);
  if (isInter)
    return fail("cannot use an intercommunicator; merge its groups first");
  return NORM_SUCCESS;
}

std::unique_ptr<NormCommunicator>
runtime::openMPICommunicator(void *comm, Seconds timeout) {
  std::string path;
  if (failed(findInitializedLibrary(path)))
    return nullptr;
  // MPI is initialized once in a process, so the path never changes.
  static const Library mpi(path.c_str());
  auto parent = static_cast<MPI_Comm>(comm);
  if (failed(checkCanOpen(mpi, parent)))
    return nullptr;
  return MPIChannel::open(mpi, parent, timeout);
}

NormStatus runtime::finalizeMPI() {
  const Library *mpi = running;
  if (!mpi || !ownsMPI || mpi->isFinalized())
    return NORM_SUCCESS;
  return mpi->check(mpi->finalize(), "finalize MPI");
}

void runtime::abortMPI(int exitCode) {
  const Library *mpi = running;
  if (mpi && !mpi->isFinalized())
    mpi->abort(mpi->world, exitCode);
}
