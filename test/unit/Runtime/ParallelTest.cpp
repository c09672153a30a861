//===- ParallelTest.cpp - Tests of normRtParallel -------------------------===//

#include "Runtime/ABI.h"
#include "Runtime/Trace.h"

#include <gmock/gmock.h>

#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <thread>

using testing::ElementsAre;
using testing::Pair;

namespace {
/// What the workers of one region were given.
struct Deal {
  std::mutex mutex;
  std::map<int64_t, int64_t> ranges;
  std::map<std::thread::id, int> calls;
};
} // namespace

static NormKernel kernel{nullptr, "reduce", "cache", "", nullptr};

static void record(void **parameters, int64_t /*stage*/, int64_t begin,
                   int64_t end) {
  Deal &deal = *static_cast<Deal *>(parameters[0]);
  std::scoped_lock lock(deal.mutex);
  deal.ranges[begin] = end;
  ++deal.calls[std::this_thread::get_id()];
}

static void run(int64_t tasks, Deal &deal, NormTrace *trace = nullptr) {
  NormContext context{};
  context.trace = trace;
  void *parameters[] = {&deal};
  ASSERT_EQ(normRtParallel(&context, &kernel, record, 1, &tasks, parameters),
            NORM_SUCCESS);
}

/// Sets the count as PyTorch does: through a libgomp that is not in the global
/// scope.
static void setThreads(int threads) {
  void *library = dlopen("libgomp.so.1", RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr);
  reinterpret_cast<void (*)(int)>(dlsym(library, "omp_set_num_threads"))(
      threads);
}

TEST(Parallel, GivesEachThreadOneRange) {
  setThreads(3);
  Deal deal;
  run(11, deal);
  EXPECT_THAT(deal.ranges, ElementsAre(Pair(0, 4), Pair(4, 8), Pair(8, 11)));
  EXPECT_EQ(deal.calls.size(), 3u);
}

TEST(Parallel, GivesNoThreadAnEmptyRange) {
  setThreads(5);
  Deal deal;
  run(2, deal);
  EXPECT_THAT(deal.ranges, ElementsAre(Pair(0, 1), Pair(1, 2)));
}

TEST(Parallel, DividesAnyNumberOfTasks) {
  setThreads(2);
  Deal deal;
  run(INT64_MAX, deal);
  int64_t half = int64_t{1} << 62;
  EXPECT_THAT(deal.ranges, ElementsAre(Pair(0, half), Pair(half, INT64_MAX)));
}

TEST(Parallel, RunsOneTaskOrOneThreadInline) {
  for (auto [threads, tasks] : {std::pair(4, 1), std::pair(1, 9)}) {
    setThreads(threads);
    Deal deal;
    run(tasks, deal);
    EXPECT_THAT(deal.ranges, ElementsAre(Pair(0, tasks)));
    EXPECT_THAT(deal.calls, ElementsAre(Pair(std::this_thread::get_id(), 1)));
  }
}

TEST(Parallel, TracesRegionsThatHaveTasks) {
  Deal deal;
  NormTrace trace;
  run(0, deal, &trace);
  EXPECT_THAT(deal.calls, testing::IsEmpty());
  run(6, deal, &trace);
  EXPECT_THAT(trace.launches, ElementsAre(testing::FieldsAre(
                                  "reduce", "cache", 0, 0, 0, 6, 0, false)));
}

TEST(Parallel, ServesSeveralCallersAtOnce) {
  auto caller = [] {
    setThreads(2);
    for (int i = 0; i < 10; ++i) {
      Deal deal;
      run(4, deal);
      EXPECT_THAT(deal.ranges, ElementsAre(Pair(0, 2), Pair(2, 4)));
    }
  };
  std::jthread first(caller);
  std::jthread second(caller);
}

TEST(Parallel, FinishesEachStageBeforeTheNext) {
  static constexpr std::array<int64_t, 4> kTasks = {7, 1, 0, 3};
  using Counts = std::array<std::atomic<int64_t>, kTasks.size()>;
  NormWorker worker = [](void **parameters, int64_t stage, int64_t begin,
                         int64_t end) {
    Counts &done = *static_cast<Counts *>(parameters[0]);
    for (int64_t earlier = 0; earlier < stage; ++earlier)
      EXPECT_EQ(done[earlier], kTasks[earlier]);
    if (begin == 0)
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    done[stage] += end - begin;
  };
  for (int threads : {1, 3}) {
    setThreads(threads);
    Counts done = {};
    void *parameters[] = {&done};
    NormContext context{};
    ASSERT_EQ(normRtParallel(&context, &kernel, worker, kTasks.size(),
                             kTasks.data(), parameters),
              NORM_SUCCESS);
    EXPECT_EQ(done.back(), kTasks.back());
  }
}

TEST(Parallel, LeavesWorkersRoomOnTheStack) {
  setThreads(3);
  NormWorker worker = [](void **parameters, int64_t, int64_t, int64_t) {
    std::array<volatile char, 256 << 10> tile;
    for (volatile char &byte : tile)
      byte = 1;
    *static_cast<std::atomic<int> *>(parameters[0]) += tile.front();
  };
  std::atomic<int> finished = 0;
  void *parameters[] = {&finished};
  NormContext context{};
  int64_t tasks = 3;
  ASSERT_EQ(normRtParallel(&context, &kernel, worker, 1, &tasks, parameters),
            NORM_SUCCESS);
  EXPECT_EQ(finished, 3);
}

TEST(ParallelDeathTest, HonoursTheEnvironment) {
  // OpenMP reads the variable as it loads, so this needs a new process.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  auto exitWithThreadCount = [] {
    setenv("OMP_NUM_THREADS", "7", /*replace=*/1);
    Deal deal;
    run(100, deal);
    std::exit(deal.calls.size());
  };
  EXPECT_EXIT(exitWithThreadCount(), testing::ExitedWithCode(7), "");
}

TEST(ParallelDeathTest, RunsAfterAForkFromAnotherLibrarysPool) {
  GTEST_FLAG_SET(death_test_style, "fast");
  setThreads(2);
  using Body = void (*)(void *);
  reinterpret_cast<void (*)(Body, void *, unsigned, unsigned)>(
      dlsym(dlopen("libgomp.so.1", RTLD_NOW), "GOMP_parallel"))(
      [](void *) {}, nullptr, /*threads=*/0, /*flags=*/0);
  auto exitWithThreadCount = [] {
    alarm(60);
    Deal deal;
    run(4, deal);
    std::_Exit(deal.calls.size());
  };
  EXPECT_EXIT(exitWithThreadCount(), testing::ExitedWithCode(1), "");
}

TEST(ParallelDeathTest, RunsOnOneThreadAfterAFork) {
  GTEST_FLAG_SET(death_test_style, "fast");
  setThreads(2);
  auto countThreads = [] {
    Deal deal;
    run(4, deal);
    return static_cast<int>(deal.calls.size());
  };
  ASSERT_EQ(countThreads(), 2);
  EXPECT_EXIT(std::_Exit(countThreads()), testing::ExitedWithCode(1), "");
}
