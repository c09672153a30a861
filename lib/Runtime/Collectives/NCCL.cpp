//===- NCCL.cpp - Collectives between GPUs --------------------------------===//

#include "Runtime/Collectives/NCCL.h"

#include "../Message.h"
#include "../SharedLibrary.h"
#include "StreamChannel.h"

#include <nccl.h>

#include <algorithm>
#include <cstring>
#include <utility>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

#define NORM_FOR_EACH_NCCL_FUNCTION(X)                                         \
  X(ncclAllGather)                                                             \
  X(ncclAllReduce)                                                             \
  X(ncclCommAbort)                                                             \
  X(ncclCommCount)                                                             \
  X(ncclCommGetAsyncError)                                                     \
  X(ncclCommInitRankConfig)                                                    \
  X(ncclCommUserRank)                                                          \
  X(ncclGetErrorString)                                                        \
  X(ncclGetLastError)                                                          \
  X(ncclGetUniqueId)

namespace {

struct Library {
  explicit Library(int scope);

  /// Unless `result` is success, fails with "cannot <action>: <error>".
  NormStatus check(ncclResult_t result, const char *action) const;

// NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a declarator.
#define NORM_DECLARE(name) decltype(&::name) name = nullptr;
  NORM_FOR_EACH_NCCL_FUNCTION(NORM_DECLARE)
#undef NORM_DECLARE

  std::string error;
};

class NCCLChannel final : public StreamChannel {
public:
  /// Without `borrowed`, call `connect`.
  NCCLChannel(const NormCommunicator &ranks, Library nccl,
              ncclComm_t borrowed = nullptr)
      : StreamChannel(ranks), nccl(std::move(nccl)), comm(borrowed),
        isOwned(!borrowed) {}
  // Unlike ncclCommDestroy, an abort does not wait for peers that are gone.
  // It does cut short what is on the stream, so that finishes first.
  ~NCCLChannel() override {
    if (isOwned)
      drain();
    abandon();
  }

  NormStatus connect(const ncclUniqueId &id);

private:
  NormStatus enqueueAllReduce(double *values, int64_t count,
                              void *stream) override {
    return finish(nccl.ncclAllReduce(values, values, count, ncclDouble, ncclSum,
                                     comm, static_cast<cudaStream_t>(stream)),
                  "enqueue an NCCL all-reduce");
  }
  NormStatus enqueueAllGather(const void *message, void *joined, int64_t bytes,
                              void *stream) override {
    return finish(nccl.ncclAllGather(message, joined, bytes, ncclUint8, comm,
                                     static_cast<cudaStream_t>(stream)),
                  "enqueue an NCCL all-gather");
  }
  NormStatus checkHealth() override {
    return finish(getState(), "finish an NCCL collective");
  }
  void abandon() override {
    if (isOwned && comm)
      nccl.ncclCommAbort(std::exchange(comm, nullptr));
  }

  ncclResult_t getState() const;
  NormStatus finish(ncclResult_t result, const char *action);

  Library nccl;
  ncclComm_t comm;
  bool isOwned;
};

/// What each rank tells the others while they connect.
struct Status {
  ncclUniqueId id = {};
  /// Empty if all is well.
  std::array<char, 384> obstacle = {};
};

} // namespace

Library::Library(int scope) {
  SharedLibrary library("libnccl.so.2", scope);
#define NORM_BIND(name) library.bind(#name, name);
  NORM_FOR_EACH_NCCL_FUNCTION(NORM_BIND)
#undef NORM_BIND
  error = library.getError();
}

NormStatus Library::check(ncclResult_t result, const char *action) const {
  if (result == ncclSuccess)
    return NORM_SUCCESS;
  std::string_view detail = ncclGetLastError(/*comm=*/nullptr);
  return failWith("cannot ", action, ": ", ncclGetErrorString(result),
                  detail.empty() ? "" : ": ", detail);
}

ncclResult_t NCCLChannel::getState() const {
  ncclResult_t state = ncclSuccess;
  ncclResult_t asked = nccl.ncclCommGetAsyncError(comm, &state);
  return asked == ncclSuccess ? state : asked;
}

/// A nonblocking communicator may return before its kernel is on the stream,
/// where the next of norm's kernels must follow it. This waits for that, and
/// not for the GPU.
NormStatus NCCLChannel::finish(ncclResult_t result, const char *action) {
  if (result != ncclInProgress)
    return nccl.check(result, action);
  return ranks.wait(
      [this, action](bool &done) {
        ncclResult_t state = getState();
        done = state != ncclInProgress;
        return done ? nccl.check(state, action) : NORM_SUCCESS;
      },
      "take part");
}

NormStatus NCCLChannel::connect(const ncclUniqueId &id) {
  // Only a nonblocking communicator can be given up while a peer is missing.
  ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
  config.blocking = 0;
  const char *action = "connect the GPUs";
  ncclResult_t result = nccl.ncclCommInitRankConfig(&comm, ranks.getSize(), id,
                                                    ranks.getRank(), &config);
  return finish(result == ncclSuccess ? ncclInProgress : result, action);
}

std::unique_ptr<NormCommunicator> runtime::openNCCLCommunicator(void *comm) {
  // Another copy of NCCL could not use the handle.
  Library nccl(RTLD_NOLOAD);
  auto handle = static_cast<ncclComm_t>(comm);
  int rank = 0, size = 0;
  const char *action = "query the NCCL communicator";
  NormStatus status = NORM_SUCCESS;
  if (!handle)
    status =
        fail("cannot use a null NCCL communicator; pass one that this rank "
             "belongs to");
  else if (!nccl.error.empty())
    status =
        fail("cannot use an NCCL communicator: this process has not loaded "
             "libnccl.so.2, version 2.14 or later; link that library");
  if (failed(status) ||
      failed(nccl.check(nccl.ncclCommUserRank(handle, &rank), action)) ||
      failed(nccl.check(nccl.ncclCommCount(handle, &size), action)))
    return nullptr;
  auto ranks = std::make_unique<NormCommunicator>(rank, size);
  ranks->setChannel(
      std::make_unique<NCCLChannel>(*ranks, std::move(nccl), handle));
  return ranks;
}

/// Shares each rank's `outcome`. Gives all of them the first obstacle, and rank
/// 0's `id`.
static NormStatus agree(NormCommunicator &ranks, NormStatus outcome,
                        ncclUniqueId &id, std::string &obstacle) {
  Status own{.id = id};
  if (failed(outcome))
    std::strncpy(own.obstacle.data(), normGetLastError(),
                 own.obstacle.size() - 1);
  std::vector<Status> all(ranks.getSize());
  if (failed(ranks.allGather(std::as_bytes(std::span(&own, 1)),
                             std::as_writable_bytes(std::span(all)).data())))
    return NORM_FAILURE;
  id = all.front().id;
  auto first = std::ranges::find_if(
      all, [](const Status &each) { return each.obstacle.front() != '\0'; });
  if (first != all.end())
    obstacle = "rank " + std::to_string(first - all.begin()) + " " +
               first->obstacle.data();
  return NORM_SUCCESS;
}

NormStatus runtime::addNCCL(NormCommunicator &ranks, NormDevice *gpu,
                            std::string &obstacle) {
  Library nccl(gpu ? RTLD_LOCAL : RTLD_NOLOAD);
  ncclUniqueId id{};
  NormStatus ready = NORM_SUCCESS;
  if (!gpu)
    ready = fail("is not on a GPU");
  else if (!nccl.error.empty())
    ready = failWith("cannot load NCCL 2.14 or later (", nccl.error, ")");
  else if (ranks.getRank() == 0)
    ready = nccl.check(nccl.ncclGetUniqueId(&id), "start NCCL");
  if (failed(agree(ranks, ready, id, obstacle)))
    return NORM_FAILURE;
  if (!gpu || !obstacle.empty())
    return NORM_SUCCESS;

  // NCCL refuses ranks that share a GPU.
  auto channel = std::make_unique<NCCLChannel>(ranks, std::move(nccl));
  NormStatus connected =
      gpu->whileCurrent([&] { return channel->connect(id); });
  if (failed(agree(ranks, connected, id, obstacle)))
    return NORM_FAILURE;
  if (obstacle.empty())
    ranks.setChannel(std::move(channel));
  return NORM_SUCCESS;
}
