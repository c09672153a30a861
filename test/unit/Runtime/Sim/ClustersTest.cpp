//===- ClustersTest.cpp - Clusters and distributed shared memory ----------===//

#include "Fixture.h"

using namespace mlir::norm;
using namespace mlir::norm::sim;
using namespace testing;

static const std::string kArrive =
    "\ncall void @llvm.nvvm.barrier.cluster.arrive.aligned()\n";
static const std::string kArriveRelaxed =
    "\ncall void @llvm.nvvm.barrier.cluster.arrive.relaxed()\n";
static const std::string kWait =
    "\ncall void @llvm.nvvm.barrier.cluster.wait.aligned()\n";
static const std::string kMeet = kArrive + kWait;

/// Each thread puts its number in its own block's tile...
static const std::string kPublish = R"(
  %own = getelementptr i32, ptr addrspace(3) @tile, i32 %tid
  store i32 %id, ptr addrspace(3) %own
)";
/// ...and copies that of its counterpart in the cluster's next block to `y`.
static const std::string kFetch = R"(
  %rank = call i32 @llvm.nvvm.read.ptx.sreg.cluster.ctarank()
  %size = call i32 @llvm.nvvm.read.ptx.sreg.cluster.nctarank()
  %after = add i32 %rank, 1
  %next = urem i32 %after, %size
  %peer = call ptr addrspace(7)
      @llvm.nvvm.mapa.shared.cluster(ptr addrspace(3) %own, i32 %next)
  %value = load i32, ptr addrspace(7) %peer
  %out = getelementptr i32, ptr %y, i32 %id
  store i32 %value, ptr %out
)";

namespace {
struct Clusters : SimulatorTest {
  std::set<std::string> runPair(const std::string &body) {
    return runOften({body, kSharedTile}, {2, 64, 0, 2});
  }
};
} // namespace

TEST_F(Clusters, BlocksReadEachOthersSharedMemory) {
  EXPECT_THAT(
      runOften({kPublish + kMeet + kFetch + kMeet, kSharedTile}, {6, 2, 0, 3}),
      ElementsAre(""));
  EXPECT_THAT(download<int>(y, 12),
              ElementsAre(2, 3, 4, 5, 0, 1, 8, 9, 10, 11, 6, 7));
}

TEST_F(Clusters, ABarrierLetsMemoryBeUsedAgain) {
  std::string reuse = "store i32 0, ptr addrspace(3) %own";
  EXPECT_THAT(runPair(kPublish + kMeet + kFetch + kMeet + reuse),
              ElementsAre(""));
  EXPECT_THAT(runPair(kPublish + kMeet + kFetch + reuse + kMeet),
              Each(HasSubstr("in a race with a")));
}

TEST_F(Clusters, ThePeerMayNotHaveStarted) {
  EXPECT_THAT(runPair(kPublish + kBarrier + kFetch + kMeet),
              Each(EndsWith("which may not have started: no barrier of their "
                            "cluster came first")));
}

TEST_F(Clusters, ThePeerMayHaveExited) {
  EXPECT_THAT(runPair(kPublish + kMeet + kFetch),
              Each(EndsWith(", which has exited")));
  EXPECT_THAT(runPair(kPublish + kMeet + only("bid", 0, kFetch) + kArrive),
              AllOf(Contains(EndsWith("of block 1, which has exited")),
                    Contains(EndsWith("exits while block 0 may still use its "
                                      "shared memory: no barrier of their "
                                      "cluster separates them")),
                    Not(Contains(""))));
}

TEST_F(Clusters, OnlyWhatPrecedesAReleasingArrivalIsPublished) {
  std::string rest = kWait + kFetch + kMeet;
  auto races = Each(isRace("reads 4 bytes", "write by block"));
  EXPECT_THAT(runPair(kPublish + kArriveRelaxed + rest), races);
  EXPECT_THAT(runPair(kArrive + kPublish + rest), races);
}

TEST_F(Clusters, ABarrierOrdersGlobalMemoryWithinItsClusterOnly) {
  Source source{only("id", 0, kWrite) + kMeet + kRead};
  EXPECT_THAT(runOften(source, {4, 32, 0, 4}), ElementsAre(""));
  EXPECT_THAT(runOften(source, {4, 32, 0, 2}),
              Each(HasSubstr("in a race with a")));
}

TEST_F(Clusters, ArrivalsAndWaitsAlternate) {
  EXPECT_THAT(runPair(kWait), Each(EndsWith("before it has arrived")));
  EXPECT_THAT(runPair(kArrive + kMeet),
              Each(EndsWith("again before it has waited")));
  EXPECT_THAT(runPair(only("tid", 9, kExit) + kMeet),
              Each(EndsWith("waits at a cluster's barrier that thread 9 never "
                            "reaches: it has exited")));
}

TEST_F(Clusters, MapaStaysInTheCluster) {
  EXPECT_THAT(runPair("call ptr addrspace(7) @llvm.nvvm.mapa.shared.cluster("
                      "ptr addrspace(3) @tile, i32 2)"),
              Each(EndsWith("to rank 2, but its cluster has 2 block(s)")));
  EXPECT_THAT(runPair("call ptr @llvm.nvvm.mapa(ptr %x, i32 0)"),
              Each(EndsWith("but it is not in its shared memory")));
}

TEST_F(Clusters, Limits) {
  ASSERT_EQ(compile({""}), "");
  EXPECT_THAT(launch({16, 32, 0, 16}),
              EndsWith("clusters of 16 blocks; a cluster on sm_90 has 1 to 8"));
  EXPECT_THAT(launch({6, 32, 0, 4}), EndsWith("whole clusters of 4"));
  ASSERT_EQ(compile({"", "", R"("nvvm.cluster_dim"="2")"}), "");
  EXPECT_EQ(launch({4, 32, 0, 2}), "");
  EXPECT_THAT(launch({4, 32, 0, 4}), EndsWith("its cluster_dim is 2"));
}
