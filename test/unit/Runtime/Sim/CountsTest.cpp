//===- CountsTest.cpp - Counts worked out on paper ------------------------===//
//
// A sector is 32 bytes. Unless a test says otherwise, it runs one warp.
//
//===----------------------------------------------------------------------===//

#include "Fixture.h"

#include <numeric>

using namespace mlir::norm;
using namespace mlir::norm::sim;

using Sectors = SimulatorTest;
using Banks = SimulatorTest;

static Counts sectors(int64_t read, int64_t written = 0) {
  return {.bytesRead = read * 32, .bytesWritten = written * 32};
}

/// Points `%p` to element `%tid * stride` of an array of `type`.
static std::string strided(const std::string &type, const std::string &array,
                           int stride) {
  return "%i = mul i32 %tid, " + std::to_string(stride) +
         "\n%p = getelementptr " + type + ", " + array + ", i32 %i\n";
}

TEST_F(Sectors, Copy) {
  // A warp moves 32 x 16 = 512 bytes, or 16 sectors. 1,001 blocks of 4 warps
  // move 64,064 each way.
  std::vector<int32_t> values(size_t{1001} * 128 * 4);
  std::iota(values.begin(), values.end(), 0);
  x = upload(values);
  y = allocate(values.size() * 4);
  EXPECT_EQ(count(copy("<4 x i32>", 16), 1001, 128), sectors(64064, 64064));
  EXPECT_EQ(download<int32_t>(y, values.size()), values);
}

TEST_F(Sectors, DoubleRead) {
  // There is no cache: 16 sectors twice, and 16 written.
  Source source = copy("<4 x i32>", 16);
  source.body += "load <4 x i32>, ptr %from, align 16";
  EXPECT_EQ(count(source), sectors(32, 16));
}

TEST_F(Sectors, Strided) {
  // 32 words that are s words apart span 4s sectors, until at s = 8 each has
  // its own. At s = 0 they share one.
  for (auto [stride, expected] :
       {std::pair(0, 1), {1, 4}, {2, 8}, {3, 12}, {8, 32}, {50, 32}})
    EXPECT_EQ(count({strided("i32", "ptr %x", stride) + "load i32, ptr %p"}),
              sectors(expected));
}

TEST_F(Sectors, TheOrderOfLanesDoesNotMatter) {
  // 13 is odd, so the lanes still cover words 0 to 31: 4 sectors.
  EXPECT_EQ(count({R"(%scaled = mul i32 %tid, 13
                      %i = and i32 %scaled, 31
                      %p = getelementptr i32, ptr %x, i32 %i
                      load i32, ptr %p)"}),
            sectors(4));
}

TEST_F(Sectors, Misaligned) {
  // Bytes 4 to 131 lie in sectors 0 to 4. The second warp shares sector 4 with
  // the first, and pays for it again.
  x = advance(x, 4);
  EXPECT_EQ(count(copy("i32", 4), 1, 64), sectors(10, 8));
  // A vector that is aligned to 4 goes in four pieces, each with a stride of 16
  // bytes. They span bytes 4-503, 8-507, 12-511 and 16-515: 16 sectors, thrice,
  // and then 17.
  EXPECT_EQ(count(copy("<4 x i32>", 4)), sectors(65, 64));
}

TEST_F(Sectors, WideVectorsAreSplit) {
  // Each of two 16-byte pieces touches half of each of 32 sectors.
  EXPECT_EQ(count(copy("<8 x i32>", 32)), sectors(64, 64));
}

TEST_F(Sectors, ASplatMaskIsOneAccess) {
  // 5 lanes move 80 bytes: 3 sectors. The others would be out of bounds.
  x = upload(std::vector<char>(80));
  EXPECT_EQ(count({R"(
    %on = icmp ult i32 %tid, 5
    %one = insertelement <4 x i1> poison, i1 %on, i32 0
    %mask = shufflevector <4 x i1> %one, <4 x i1> poison, <4 x i32> splat(i32 0)
    %from = getelementptr <4 x i32>, ptr %x, i32 %tid
    %to = getelementptr <4 x i32>, ptr %y, i32 %tid
    %v = call <4 x i32> @llvm.masked.load.v4i32.p0(
        ptr align 16 %from, <4 x i1> %mask, <4 x i32> poison)
    call void @llvm.masked.store.v4i32.p0(
        <4 x i32> %v, ptr align 16 %to, <4 x i1> %mask))"}),
            sectors(3, 3));
}

TEST_F(Sectors, AnyOtherMaskIsAnAccessPerElement) {
  // Element 0 is on in all 32 lanes, 16 bytes apart: 16 sectors. Element 1 is
  // on in 5: 3 sectors.
  EXPECT_EQ(count({R"(
    %on = icmp ult i32 %tid, 5
    %mask = insertelement <4 x i1> <i1 1, i1 0, i1 0, i1 0>, i1 %on, i32 1
    %p = getelementptr <4 x i32>, ptr %x, i32 %tid
    call <4 x i32> @llvm.masked.load.v4i32.p0(
        ptr align 16 %p, <4 x i1> %mask, <4 x i32> poison))"}),
            sectors(19));
}

TEST_F(Sectors, LanesRejoinAfterUnevenLoops) {
  // In each of 3 rows, even lanes read 1 line of 32 words and odd lanes 2. A
  // line is 4 sectors even if half the lanes read it: 3 x 2 x 4. Pairing each
  // lane's nth read with the others' would mix lines, and give 32.
  EXPECT_EQ(count({R"(
      %last = and i32 %tid, 1
      br label %rows
    rows:
      %row = phi i32 [0, %entry], [%row.next, %latch]
      br label %lines
    lines:
      %line = phi i32 [0, %rows], [%line.next, %lines]
      %p = getelementptr [2 x [32 x i32]], ptr %x, i32 %row, i32 %line, i32 %tid
      load i32, ptr %p
      %line.next = add i32 %line, 1
      %more.lines = icmp ult i32 %line, %last
      br i1 %more.lines, label %lines, label %latch
    latch:
      %row.next = add i32 %row, 1
      %more.rows = icmp ult i32 %row.next, 3
      br i1 %more.rows, label %rows, label %end
    end:)"}),
            sectors(24));
}

TEST_F(Sectors, LanesThatTakeTurnsDoNotShareAnAccess) {
  // Lane i reads the same word as the others, but only in iteration i.
  EXPECT_EQ(count({R"(
      br label %loop
    loop:
      %i = phi i32 [0, %entry], [%next, %latch]
      %mine = icmp eq i32 %i, %tid
      br i1 %mine, label %read, label %latch
    read:
      load i32, ptr %x
      br label %latch
    latch:
      %next = add i32 %i, 1
      %more = icmp ult i32 %next, 32
      br i1 %more, label %loop, label %end
    end:)"}),
            sectors(32));
}

TEST_F(Sectors, ParametersAndConstantsAreApart) {
  // 32 words are 4 sectors, and the constant is 1.
  Source source = copy("i32", 4);
  source.body += "load i32, ptr addrspace(1) @c";
  source.globals = "@c = internal addrspace(1) constant i32 7";
  kernel.roles = "pw";
  EXPECT_EQ(count(source),
            (Counts{.bytesWritten = 128, .parameterBytesRead = 160}));
  kernel.roles = "dp";
  EXPECT_EQ(count(source), (Counts{128, 0, 32, 128}));
  EXPECT_EQ(device->getLaunches().size(), 2U);
  EXPECT_EQ(device->getTotalCounts(), (Counts{128, 128, 192, 128}));
}

static Source writeShared(const std::string &type, int stride) {
  return {strided(type, "ptr addrspace(3) @tile", stride) + "store " + type +
              " zeroinitializer, ptr addrspace(3) %p",
          kSharedTile};
}

TEST_F(Banks, Words) {
  // A stride of s words puts gcd(s, 32) words in each bank that it uses, and
  // the first pass is free.
  for (auto [stride, conflicts] : {std::pair(1, 0), {2, 1}, {32, 31}, {33, 0}})
    EXPECT_EQ(count(writeShared("i32", stride)),
              Counts{.bankConflicts = conflicts});
}

TEST_F(Banks, LanesShareAWord) {
  // Pairs of lanes write the halves of 16 words, and then all read one.
  Source source = writeShared("i16", 1);
  source.body += kBarrier + "load i32, ptr addrspace(3) @tile";
  EXPECT_EQ(count(source), Counts());
}

TEST_F(Banks, WideAccesses) {
  // 16 lanes of 8 bytes, or 8 lanes of 16, fill the banks once. At twice the
  // stride, each half or quarter of the warp needs a second pass.
  EXPECT_EQ(count(writeShared("i64", 1)).bankConflicts, 0);
  EXPECT_EQ(count(writeShared("i64", 2)).bankConflicts, 2);
  EXPECT_EQ(count(writeShared("<4 x i32>", 1)).bankConflicts, 0);
  EXPECT_EQ(count(writeShared("<4 x i32>", 2)).bankConflicts, 4);
}

TEST_F(SimulatorTest, ConflictsInDynamicSharedMemoryAreAlsoCountedApart) {
  ASSERT_EQ(run({R"(%p = getelementptr i64, ptr addrspace(3) @d, i32 %tid
                    %q = getelementptr i64, ptr addrspace(3) @tile, i32 %tid
                    store i32 0, ptr addrspace(3) %p
                    store i32 0, ptr addrspace(3) %q)",
                 kSharedTile +
                     "@d = external addrspace(3) global [0 x i8], align 16"},
                1, 32, 256),
            "");
  EXPECT_EQ(device->getTotalCounts(),
            (Counts{.bankConflicts = 2, .panelBankConflicts = 1}));
}
