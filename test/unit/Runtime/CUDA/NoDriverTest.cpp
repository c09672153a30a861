//===- NoDriverTest.cpp - Tests of a machine without a GPU ----------------===//

#include "Runtime/CUDA/CUDADevice.h"

#include <gmock/gmock.h>

#include <dlfcn.h>

TEST(NoDriver, IsReported) {
  if (dlopen("libcuda.so.1", RTLD_LAZY))
    GTEST_SKIP() << "this machine has an NVIDIA driver";
  EXPECT_EQ(mlir::norm::runtime::openCUDADevice(), nullptr);
  EXPECT_THAT(normGetLastError(),
              testing::StartsWith("no NVIDIA driver is installed (libcuda"));
}
