//===- ErrorTest.cpp - Tests of the last error ----------------------------===//

#include "Runtime/Error.h"

#include "Runtime/ABI.h"

#include <gtest/gtest.h>

#include <thread>

using namespace mlir::norm::runtime;

TEST(Error, BelongsToTheThread) {
  EXPECT_EQ(fail("mine"), NORM_FAILURE);
  std::thread([] {
    EXPECT_STREQ(normGetLastError(), "");
    fail("theirs");
  }).join();
  EXPECT_STREQ(normGetLastError(), "mine");
}

TEST(Error, FillsInValues) {
  int64_t values[] = {-3, int64_t{1} << 40};
  EXPECT_EQ(normRtFail("{1} is not {0}, not {0}", values, 2), NORM_FAILURE);
  EXPECT_STREQ(normGetLastError(), "1099511627776 is not -3, not -3");
}

TEST(Error, KeepsOtherBraces) {
  int64_t value = 7;
  normRtFail("x{rank}.mlir {} {1} {-1} {99999999999999999999} {{0}} {0", &value,
             1);
  EXPECT_STREQ(normGetLastError(),
               "x{rank}.mlir {} {1} {-1} {99999999999999999999} {7} {0");
}
