//===- AllReduceTest.cpp - Tests of a rank on its own ---------------------===//

#include "Layer.h"
#include "norm/Runtime/Collectives/MPI.h"
#include "norm/Runtime/Trace.h"

#include <gtest/gtest.h>

#include <cstring>

using namespace mlir::norm::runtime;
using namespace mlir::norm::test;

TEST(OneRank, CopiesBitsAndSendsNothing) {
  // Any bits, NaNs among them, and more than one copy's worth.
  Moments<float> local{int64_t{1} << 60, {}, {}};
  for (uint32_t i = 0; i < 10000; ++i) {
    local.mean.push_back(std::bit_cast<float>(i * 2654435761u));
    local.m2.push_back(std::bit_cast<float>(~i));
  }
  HostDevice hostDevice;
  for (HostDevice *device : {&hostDevice, static_cast<HostDevice *>(nullptr)}) {
    NormTrace trace;
    Moments<float> merged;
    ASSERT_EQ(allReduce({device, nullptr, nullptr, nullptr, &trace}, "bn",
                        local, merged),
              NORM_SUCCESS);
    EXPECT_EQ(merged.count, local.count);
    size_t bytes = local.mean.size() * sizeof(float);
    EXPECT_EQ(std::memcmp(merged.mean.data(), local.mean.data(), bytes), 0);
    EXPECT_EQ(std::memcmp(merged.m2.data(), local.m2.data(), bytes), 0);
    EXPECT_EQ(trace.collectives + trace.sizeChecks, 0);
  }
}

TEST(OneRank, InPlaceNeverWaitsForTheDevice) {
  HostDevice device;
  Moments<double> moments{3, {1}, {2}};
  EXPECT_EQ(allReduce({&device, nullptr, nullptr, nullptr, nullptr}, "bn",
                      moments, moments),
            NORM_SUCCESS);
  EXPECT_EQ(device.waits, 0);
}

TEST(OneRank, NamesTheLayerOfAFailedCopy) {
  HostDevice device;
  device.faulty = true;
  Moments<double> local{3, {1}, {2}};
  Moments<double> merged;
  EXPECT_EQ(allReduce({&device, nullptr, nullptr, nullptr, nullptr},
                      "net.mlir:3:8", local, merged),
            NORM_FAILURE);
  EXPECT_STREQ(normGetLastError(), "cannot synchronize the layer at "
                                   "net.mlir:3:8: the device is faulty");
}

TEST(OneRank, HasNoMPIToEnd) {
  EXPECT_FALSE(isLaunchedByMPI());
  EXPECT_EQ(finalizeMPI(), NORM_SUCCESS);
  abortMPI(1);
}
