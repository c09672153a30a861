//===- NCCLTest.cpp - Tests of collectives on a stream --------------------===//

#include "Runtime/Device.h"
#include "norm-c/Context.h"

#include <gmock/gmock.h>
#include <nccl.h>
#include <unistd.h>

#include <barrier>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <string>
#include <thread>
#include <tuple>
#include <vector>

using namespace testing;

namespace {
/// A caller's own NCCL communicator, as norm borrows it. The recording driver's
/// memory is the host's.
struct Rank {
  Rank(ncclUniqueId id, int rank, int size, bool isBlocking) {
    EXPECT_EQ(normDeviceCreateCUDA(0, &context.device), NORM_SUCCESS);
    context.stream = std::bit_cast<void *>(uintptr_t{7});
    context.device->whileCurrent([&] {
      ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
      config.blocking = isBlocking;
      ncclResult_t state =
          ncclCommInitRankConfig(&comm, size, id, rank, &config);
      while (state == ncclInProgress)
        ncclCommGetAsyncError(comm, &state);
      return NORM_SUCCESS;
    });
    EXPECT_EQ(normCommunicatorCreateNCCL(comm, &context.world), NORM_SUCCESS);
  }
  Rank(const Rank &) = delete;
  Rank &operator=(const Rank &) = delete;
  ~Rank() {
    normCommunicatorDestroy(context.world);
    normDeviceDestroy(context.device);
    ncclCommAbort(comm);
  }

  /// Returns the error, if there is one.
  std::string send(const char *layer, std::vector<double> &values,
                   double **joined = nullptr) {
    int64_t size = std::ssize(values);
    NormMessage message{layer, "{} values", &size, values.data(), size};
    NormStatus status =
        joined ? normRtAllGather(&context, context.world, &message, joined)
               : normRtAllReduce(&context, context.world, &message);
    return status == NORM_SUCCESS ? "" : normGetLastError();
  }

  ncclComm_t comm = nullptr;
  NormContext context{};
};

ncclUniqueId makeId() {
  ncclUniqueId id;
  ncclGetUniqueId(&id);
  return id;
}

/// One rank of two, whose peer is a copy of it, after a first call of "a".
class Stream : public Test {
protected:
  void SetUp() override {
    setenv("NORM_TEST_NCCL_ECHO", "1", /*replace=*/1);
    ASSERT_EQ(rank.send("a", values), "");
    setenv("NORM_TEST_CUDA_LOG", log.c_str(), /*replace=*/1);
  }
  void TearDown() override {
    for (const char *name :
         {"NORM_TEST_NCCL_ECHO", "NORM_TEST_NCCL_FAIL", "NORM_TEST_CUDA_LOG",
          "NORM_TEST_CUDA_FAIL", "NORM_TEST_CUDA_CAPTURING"})
      unsetenv(name);
    unlink(log.c_str());
  }

  /// The calls since the last time, without those that only ask.
  std::vector<std::string> takeCalls() {
    std::vector<std::string> calls;
    std::ifstream file(log);
    for (std::string line; std::getline(file, line);)
      if (!Value(line, ContainsRegex("cuCtx|Captur|cuEventQuery")))
        calls.push_back(line);
    unlink(log.c_str());
    return calls;
  }

  std::string log = TempDir() + "nccl" + std::to_string(getpid());
  Rank rank{makeId(), 0, 2, /*isBlocking=*/false};
  std::vector<double> values = {1, 2, 3};
};
} // namespace

TEST(NCCL, SumsGathersAndChecksSizesBetweenThreads) {
  for (bool isBlocking : {true, false}) {
    ncclUniqueId id = makeId();
    auto run = [&](int number) {
      Rank rank(id, number, 3, isBlocking);
      std::vector<double> uneven(2 + number / 2);
      EXPECT_THAT(rank.send("bad", uneven),
                  HasSubstr("the layer at bad: rank 0 has 2 values and rank 2 "
                            "has 3 values"));
      for (int call = 0; call < 100; ++call) {
        std::vector<double> values = {1.0 * number, 1.0 * call};
        double *joined = nullptr;
        ASSERT_EQ(rank.send("gather", values, &joined), "");
        EXPECT_THAT(std::vector(joined, joined + 6),
                    ElementsAre(0, call, 1, call, 2, call));
        ASSERT_EQ(rank.send("sum", values), "");
        EXPECT_THAT(values, ElementsAre(3, 3 * call));
      }
      EXPECT_EQ(normCommunicatorSynchronize(rank.context.world), NORM_SUCCESS);
    };
    std::jthread first(run, 0), second(run, 1), third(run, 2);
  }
}

/// Runs `body` on that many ranks, which have all called "a" with 8 values, "b"
/// with 16, and "c" with 8 to gather.
static void afterAGoodStep(int size,
                           const std::function<void(Rank &, int)> &body) {
  ncclUniqueId id = makeId();
  std::vector<std::jthread> threads;
  threads.reserve(size);
  for (int number = 0; number < size; ++number)
    threads.emplace_back([&, number] {
      Rank rank(id, number, size, /*isBlocking=*/true);
      std::vector<double> a(8), b(16);
      double *joined = nullptr;
      EXPECT_EQ(rank.send("a", a) + rank.send("b", b) +
                    rank.send("c", a, &joined),
                "");
      body(rank, number);
    });
}

// The recording library aborts if the lengths differ.
TEST(NCCL, NamesBothOfTwoLayersOfAnyLengthOrKind) {
  using Other = std::tuple<std::string, size_t, bool>;
  for (int size : {2, 5})
    for (const Other &other :
         {Other{"b", 16, false}, Other{"c", 8, true}, Other{"new", 999, false}})
      afterAGoodStep(size, [&](Rank &rank, int number) {
        auto [name, length, gathers] =
            number % 2 ? other : Other{"a", 8, false};
        std::vector<double> values(length);
        double *joined = nullptr;
        EXPECT_THAT(
            rank.send(name.c_str(), values, gathers ? &joined : nullptr),
            AllOf(HasSubstr("has 8 values of the layer at a"),
                  HasSubstr("values of the layer at " + std::get<0>(other))));
      });
}

TEST(NCCL, NamesItsOwnOfThreeLayers) {
  afterAGoodStep(3, [](Rank &rank, int number) {
    std::vector<double> values(number == 1 ? 16 : 8);
    std::string name(1, "abd"[number]);
    EXPECT_THAT(rank.send(name.c_str(), values),
                HasSubstr("of the layer at " + name +
                          " and the others are in several layers"));
  });
}

TEST(NCCL, RefusesANullCommunicator) {
  NormCommunicator *communicator = nullptr;
  EXPECT_EQ(normCommunicatorCreateNCCL(nullptr, &communicator), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("null NCCL communicator"));
}

TEST_F(Stream, LaterCallsOnlyEnqueue) {
  double *first = nullptr, *second = nullptr;
  ASSERT_EQ(rank.send("b", values, &first), "");
  takeCalls();
  ASSERT_EQ(rank.send("a", values), "");
  ASSERT_EQ(rank.send("b", values, &second), "");
  EXPECT_EQ(first, second);
  std::vector<std::string> calls = takeCalls();
  EXPECT_THAT(calls, Each(MatchesRegex("(ncclAllReduce|cuEventRecord|"
                                       "cuMem[a-zA-Z8]*Async).* stream=7")));
  // Both have the header, and room for the gather's two rows.
  EXPECT_THAT(calls, Contains(StartsWith("nccl")).Times(2));
  EXPECT_THAT(calls, Contains("ncclAllReduce count=106 stream=7").Times(2));
}

TEST_F(Stream, AnotherStreamWaitsForTheFrameOnTheGPU) {
  rank.context.stream = std::bit_cast<void *>(uintptr_t{8});
  for (int call = 0; call < 2; ++call)
    ASSERT_EQ(rank.send("a", values), "");
  std::vector<std::string> calls = takeCalls();
  EXPECT_EQ(calls.front(), "cuStreamWaitEvent stream=8");
  EXPECT_THAT(calls, Contains(StartsWith("cuStream")).Times(1));
}

TEST_F(Stream, CapturesAllButAFirstCall) {
  setenv("NORM_TEST_CUDA_CAPTURING", "1", /*replace=*/1);
  rank.context.stream = std::bit_cast<void *>(uintptr_t{8});
  EXPECT_EQ(rank.send("a", values), "");
  EXPECT_THAT(rank.send("b", values), HasSubstr("once before the capture"));
  std::vector<std::string> calls = takeCalls();
  EXPECT_THAT(calls, Contains(StartsWith("nccl")).Times(1));
  EXPECT_THAT(calls, Not(Contains(ContainsRegex("cuStream|DtoH|Alloc"))));

  // A branch of the same capture does follow the last.
  rank.context.stream = std::bit_cast<void *>(uintptr_t{9});
  EXPECT_EQ(rank.send("a", values), "");
  EXPECT_EQ(takeCalls().front(), "cuStreamWaitEvent stream=9");
}

TEST_F(Stream, KeepsTheLengthThatAGraphHolds) {
  // After a capture the verdict counts, and that of an echo is never zero.
  unsetenv("NORM_TEST_NCCL_ECHO");
  ncclUniqueId id = makeId();
  std::barrier step(2);
  auto run = [&](int number) {
    Rank own(id, number, 2, /*isBlocking=*/true);
    auto together = [&](auto action) {
      step.arrive_and_wait();
      if (number == 0)
        action();
      step.arrive_and_wait();
    };
    std::vector<double> shorter(3), longer(50);
    EXPECT_EQ(own.send("a", shorter), "");
    together([] { setenv("NORM_TEST_CUDA_CAPTURING", "1", /*replace=*/1); });
    EXPECT_EQ(own.send("a", shorter), "");
    together([] { unsetenv("NORM_TEST_CUDA_CAPTURING"); });
    EXPECT_EQ(own.send("b", longer), "");
    together([&] {
      EXPECT_THAT(takeCalls(), Contains("ncclAllReduce count=150 stream=7"));
    });
    EXPECT_EQ(own.send("a", shorter), "");
    together([&] {
      EXPECT_THAT(takeCalls(),
                  Contains("ncclAllReduce count=103 stream=7").Times(2));
    });
  };
  std::jthread first(run, 0), second(run, 1);
}

TEST_F(Stream, RefusesACallInsideAGroup) {
  ncclGroupStart();
  EXPECT_THAT(rank.send("a", values), HasSubstr("call norm outside the group"));
  ncclGroupEnd();
}

TEST_F(Stream, RefusesAFirstCallInsideAGroup) {
  ncclGroupStart();
  EXPECT_THAT(rank.send("b", values), HasSubstr("call norm outside the group"));
  ncclGroupEnd();
}

TEST_F(Stream, ATimeoutNamesTheLayerThatIsStuck) {
  // CUDA_ERROR_NOT_READY, for more calls than there are events.
  setenv("NORM_TEST_CUDA_FAIL", "cuEventQuery=600", /*replace=*/1);
  for (int call = 0; call < 300; ++call)
    ASSERT_EQ(rank.send("a", values), "");
  normCommunicatorSetTimeout(rank.context.world, 1e-9);
  EXPECT_THAT(rank.send("b", values),
              HasSubstr("the layer at b: the collective of the layer at a "
                        "failed: rank 0 of 2 waited 1e-09 s"));
  EXPECT_THAT(takeCalls(), Not(Contains("ncclCommAbort")));
}

TEST_F(Stream, AWaitEndsWithTheTimeout) {
  setenv("NORM_TEST_CUDA_FAIL", "cuEventQuery=600", /*replace=*/1);
  ASSERT_EQ(rank.send("a", values), "");
  normCommunicatorSetTimeout(rank.context.world, 0.05);
  EXPECT_EQ(normCommunicatorSynchronize(rank.context.world), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("the layer at a failed: rank 0"));
}

TEST_F(Stream, DoesNotFreeWhatAStuckCollectiveUses) {
  double *joined = nullptr;
  ASSERT_EQ(rank.send("b", values, &joined), "");
  setenv("NORM_TEST_CUDA_FAIL", "cuEventQuery=600", /*replace=*/1);
  ASSERT_EQ(rank.send("b", values, &joined), "");
  normCommunicatorSetTimeout(rank.context.world, 1e-9);
  ASSERT_EQ(normCommunicatorSynchronize(rank.context.world), NORM_FAILURE);
  takeCalls();
  normCommunicatorDestroy(std::exchange(rank.context.world, nullptr));
  EXPECT_THAT(takeCalls(), Each(StartsWith("cuEventDestroy")));
}

TEST_F(Stream, AFailureSurfacesAtEveryLaterCall) {
  setenv("NORM_TEST_NCCL_FAIL", "ncclCommGetAsyncError", /*replace=*/1);
  for (int call = 0; call < 2; ++call) {
    EXPECT_THAT(rank.send("b", values),
                HasSubstr("the layer at a failed: cannot finish an NCCL "
                          "collective: an NCCL error: from the recording"));
    unsetenv("NORM_TEST_NCCL_FAIL");
  }
  EXPECT_THAT(takeCalls(), IsEmpty());
}

TEST_F(Stream, RefusesTheHostsMemory) {
  NormDevice *device = std::exchange(rank.context.device, nullptr);
  EXPECT_THAT(rank.send("a", values), HasSubstr("only a GPU's memory"));
  rank.context.device = device;
}
