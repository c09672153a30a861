//===- ErrorTest.cpp - Tests of the last error ----------------------------===//

#include "norm/Runtime/Error.h"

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
