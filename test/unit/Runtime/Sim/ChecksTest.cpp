//===- ChecksTest.cpp - Kernels that are broken on purpose ----------------===//

#include "Fixture.h"

#include <bit>

using namespace mlir::norm;
using namespace mlir::norm::sim;
using namespace testing;

static const std::string kReadShared = "\nload i32, ptr addrspace(3) @tile\n";
static const std::string kShuffle =
    "\ncall i32 @llvm.nvvm.shfl.sync.bfly.i32(i32 -1, i32 0, i32 1, i32 31)\n";

//===----------------------------------------------------------------------===//
// Addresses
//===----------------------------------------------------------------------===//

using Addresses = SimulatorTest;

TEST_F(Addresses, PastTheEnd) {
  x = upload(std::vector<char>(128 * 16 - 1));
  EXPECT_EQ(run(copy("<4 x float>", 16), 2, 64),
            "kernel 'k', block 1, thread 63: reads 16 bytes at offset 2032 of "
            "the allocation of parameter 0, out of bounds: it has 2047 bytes");
}

TEST_F(Addresses, BeforeTheStart) {
  y = advance(y, -4);
  EXPECT_EQ(run(copy("i32", 4)),
            "kernel 'k', block 0, thread 0: writes 4 bytes at offset -4 of the "
            "allocation of parameter 1, out of bounds: it has 65536 bytes");
}

TEST_F(Addresses, AnAllocationThatWasNotGiven) {
  ASSERT_EQ(run(copy("i32", 4)), "");
  x = upload(std::vector{std::bit_cast<uintptr_t>(x)});
  EXPECT_THAT(run({"%p = load ptr, ptr %x\n load i32, ptr %p"}),
              EndsWith("reads 4 bytes at offset 0 of an allocation, out of "
                       "bounds: no parameter points into it"));
}

TEST_F(Addresses, NullFreedAndHostPointers) {
  ASSERT_EQ(compile({kRead}), "");
  device->deallocate(x);
  allocate(64);
  int host = 0;
  for (void *pointer : std::vector<void *>{x, nullptr, &host}) {
    x = pointer;
    EXPECT_THAT(launch(1, 32), EndsWith("it is in no allocation"));
  }
}

TEST_F(Addresses, PastSharedMemory) {
  EXPECT_EQ(run({R"(%p = getelementptr i32, ptr addrspace(3) @a, i32 %tid
                    store i32 0, ptr addrspace(3) %p)",
                 "@a = internal addrspace(3) global [31 x i32] undef"}),
            "kernel 'k', block 0, thread 31: writes 4 bytes at offset 124 of "
            "shared memory 'a', out of bounds: it has 124 bytes");
}

TEST_F(Addresses, PastDynamicSharedMemory) {
  ASSERT_EQ(compile({R"(%p = getelementptr i32, ptr addrspace(3) @d, i32 %tid
                        store i32 0, ptr addrspace(3) %p)",
                     "@d = external addrspace(3) global [0 x i8], align 16"}),
            "");
  EXPECT_EQ(launch(1, 32, 128), "");
  EXPECT_THAT(launch(1, 32, 124), EndsWith("out of bounds: it has 124 bytes"));
}

TEST_F(Addresses, Misaligned) {
  x = advance(x, 8);
  EXPECT_EQ(run(copy("<4 x float>", 16), 1, 1),
            "kernel 'k', block 0, thread 0: reads 16 bytes at offset 8 of the "
            "allocation of parameter 0, misaligned: the access needs an "
            "alignment of 16");
}

TEST_F(Addresses, SharedMemoryIsOnlyAsAlignedAsDeclared) {
  EXPECT_THAT(run({"store i64 0, ptr addrspace(3) @a, align 8",
                   "@a = internal addrspace(3) global i64 undef, align 4"}),
              EndsWith("an alignment of 8, but the memory has only 4"));
}

TEST_F(Addresses, AnEmptyArrayIsNotDynamicSharedMemory) {
  EXPECT_THAT(compile({kWriteShared,
                       "@tile = internal addrspace(3) global [0 x i8] undef"}),
              EndsWith("give it external linkage and no initializer"));
}

TEST_F(Addresses, WritingAConstant) {
  EXPECT_THAT(run({"store i32 0, ptr @c", "@c = internal constant i32 1"}),
              EndsWith("of constant 'c', which is read-only"));
}

TEST_F(Addresses, MemsetPastTheEnd) {
  y = allocate(200);
  EXPECT_THAT(
      run({"call void @llvm.memset.p0.i64(ptr %y, i8 0, i64 201, i1 0)"}, 1, 1),
      HasSubstr("writes 1 byte at offset 200"));
}

TEST_F(Addresses, CopiesPastTheEnd) {
  char bytes[8] = {};
  EXPECT_EQ(device->copyToDevice(advance(y, 65530), bytes, 8, nullptr),
            NORM_FAILURE);
  EXPECT_STREQ(normGetLastError(), "cannot copy 8 bytes to offset 65530 of an "
                                   "allocation of 65536 bytes");
  EXPECT_EQ(device->copyToHost(bytes, bytes, 8, nullptr), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("in no allocation"));
}

//===----------------------------------------------------------------------===//
// Memory that nothing wrote
//===----------------------------------------------------------------------===//

using Unwritten = SimulatorTest;

TEST_F(Unwritten, Workspace) {
  kernel.roles = "dw";
  EXPECT_EQ(run({only("id", 37, "load i32, ptr %y")}, 2, 32),
            "kernel 'k', block 1, thread 5: reads 4 bytes at offset 0 of the "
            "allocation of parameter 1, which nothing has written");
}

TEST_F(Unwritten, OneByteOfAVector) {
  x = allocate(8192);
  std::vector<char> bytes(8192);
  ASSERT_EQ(device->copyToDevice(x, bytes.data(), 5000, nullptr), NORM_SUCCESS);
  ASSERT_EQ(device->copyToDevice(advance(x, 5001), bytes.data(), 3191, nullptr),
            NORM_SUCCESS);
  EXPECT_THAT(run(copy("<4 x float>", 16), 1, 512),
              AllOf(HasSubstr("thread 312:"), EndsWith("nothing has written")));
}

TEST_F(Unwritten, SharedMemoryDoesNotOutliveItsBlock) {
  EXPECT_THAT(
      runOften(
          {only("id", 0, kWriteShared) + kBarrier + only("tid", 3, kReadShared),
           kSharedTile},
          2, 32),
      ElementsAre("kernel 'k', block 1, thread 3: reads 4 bytes at offset 0 of "
                  "shared memory 'tile', which nothing has written"));
}

TEST_F(Unwritten, ReachesTheHostAsNaN) {
  ASSERT_EQ(run(copy("i16", 2), 1, 3), "");
  EXPECT_THAT(download<uint16_t>(y, 5), ElementsAre(0, 0, 0, 0xffff, 0xffff));
}

//===----------------------------------------------------------------------===//
// Races
//===----------------------------------------------------------------------===//

using Races = SimulatorTest;

TEST_F(Races, TwoWritesInABlock) {
  for (const std::string &write : {kWrite, kWriteShared})
    EXPECT_THAT(
        runOften({only("tid", 1, write) + only("tid", 40, write), kSharedTile},
                 1, 64),
        ElementsAre(isRace("thread 1: writes", "write by thread 40:"),
                    isRace("thread 40: writes", "write by thread 1:")));
}

TEST_F(Races, AReadAndAWriteInABlock) {
  for (const auto &[read, write] :
       {std::pair(kRead, kWrite), std::pair(kReadShared, kWriteShared)})
    EXPECT_THAT(runOften({only("tid", 0, write) + kBarrier +
                              only("tid", 1, read) + only("tid", 40, write),
                          kSharedTile},
                         1, 64),
                ElementsAre(isRace("thread 1: reads", "write by thread 40:"),
                            isRace("thread 40: writes", "read by thread 1:")));
}

TEST_F(Races, AWriteByOneOfSeveralReaders) {
  EXPECT_THAT(runOften({kRead + kShuffle + only("tid", 0, kWrite)}, 1, 32),
              Each(isRace("thread 0: writes", "read by thread ")));
}

TEST_F(Races, TheFirstReaderNamesAnother) {
  EXPECT_THAT(
      runOften({only("tid", 5, kRead) + kShuffle + only("tid", 9, kRead) +
                kShuffle + only("id", 5, kWrite)},
               1, 32),
      ElementsAre(isRace("thread 5: writes", "read by thread 9:")));
}

TEST_F(Races, TwoWritesInDifferentBlocks) {
  EXPECT_THAT(runOften({only("tid", 0, kWrite)}, 2, 32),
              ElementsAre(isRace("block 0, thread 0:", "write by block 1"),
                          isRace("block 1, thread 0:", "write by block 0")));
}

TEST_F(Races, AReadAndAWriteInDifferentBlocks) {
  // Block 1's own reads must hide neither its write nor block 0's read.
  EXPECT_THAT(
      runOften({only("tid", 0, kRead) + kBarrier + only("id", 32, kWrite) +
                kBarrier + only("bid", 1, kRead)},
               2, 32),
      ElementsAre(isRace("block 0, thread 0: reads", "write by block 1"),
                  isRace("block 1, thread 0: writes", "read by block 0")));
}

TEST_F(Races, NeighboursDoNotRaceButOverlapsDo) {
  EXPECT_THAT(runOften(copy("i8", 1), 3, 33), ElementsAre(""));
  EXPECT_THAT(runOften(copy("bfloat", 2), 3, 33), ElementsAre(""));
  EXPECT_THAT(runOften({only("tid", 0, "store <8 x i16> splat(i16 1), ptr %x") +
                        only("tid", 1, R"(%p = getelementptr i8, ptr %x, i32 15
                                          load i8, ptr %p)")},
                       1, 32),
              ElementsAre(isRace("thread 0: writes 16", "read by thread 1:"),
                          isRace("thread 1: reads 1", "write by thread 0:")));
}

TEST_F(Races, BarriersAndLaunchesOrderAccesses) {
  EXPECT_THAT(runOften({kRead + kBarrier + only("tid", 1, kWrite) + kBarrier +
                        only("tid", 40, kWrite + kRead) + kBarrier + kRead},
                       1, 64),
              ElementsAre(""));
  EXPECT_EQ(run({kRead}, 5, 64), "");
  EXPECT_EQ(run({only("id", 70, kWrite)}, 5, 64), "");
  EXPECT_EQ(run({kRead}, 5, 64), "");
}

TEST_F(Races, InPlaceIsLegal) {
  y = x;
  EXPECT_EQ(run(copy("<4 x float>", 16), 8, 128), "");
}

TEST_F(Races, TheSeedFixesTheOrder) {
  ASSERT_EQ(compile({kWrite}), "");
  auto getOutcome = [&](uint64_t seed) {
    reset(seed);
    return launch(1000, 256);
  };
  EXPECT_EQ(getOutcome(1), getOutcome(1));
  EXPECT_NE(getOutcome(1), getOutcome(2));
}

//===----------------------------------------------------------------------===//
// Barriers, shuffles and traps
//===----------------------------------------------------------------------===//

using Control = SimulatorTest;

TEST_F(Control, ABarrierAfterAnExit) {
  EXPECT_EQ(run({only("id", 100, kExit) + kBarrier}, 2, 64),
            "kernel 'k', block 1, thread 0: waits at a barrier that thread 36 "
            "never reaches: it has exited");
}

TEST_F(Control, DifferentBarriers) {
  EXPECT_THAT(run({only("tid", 33, kBarrier + kExit) + kBarrier}, 1, 64),
              EndsWith("thread 33 never reaches: it waits at another barrier"));
}

TEST_F(Control, AShuffleThatALaneMisses) {
  EXPECT_EQ(run({only("tid", 35, kExit) + kShuffle}, 1, 64),
            "kernel 'k', block 0, thread 32: waits at a shuffle that thread 35 "
            "never reaches: it has exited");
  EXPECT_THAT(run({only("tid", 3, kShuffle) + kBarrier}),
              EndsWith("thread 0 never reaches: it waits at a barrier"));
  EXPECT_THAT(run({only("tid", 3, kShuffle + kExit) + kShuffle}),
              EndsWith("thread 3 never reaches: it waits at another shuffle"));
  EXPECT_THAT(run({kShuffle}, 1, 40), EndsWith("but its warp has only 8"));
}

TEST_F(Control, TrapsFailTheLaunchAndSpareTheDevice) {
  EXPECT_EQ(run({only("tid", 7, "call void @llvm.trap()")}),
            "kernel 'k', block 0, thread 7: traps");
  EXPECT_THAT(run({only("tid", 7, "unreachable\nunused:")}),
              EndsWith("thread 7: reaches code that is marked unreachable"));
  EXPECT_THAT(run({R"(%v = insertelement <2 x i32> splat(i32 1), i32 %tid, i32 1
                      urem <2 x i32> splat(i32 9), %v)"}),
              EndsWith("thread 0: divides by zero"));
  EXPECT_THAT(run({"%n = xor i32 %tid, -1\n sdiv i32 -2147483648, %n"}),
              EndsWith("thread 0: overflows in a signed division"));
  EXPECT_THAT(device->getLaunches(), IsEmpty());
  EXPECT_EQ(run(copy("i32", 4)), "");
}

//===----------------------------------------------------------------------===//
// Limits
//===----------------------------------------------------------------------===//

using Limits = SimulatorTest;

TEST_F(Limits, ThreadsAndBlocks) {
  ASSERT_EQ(run({""}, 1, 1024), "");
  EXPECT_EQ(
      launch(1, 1056),
      "cannot launch kernel 'k' with 1056 threads; a block has 1 to 1024");
  EXPECT_THAT(launch(1, 0), HasSubstr("with 0 threads"));
  EXPECT_THAT(launch(0, 32), HasSubstr("with 0 blocks"));
  EXPECT_THAT(launch(int64_t{1} << 31, 32),
              EndsWith("2147483648 blocks; a grid has 1 to 2147483647"));
}

TEST_F(Limits, TheKernelsOwn) {
  EXPECT_EQ(run({"", "", R"("nvvm.maxntid"="64,1,1")"}, 1, 64), "");
  EXPECT_THAT(launch(1, 96), EndsWith("96 threads; its maxntid is 64"));
  EXPECT_EQ(run({"", "", R"("nvvm.reqntid"="64")"}, 1, 64), "");
  EXPECT_THAT(launch(1, 32), EndsWith("32 threads; its reqntid is 64"));
}

TEST_F(Limits, SharedMemory) {
  EXPECT_THAT(
      run({kWriteShared,
           "@tile = internal addrspace(3) global [12289 x i32] undef"}),
      EndsWith("49156 bytes of static shared memory; past 49152 it must be "
               "dynamic"));
  EXPECT_EQ(run({kWriteShared, kSharedTile}, 1, 1, 232448 - 8192), "");
  EXPECT_THAT(launch(1, 1, 232448 - 8191),
              EndsWith("8192 static and 224257 dynamic bytes of shared memory; "
                       "a block on sm_90 has at most 232448"));
}

TEST_F(Limits, Allocations) {
  reset(0, 200000);
  void *memory = nullptr;
  EXPECT_EQ(device->allocate(100000, &memory), NORM_FAILURE);
  EXPECT_STREQ(normGetLastError(),
               "cannot allocate 100000 bytes: the simulator's memory is "
               "limited to 200000 bytes, of which 131072 are in use; use "
               "smaller tensors or another target");
  EXPECT_EQ(device->allocate(SIZE_MAX, &memory), NORM_FAILURE);
  device->deallocate(y);
  for (int i = 0; i < 3000; ++i)
    device->deallocate(allocate(100000));
  EXPECT_EQ(std::bit_cast<uintptr_t>(allocate(100000)) % 256, 0U);
}

TEST_F(Limits, RecordsCountAsMemory) {
  reset(0, 200000);
  EXPECT_THAT(run(copy("i8", 1), 64, 1024),
              HasSubstr("cannot record an access: the simulator's memory is "
                        "limited to 200000 bytes"));
}

TEST_F(Limits, TheWrongKernel) {
  ASSERT_EQ(compile({""}), "");
  kernel.roles = "d";
  EXPECT_THAT(launch(1, 32), EndsWith("with 1 parameters; it takes 2"));
  kernel.name = "other";
  EXPECT_THAT(launch(1, 32), EndsWith("has no kernel of that name"));
  module.image = ".version 7.8";
  EXPECT_THAT(launch(1, 32), EndsWith("compile it for cuda-sim"));
}

TEST_F(Limits, WhatIsNotModelled) {
  const std::pair<Source, std::string> cases[] = {
      {{"call i32 @llvm.nvvm.read.ptx.sreg.smid()"},
       "the intrinsic 'llvm.nvvm.read.ptx.sreg.smid'"},
      {{"call i64 @llvm.readcyclecounter()"},
       "the intrinsic 'llvm.readcyclecounter'"},
      {{"cmpxchg ptr %x, i32 0, i32 1 monotonic monotonic"},
       "the atomic instruction 'cmpxchg'"},
      {{"atomicrmw fadd ptr %x, float 1.0 monotonic"},
       "an atomic access that is not to an integer"},
      {{R"(atomicrmw add ptr %x, i32 1 syncscope("block") monotonic)"},
       "an atomic access whose scope is less than the GPU"},
      {{R"(call void asm sideeffect "membar.gl;", ""())"}, "inline assembly"},
      {{"call void @f()", "declare void @f()"}, "a call to 'f'"},
      {{"call void %x()"}, "an indirect call"},
      {{"alloca i32"}, "local memory"},
      {{"load i32, ptr @g", "@g = global i32 0"}, "the global 'g'"},
      {{R"(%c = icmp eq i32 %tid, 0
           br i1 %c, label %a, label %b
        a: br label %b
        b: br i1 %c, label %a, label %end
        end:)"},
       "a loop with several entries"}};
  for (const auto &[source, what] : cases)
    EXPECT_EQ(compile(source), "kernel 'k' uses " + what +
                                   ", which the simulator does not model");
  EXPECT_THAT(run({"call i32 @llvm.nvvm.shfl.sync.idx.i32(i32 15, i32 0, i32 "
                   "0, i32 0)"}),
              EndsWith("mask 0xf, but the simulator models only whole warps"));
}
