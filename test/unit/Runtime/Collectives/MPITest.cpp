//===- MPITest.cpp - Tests that every rank runs, under mpirun -------------===//

#include "Runtime/Collectives/MPI.h"

#include "Layer.h"
#include "Runtime/Collectives/MPILibrary.h"
#include "Runtime/Trace.h"

#include <gmock/gmock.h>

#include <dlfcn.h>
#include <unistd.h>

#include <bit>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>

using namespace mlir::norm::runtime;
using namespace mlir::norm::test;
using namespace testing;

namespace {
class Ranks : public Test {
protected:
  void SetUp() override {
    ASSERT_TRUE(isLaunchedByMPI());
    world = openMPIWorld();
    ASSERT_TRUE(world) << normGetLastError();
    world->setTimeout(Seconds(60));
    context.world = world.get();
    context.trace = &trace;
    rank = world->getRank();
    size = world->getSize();
  }

  /// Each rank sends its rank for each statistic.
  template <typename Float>
  NormStatus mergeRankNumbers(const char *layer, size_t statistics) {
    std::vector<double> values(statistics, rank), expected;
    if (exchange(context, layer, values, 8 * sizeof(Float)) != NORM_SUCCESS)
      return NORM_FAILURE;
    if (std::is_same_v<Float, float>)
      expected.assign(statistics, size * (size - 1) / 2.0);
    else
      for (int peer = 0; peer < size; ++peer)
        expected.insert(expected.end(), statistics, peer);
    EXPECT_EQ(values, expected);
    return NORM_SUCCESS;
  }

  std::unique_ptr<NormCommunicator> world;
  NormTrace trace;
  NormContext context{};
  int rank = 0;
  int size = 0;
};

template <typename Float>
class TypedRanks : public Ranks {};

/// These leave MPI unusable, so each has a run of its own.
using Fatal = Ranks;
} // namespace

using FloatTypes = Types<float, double>;
TYPED_TEST_SUITE(TypedRanks, FloatTypes);

TYPED_TEST(TypedRanks, ReachADeviceOnItsStream) {
  HostDevice device;
  this->context.device = &device;
  this->context.stream = &device;
  for (int call = 0; call < 3; ++call)
    ASSERT_EQ(this->template mergeRankNumbers<TypeParam>("bn", 5),
              NORM_SUCCESS);
  EXPECT_EQ(device.lastStream, &device);
  EXPECT_EQ(device.allocations, sizeof(TypeParam) == 8 ? 1 : 0);

  device.faulty = true;
  EXPECT_EQ(this->template mergeRankNumbers<TypeParam>("bn", 5), NORM_FAILURE);
  EXPECT_STREQ(normGetLastError(),
               "cannot synchronize the layer at bn: the device is faulty");
  this->world.reset();
}

TEST_F(Ranks, GetTheSameBits) {
  // MPI picks its algorithm by the message's size.
  for (size_t length : {3, 50000}) {
    std::mt19937 random(rank);
    std::normal_distribution<double> normal;
    std::vector<double> sums(length);
    for (double &value : sums)
      value = normal(random);
    ASSERT_EQ(exchange(context, "bn", sums), NORM_SUCCESS);
    std::vector<double> all = sums;
    ASSERT_EQ(exchange(context, "compare", all, 64), NORM_SUCCESS);
    EXPECT_TRUE(std::equal(all.begin() + length, all.end(), all.begin()));
  }
}

TEST_F(Ranks, SumANaN) {
  for (int call = 0; call < 2; ++call) {
    std::vector<double> sums = {rank == 0 ? NAN : 0, 1};
    ASSERT_EQ(exchange(context, "bn", sums), NORM_SUCCESS);
    EXPECT_THAT(sums, ElementsAre(IsNan(), size));
  }
}

TEST_F(Ranks, SendAnExtraMessageOnlyWhenTheLongestGrows) {
  for (int call = 0; call < 3; ++call) {
    ASSERT_EQ(mergeRankNumbers<float>("bn", 7), NORM_SUCCESS);
    std::vector<double> sums(4);
    ASSERT_EQ(exchange(context, "bn", sums, 32, "{} f{} sums"), NORM_SUCCESS);
  }
  EXPECT_EQ(trace.sizeChecks, 1);
}

TYPED_TEST(TypedRanks, CheckEachLayerOnceAndSendOneMessageACall) {
  for (int call = 0; call < 3; ++call) {
    ASSERT_EQ(this->template mergeRankNumbers<TypeParam>("a", 10),
              NORM_SUCCESS);
    ASSERT_EQ(this->template mergeRankNumbers<TypeParam>("b", 20),
              NORM_SUCCESS);
  }
  int doubles = std::is_same_v<TypeParam, float> ? 30 : 30 * this->size;
  EXPECT_EQ(this->trace.collectives, 6);
  EXPECT_EQ(this->trace.collectiveBytes, 3 * doubles * 8);
  EXPECT_EQ(this->trace.sizeChecks, 2);
  // Eight labels of two doubles. "b" once sends an empty frame of a's size, and
  // "a" is twice padded to b's.
  EXPECT_EQ(this->trace.sizeCheckBytes, (8 * 2 + doubles) * 8);
}

TYPED_TEST(TypedRanks, FollowALayerThatChangesSize) {
  for (size_t statistics : {4, 9, 9, 0, 4})
    ASSERT_EQ(this->template mergeRankNumbers<TypeParam>("bn", statistics),
              NORM_SUCCESS);
  EXPECT_EQ(this->trace.collectives, 5);
}

TYPED_TEST(TypedRanks, RefuseSizesThatDisagree) {
  int last = this->size - 1;
  std::string floats = std::is_same_v<TypeParam, float> ? " f32" : " f64";
  std::string message = "the layer at net.mlir:3:8: rank 0 has 64" + floats +
                        " statistics and rank " + std::to_string(last) +
                        " has 32" + floats;
  // First as a new layer, then as one on which the ranks once agreed.
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(this->template mergeRankNumbers<TypeParam>(
                  "net.mlir:3:8", this->rank == last ? 32 : 64),
              NORM_FAILURE);
    EXPECT_THAT(normGetLastError(), HasSubstr(message));
    ASSERT_EQ(this->template mergeRankNumbers<TypeParam>("net.mlir:3:8", 64),
              NORM_SUCCESS);
  }
}

TEST_F(Ranks, RefuseTypesThatDisagree) {
  for (int round = 0; round < 2; ++round) {
    EXPECT_EQ(rank == 0 ? mergeRankNumbers<double>("bn", 8)
                        : mergeRankNumbers<float>("bn", 8),
              NORM_FAILURE);
    EXPECT_THAT(normGetLastError(),
                ContainsRegex("8 f64 statistics and rank [12] has 8 f32"));
    ASSERT_EQ(mergeRankNumbers<float>("bn", 8), NORM_SUCCESS);
  }
}

TEST_F(Ranks, NameBothOfTwoLayersOfAnyLengthOrKind) {
  // First as new layers, then as ones on which the ranks once agreed.
  for (int round = 0; round < 2; ++round) {
    for (size_t length : {8, 16, 0, 5000})
      for (int64_t bits : {32, 64}) {
        std::vector<double> values(rank == 1 ? length : 8, 1), sent = values;
        EXPECT_EQ(exchange(context, rank == 1 ? "b" : "a", values,
                           rank == 1 ? bits : 32),
                  NORM_FAILURE);
        EXPECT_THAT(normGetLastError(),
                    HasSubstr("rank 0 has 8 f32 statistics of the layer at a "
                              "and rank 1 has " +
                              std::to_string(length) + " f" +
                              std::to_string(bits) +
                              " statistics of the layer at b;"));
        EXPECT_EQ(values, sent);
      }
    ASSERT_EQ(mergeRankNumbers<float>("a", 8), NORM_SUCCESS);
    ASSERT_EQ(mergeRankNumbers<double>("b", 16), NORM_SUCCESS);
  }
}

TEST_F(Ranks, CompareAllOfALongName) {
  std::string part(300, 'x');
  world->setLayerName("first" + part + (rank == 0 ? "a" : "b") + part + "last");
  EXPECT_EQ(mergeRankNumbers<float>("bn", 8), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              ContainsRegex("rank [12] has .* 'firstx+[.]{3}x+last'"));
}

TEST_F(Ranks, CompareTheShapeThatTheCallerGives) {
  int64_t shape[] = {rank == 0 ? 2 : 3, rank == 0 ? 3 : 2};
  world->setFeatureShape(shape);
  EXPECT_EQ(mergeRankNumbers<float>("bn", 6), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("rank 0 has 2x3 f32 statistics"));
  world->setFeatureShape({});
  EXPECT_EQ(mergeRankNumbers<float>("bn", 6), NORM_SUCCESS);
}

TEST_F(Ranks, StayInStepWhenOneCompilesALayerAgain) {
  std::string again = "bn";
  ASSERT_EQ(mergeRankNumbers<float>("bn", 8), NORM_SUCCESS);
  ASSERT_EQ(mergeRankNumbers<float>(rank == 0 ? again.c_str() : "bn", 8),
            NORM_SUCCESS);
  EXPECT_EQ(trace.sizeChecks, 1);
}

TEST_F(Ranks, CheckALayerOnEachCommunicator) {
  std::unique_ptr<NormCommunicator> second = openMPIWorld();
  ASSERT_EQ(mergeRankNumbers<float>("bn", 8), NORM_SUCCESS);
  context.world = second.get();
  ASSERT_EQ(mergeRankNumbers<float>("bn", 8), NORM_SUCCESS);
  EXPECT_EQ(trace.sizeChecks, 2);
}

TEST_F(Ranks, KnowANamedLayerByItsName) {
  for (const char *name : {"first", "second", "first", ""}) {
    world->setLayerName(name);
    ASSERT_EQ(mergeRankNumbers<float>("bn", 8), NORM_SUCCESS);
  }
  world->setLayerName("third");
  EXPECT_EQ(mergeRankNumbers<float>(rank == 0 ? "here" : "there", 8),
            NORM_SUCCESS);
  EXPECT_EQ(mergeRankNumbers<float>("bn", rank), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("the layer 'third': rank 0 has"));
}

TEST_F(Ranks, GatherBytes) {
  for (size_t length : {0, 1, 13, 100'001}) {
    std::vector<std::byte> expected;
    for (int peer = 0; peer < size; ++peer)
      for (size_t i = 0; i < length; ++i)
        expected.push_back(static_cast<std::byte>(0xff - peer + i));
    std::vector<std::byte> joined(expected.size());
    ASSERT_EQ(
        world->allGather(std::span(expected).subspan(rank * length, length),
                         joined.data()),
        NORM_SUCCESS);
    EXPECT_EQ(joined, expected);
  }
}

/// Open MPI 4.1's launcher can crash if one rank aborts while another is
/// finalizing, so the absent ranks stay clear of that.
[[noreturn]] static void waitForTheAbort() {
  for (;;)
    pause();
}

TEST_F(Fatal, RankThatNeverOpens) {
  if (rank != 0)
    waitForTheAbort();
  std::string path;
  ASSERT_EQ(findInitializedMPI(path), NORM_SUCCESS);
  auto *comm = std::bit_cast<void *>(MPILibrary(path).world);
  ASSERT_EQ(openMPICommunicator(comm, Seconds(0.25)), nullptr);
  ASSERT_THAT(normGetLastError(),
              HasSubstr("waited 0.25 s for the others; make every rank use"));
  std::puts("aborting after the timeout");
  std::fflush(stdout);
  abortMPI(1);
  FAIL() << "the abort returned";
}

TEST_F(Fatal, MissingRank) {
  if (rank != 0)
    waitForTheAbort();
  world->setTimeout(Seconds(0.25));
  ASSERT_EQ(mergeRankNumbers<float>("net.mlir:3:8", 8), NORM_FAILURE);
  ASSERT_THAT(normGetLastError(),
              HasSubstr("net.mlir:3:8: rank 0 of 2 waited 0.25 s"));
  ASSERT_EQ(mergeRankNumbers<float>("next", 8), NORM_FAILURE);
  ASSERT_THAT(normGetLastError(), HasSubstr("never finished"));
  std::puts("aborting after the timeout");
  std::fflush(stdout);
  abortMPI(1);
  FAIL() << "the abort returned";
}

TEST_F(Fatal, UseAfterFinalize) {
  ASSERT_EQ(finalizeMPI(), NORM_SUCCESS);
  EXPECT_EQ(mergeRankNumbers<float>("bn", 8), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("MPI is already finalized"));
  EXPECT_EQ(openMPIWorld(), nullptr);
  EXPECT_THAT(normGetLastError(), HasSubstr("after MPI is finalized"));
}

TEST(Alone, RefusesAnotherMPIsLauncher) {
  ASSERT_NE(openMPIWorld(), nullptr);
  setenv("OMPI_COMM_WORLD_SIZE", "4", /*replace=*/1);
  EXPECT_EQ(openMPIWorld(), nullptr);
  EXPECT_THAT(
      normGetLastError(),
      ContainsRegex(
          "started 4 ranks and .*libmpi.* sees 1; set NORM_MPI_LIBRARY"));
}

TEST(Alone, RefusesAnotherMPIsCommunicator) {
  void *library = dlopen(OTHER_MPI, RTLD_NOW | RTLD_LOCAL);
  ASSERT_NE(library, nullptr);
  EXPECT_EQ(openMPICommunicator(library, kDefaultTimeout), nullptr);
  EXPECT_THAT(normGetLastError(),
              HasSubstr("libmpi_other.so': norm needs Open MPI's, MPICH's or "
                        "the standard ABI"));
}

int main(int argc, char **argv) {
  InitGoogleTest(&argc, argv);
  if (RUN_ALL_TESTS() == 0 && finalizeMPI() == NORM_SUCCESS)
    return 0;
  abortMPI(1);
  return 1;
}
