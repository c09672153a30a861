//===- Parallel.cpp - Running tasks on the CPU's threads ------------------===//
//
// The threads are those of the OpenMP runtime that the process already uses,
// since a second pool would compete with it for the cores.
//
//===----------------------------------------------------------------------===//

#include "Message.h"
#include "Runtime/ABI.h"
#include "Runtime/Trace.h"
#include "SharedLibrary.h"
#include "norm-c/Context.h"

#include <algorithm>
#include <atomic>
#include <fstream>
#include <pthread.h>
#include <span>
#include <sstream>
#include <string>

using namespace mlir::norm::runtime;

namespace {

/// The part of GNU OpenMP's ABI that norm calls. LLVM's and Intel's runtimes
/// export it too.
struct OpenMP {
  explicit OpenMP(SharedLibrary library) {
    library.bind("GOMP_parallel", parallel);
    library.bind("GOMP_barrier", barrier);
    library.bind("omp_get_max_threads", getMaxThreads);
    library.bind("omp_get_num_threads", getNumThreads);
    library.bind("omp_get_thread_num", getThreadNum);
    error = library.getError();
  }

  void (*parallel)(void (*body)(void *), void *data, unsigned threads,
                   unsigned flags);
  void (*barrier)();
  int (*getMaxThreads)();
  int (*getNumThreads)();
  int (*getThreadNum)();
  std::string error;
};

struct Region {
  NormWorker worker;
  /// For each stage.
  std::span<const int64_t> tasks;
  void **parameters;
};

} // namespace

static constexpr const char *kLibrary = "libgomp.so.1";

/// A pool's threads do not survive a fork, and libgomp would wait for them.
static bool mayHaveLostThreads = false;

static bool isOpenMPLoaded() {
  return isLibraryLoaded("libgomp", "GOMP_parallel");
}

/// Whether this process was forked and has run no new program since, which
/// Linux notes in the flags that are the ninth field of its status.
static bool isForked() {
  constexpr unsigned kForkedWithoutExec = 0x40;
  constexpr int kFieldsBetween = 6;
  std::string status, skipped;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  // The second field is a name in parentheses, which may hold anything.
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  for (int i = 0; i < kFieldsBetween; ++i)
    fields >> skipped;
  unsigned flags = 0;
  fields >> flags;
  return flags & kForkedWithoutExec;
}

/// This cannot wait for norm's first region: another library may start the
/// pool, even before a fork that norm was not yet loaded to see. Otherwise the
/// parent asks the loader, whose state may be torn in the child.
[[gnu::constructor]] static void watchForForks() {
  mayHaveLostThreads = isOpenMPLoaded() && isForked();
  static std::atomic<bool> isLoaded;
  pthread_atfork([] { isLoaded = isLoaded || isOpenMPLoaded(); }, nullptr,
                 [] { mayHaveLostThreads = isLoaded; });
}

static const OpenMP &getOpenMP() {
  static const OpenMP openMP = [] {
    OpenMP global{SharedLibrary(nullptr)};
    // Before it searches the disk, dlopen matches the name against what is
    // loaded, and so finds a copy that a Python package keeps to itself.
    return global.error.empty() ? global : OpenMP(SharedLibrary(kLibrary));
  }();
  return openMP;
}

int normGetThreadCount() {
  if (mayHaveLostThreads || !getOpenMP().error.empty())
    return 1;
  return getOpenMP().getMaxThreads();
}

static void runShare(const Region &region, int64_t stage, int64_t thread,
                     int64_t threads) {
  int64_t share = region.tasks[stage] / threads;
  int64_t leftOver = region.tasks[stage] % threads;
  int64_t begin = thread * share + std::min(thread, leftOver);
  int64_t end = begin + share + (thread < leftOver ? 1 : 0);
  if (begin < end)
    region.worker(region.parameters, stage, begin, end);
}

static void runThreadsShare(void *data) {
  const Region &region = *static_cast<const Region *>(data);
  const OpenMP &openMP = getOpenMP();
  for (int64_t stage = 0; stage < std::ssize(region.tasks); ++stage) {
    if (stage > 0)
      openMP.barrier();
    runShare(region, stage, openMP.getThreadNum(), openMP.getNumThreads());
  }
}

static NormStatus run(Region region, int64_t mostTasks) {
  if (mostTasks > 1 && !mayHaveLostThreads) {
    const OpenMP &openMP = getOpenMP();
    if (!openMP.error.empty())
      return failWith("cannot run on the CPU's threads without OpenMP (",
                      openMP.error, "); install libgomp");
    if (openMP.getMaxThreads() > 1) {
      // Even few tasks get the whole pool: libgomp ends the threads that a
      // smaller region leaves out, and starts new ones for the next.
      openMP.parallel(runThreadsShare, &region, /*threads=*/0, /*flags=*/0);
      return NORM_SUCCESS;
    }
  }
  for (int64_t stage = 0; stage < std::ssize(region.tasks); ++stage)
    runShare(region, stage, /*thread=*/0, /*threads=*/1);
  return NORM_SUCCESS;
}

NormStatus normRtParallel(const NormContext *context, NormKernel *kernel,
                          NormWorker worker, int64_t stages,
                          const int64_t *tasks, void **parameters) {
  Region region{worker, {tasks, tasks + stages}, parameters};
  int64_t most = std::ranges::max(region.tasks);
  if (failed(run(region, most)))
    return NORM_FAILURE;
  if (context->trace && most > 0)
    context->trace->launches.push_back(
        {.kernel = kernel->name, .schedule = kernel->schedule, .tasks = most});
  return NORM_SUCCESS;
}
