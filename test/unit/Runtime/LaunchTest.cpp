//===- LaunchTest.cpp - Tests of normRtLaunch -----------------------------===//

#include "HostDevice.h"
#include "Runtime/Trace.h"
#include "Support/Chips.h"

#include <gmock/gmock.h>

using namespace mlir::norm;
using testing::HasSubstr;

namespace {
struct Launch : testing::Test {
  NormStatus launch(int64_t blocks, int64_t threads) {
    NormGrid grid{blocks, threads, 512};
    return normRtLaunch(&context, &kernel, &grid, nullptr);
  }

  test::HostDevice device;
  NormTrace trace;
  int stream = 0;
  NormContext context{&device, &stream, nullptr, nullptr, &trace};
  NormKernel kernel{nullptr, "apply", "split", "", nullptr};
};
} // namespace

TEST_F(Launch, UsesTheCallersStreamAndIsTraced) {
  ASSERT_EQ(launch(kMaxBlocksPerGrid, 1024), NORM_SUCCESS);
  EXPECT_EQ(device.lastStream, &stream);
  EXPECT_EQ(device.waits, 0);
  EXPECT_THAT(trace.launches, testing::ElementsAre(testing::FieldsAre(
                                  "apply", "split", kMaxBlocksPerGrid, 1024,
                                  512, 0, 1, false)));
}

TEST_F(Launch, MemsetsAreTracedApart) {
  int64_t word = -1;
  ASSERT_EQ(normRtZero(&context, test::HostDevice::translate(&word), 8),
            NORM_SUCCESS);
  ASSERT_EQ(normRtZero(&context, nullptr, 0), NORM_SUCCESS);
  EXPECT_EQ(word, 0);
  EXPECT_EQ(device.lastStream, &stream);
  EXPECT_EQ(trace.memsets, 1);
  EXPECT_EQ(trace.memsetBytes, 8);
  EXPECT_THAT(trace.launches, testing::IsEmpty());
}

TEST_F(Launch, AReadWaitsAndSoCannotBeCaptured) {
  int64_t from = 7, to = 0;
  void *onDevice = test::HostDevice::translate(&from);
  ASSERT_EQ(normRtRead(&context, &to, onDevice, 8), NORM_SUCCESS);
  EXPECT_EQ(to, 7);
  EXPECT_EQ(device.lastStream, &stream);

  struct : test::HostDevice {
    bool isCapturing(void *) override { return true; }
  } capturing;
  context.device = &capturing;
  EXPECT_EQ(normRtRead(&context, &to, onDevice, 8), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("call it outside the graph"));
  EXPECT_EQ(capturing.waits, 0);
}

TEST_F(Launch, NeedsNoTrace) {
  context.trace = nullptr;
  EXPECT_EQ(launch(1, 1), NORM_SUCCESS);
  EXPECT_EQ(device.launches, 1);
}

TEST_F(Launch, NeedsADevice) {
  context.device = nullptr;
  EXPECT_EQ(launch(1, 32), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("the context has no device"));
}

TEST_F(Launch, RefusesSizesPastTheLimits) {
  EXPECT_EQ(launch(kMaxBlocksPerGrid + 1, 32), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              HasSubstr("'apply' on 2147483648 blocks: a grid has 1 to "
                        "2147483647"));
  EXPECT_EQ(launch(1, 1025), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              HasSubstr("1025 threads: a block has 1 to 1024"));
  EXPECT_EQ(launch(0, 32), NORM_FAILURE);
  EXPECT_EQ(launch(1, 0), NORM_FAILURE);
  EXPECT_EQ(device.launches, 0);
}

TEST_F(Launch, PassesOnTheDevicesError) {
  device.faulty = true;
  EXPECT_EQ(launch(1, 32), NORM_FAILURE);
  EXPECT_STREQ(normGetLastError(), "the device is faulty");
  EXPECT_THAT(trace.launches, testing::IsEmpty());
}
