//===- AllReduceTest.cpp - Tests of a rank on its own ---------------------===//

#include "Layer.h"
#include "Runtime/Collectives/MPI.h"
#include "Runtime/Trace.h"

#include <gtest/gtest.h>

using namespace mlir::norm::runtime;
using namespace mlir::norm::test;

TEST(OneRank, SendsNothingAndNeverWaitsForTheDevice) {
  HostDevice device;
  NormTrace trace;
  NormCommunicator alone(0, 1);
  for (NormCommunicator *world :
       {&alone, static_cast<NormCommunicator *>(nullptr)})
    for (int64_t bits : {32, 64}) {
      std::vector<double> values = {3, 1, 2};
      ASSERT_EQ(exchange({&device, nullptr, nullptr, world, &trace}, "bn",
                         values, bits),
                NORM_SUCCESS);
      EXPECT_EQ(values, std::vector<double>({3, 1, 2}));
    }
  EXPECT_EQ(device.waits + device.allocations, 0);
  EXPECT_EQ(trace.collectives + trace.sizeChecks, 0);
}

TEST(OneRank, HasNoMPIToEnd) {
  EXPECT_FALSE(isLaunchedByMPI());
  EXPECT_EQ(finalizeMPI(), NORM_SUCCESS);
  abortMPI(1);
}
