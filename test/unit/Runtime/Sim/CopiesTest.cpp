//===- CopiesTest.cpp - Asynchronous copies and prefetches ----------------===//

#include "Fixture.h"

#include <numeric>

using namespace mlir::norm;
using namespace mlir::norm::sim;
using namespace testing;

static const std::string kCommit =
    "\ncall void @llvm.nvvm.cp.async.commit.group()\n";

static std::string waitUntil(int pendingGroups) {
  return "\ncall void @llvm.nvvm.cp.async.wait.group(i32 " +
         std::to_string(pendingGroups) + ")\n";
}

/// A thread has two slots of 16 bytes, `%a` and `%b`, to fill from `%from`.
static Source withSlots(const std::string &body) {
  return {R"(
    %global = addrspacecast ptr %x to ptr addrspace(1)
    %from = getelementptr <4 x i32>, ptr addrspace(1) %global, i32 %tid
    %to = getelementptr <4 x i32>, ptr %y, i32 %tid
    %a = getelementptr <4 x i32>, ptr addrspace(3) @tile, i32 %tid
    %b = getelementptr <4 x i32>, ptr addrspace(3) %a, i32 64
    )" + body,
          kSharedTile};
}

static std::string copyTo(const std::string &slot,
                          const std::string &form = "cg.shared.global.16",
                          const std::string &from = "%from") {
  return "\ncall void @llvm.nvvm.cp.async." + form + "(ptr addrspace(3) " +
         slot + ", ptr addrspace(1) " + from + ")\n";
}

static std::string read(const std::string &slot) {
  return "\nload i32, ptr addrspace(3) " + slot + "\n";
}

static auto isEarly(const std::string &access) {
  return AllOf(HasSubstr(access),
               HasSubstr("has waited for its asynchronous copy"));
}

namespace {
using Copies = SimulatorTest;
} // namespace

TEST_F(Copies, ArriveOnceTheyAreWaitedFor) {
  std::vector<int32_t> values(128);
  std::iota(values.begin(), values.end(), 1);
  x = upload(values);
  Counts counts = count(withSlots(copyTo("%a") + kCommit + waitUntil(0) + R"(
    %value = load <4 x i32>, ptr addrspace(3) %a
    store <4 x i32> %value, ptr %to)"));
  EXPECT_EQ(download<int32_t>(y, values.size()), values);
  EXPECT_EQ(counts.bytesRead, 512);
  EXPECT_EQ(counts.bankConflicts, 0);
}

TEST_F(Copies, MoveOnlyTheirOwnBytes) {
  std::string second = "%c = getelementptr i32, ptr addrspace(3) %a, i32 1";
  auto readSecond = [&](const std::string &form) {
    return run(withSlots(second + copyTo("%a", form) + kCommit + waitUntil(0) +
                         read("%c")));
  };
  EXPECT_EQ(readSecond("ca.shared.global.8"), "");
  EXPECT_THAT(readSecond("ca.shared.global.4"),
              HasSubstr("nothing has written"));
}

TEST_F(Copies, CannotBeReadBeforeTheWait) {
  EXPECT_THAT(run(withSlots(copyTo("%a") + kCommit + read("%a"))),
              isEarly("reads 4 bytes"));
  // Neither an older value nor a barrier makes up for it.
  EXPECT_THAT(run(withSlots("store i32 1, ptr addrspace(3) %a" + copyTo("%a") +
                            kCommit + kBarrier + read("%a"))),
              isEarly("reads 4 bytes"));
}

TEST_F(Copies, AreWaitedForByCommittedGroups) {
  std::string both = copyTo("%a") + kCommit + copyTo("%b") + kCommit;
  EXPECT_EQ(run(withSlots(both + waitUntil(1) + read("%a"))), "");
  EXPECT_THAT(run(withSlots(both + waitUntil(1) + read("%b"))),
              isEarly("reads"));
  // An empty group counts, and one that is still open does not.
  EXPECT_EQ(run(withSlots(both + kCommit + waitUntil(1) + read("%b"))), "");
  EXPECT_THAT(run(withSlots(copyTo("%a") + waitUntil(0) + read("%a"))),
              isEarly("reads"));
}

TEST_F(Copies, ReachOtherThreadsByABarrierAfterTheWait) {
  std::string start = copyTo("%a") + kCommit;
  auto outcomes = [&](const std::string &middle) {
    return runOften(withSlots(start + middle + read("@tile")), 1, 64);
  };
  EXPECT_THAT(outcomes(waitUntil(0) + kBarrier), ElementsAre(""));
  EXPECT_THAT(outcomes(kBarrier + waitUntil(0)),
              Each(AnyOf(isEarly("reads"), isRace("reads", "write"))));
}

TEST_F(Copies, RaceWithWritesToTheirPlace) {
  auto overwrite = [&](const std::string &write) {
    return run(withSlots(copyTo("%a") + write + kCommit + waitUntil(0)));
  };
  auto races = HasSubstr("asynchronously, in a race with another write");
  EXPECT_THAT(overwrite(copyTo("%a")), races);
  EXPECT_THAT(overwrite("store i32 1, ptr addrspace(3) %a"), races);
}

TEST_F(Copies, AndPrefetchesCheckTheirAddresses) {
  auto at = [](int bytes) {
    return "%at = getelementptr i8, ptr addrspace(1) %from, i32 " +
           std::to_string(bytes);
  };
  std::string copy = copyTo("%a", "cg.shared.global.16", "%at");
  EXPECT_THAT(run(withSlots(at(8) + copy)), HasSubstr("misaligned"));
  EXPECT_THAT(run(withSlots(at(1 << 16) + copy)), HasSubstr("out of bounds"));

  std::string prefetch =
      "\ncall void @llvm.nvvm.prefetch.global.L2(ptr addrspace(1) %at)";
  EXPECT_EQ(count(withSlots(at(0) + prefetch)).bytesRead, 0);
  EXPECT_THAT(run(withSlots(at(1 << 16) + prefetch)),
              AllOf(HasSubstr("prefetches"), HasSubstr("out of bounds")));
}
