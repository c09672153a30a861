//===- CUDADeviceTest.cpp - Tests against the recording driver ------------===//

#include "Runtime/CUDA/CUDADevice.h"
#include "Support/Chips.h"

#include <gmock/gmock.h>

#include <cuda.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <thread>

using namespace mlir::norm::runtime;
using namespace testing;

static constexpr const char *kPTX = ".version 7.8\n"
                                    ".entry reduce()\n"
                                    ".entry apply()\n";

namespace {
class CUDA : public Test {
protected:
  CUDA() { set("LOG", logPath); }

  ~CUDA() override {
    device.reset();
    takeCalls();
    for (const std::string &name : settings)
      unsetenv(name.c_str());
  }

  void set(const std::string &name, const std::string &value) {
    settings.push_back("NORM_TEST_CUDA_" + name);
    setenv(settings.back().c_str(), value.c_str(), /*replace=*/1);
  }

  void makeFail(const std::string &function, CUresult error) {
    set("FAIL", function + "=" + std::to_string(error));
  }

  /// The calls since the last time, but for those that push and pop the
  /// context. Each push must have had its pop.
  std::vector<std::string> takeCalls() {
    std::vector<std::string> calls;
    int depth = 0;
    std::ifstream log(logPath);
    for (std::string line; std::getline(log, line);) {
      if (line == "cuCtxPushCurrent_v2")
        ++depth;
      else if (line == "cuCtxPopCurrent_v2")
        --depth;
      else
        calls.push_back(line);
    }
    EXPECT_EQ(depth, 0);
    std::filesystem::remove(logPath);
    return calls;
  }

  /// Also takes the primary context, as the first work would.
  void open() {
    device = openCUDADevice();
    ASSERT_TRUE(device) << normGetLastError();
    ASSERT_EQ(device->whileCurrent([] { return NORM_SUCCESS; }), NORM_SUCCESS);
    ASSERT_THAT(takeCalls(), Not(IsEmpty()))
        << "LD_LIBRARY_PATH must lead to the recording driver";
  }

  static std::string getOpenError(int ordinal = 0) {
    return openCUDADevice(ordinal) ? "" : normGetLastError();
  }

  NormStatus launch(NormKernel &kernel, int64_t sharedBytes = 0) {
    return launch(kernel, {5, 128, sharedBytes});
  }

  NormStatus launch(NormKernel &kernel, const NormGrid &grid) {
    std::array<void *, 1> parameters{};
    return device->launch(kernel, grid, parameters.data(), stream);
  }

  int64_t countBlocks(const NormGrid &grid) {
    int64_t blocks = -1;
    EXPECT_EQ(device->countResidentBlocks(reduce, grid, stream, blocks),
              NORM_SUCCESS);
    return blocks;
  }
  int64_t countInTeam(int64_t sharedBytes) {
    return countBlocks({1, 512, sharedBytes, 1, /*isCooperative=*/1});
  }
  int64_t countInClusters(int64_t blocks) {
    return countBlocks({1, 512, 200 << 10, blocks});
  }

  /// Calls `body` with the context of `owner` current, as its user would.
  static void inContextOf(void *owner, const std::function<void()> &body) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    auto call = [&]<typename... Args>(const char *name, Args... args) {
      auto function = reinterpret_cast<int (*)(Args...)>(dlsym(driver, name));
      EXPECT_EQ(function(args...), CUDA_SUCCESS);
    };
    CUcontext context = nullptr, last = nullptr;
    call("cuStreamGetCtx", owner, &context);
    call("cuCtxPushCurrent_v2", context);
    body();
    call("cuCtxPopCurrent_v2", &last);
    EXPECT_EQ(last, context);
  }

  std::string logPath = TempDir() + "norm-cuda-" + std::to_string(getpid());
  std::vector<std::string> settings;
  void *stream = std::bit_cast<void *>(uintptr_t{7});
  void *greenStream = std::bit_cast<void *>(uintptr_t{99});
  void *otherGPUsStream = std::bit_cast<void *>(uintptr_t{101});
  NormModule module{kPTX, nullptr};
  NormKernel reduce{&module, "reduce", "", "", nullptr};
  NormKernel apply{&module, "apply", "", "", nullptr};
  std::unique_ptr<NormDevice> device;
};
} // namespace

TEST_F(CUDA, HoldsThePrimaryContextOnlyOnceItHasWork) {
  device = openCUDADevice();
  std::vector<std::string> calls = takeCalls();
  std::erase(calls, "cuDeviceGetAttribute");
  EXPECT_THAT(calls, ElementsAre("cuDriverGetVersion", "cuInit",
                                 "cuDeviceGetCount", "cuDeviceGet"));
  makeFail("cuDevicePrimaryCtxRetain", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(device->synchronize(stream), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("CUDA_ERROR_OUT_OF_MEMORY"));
  set("FAIL", "");
  takeCalls();
  EXPECT_EQ(device->synchronize(stream), NORM_SUCCESS);
  device.reset();
  EXPECT_THAT(takeCalls(), ElementsAre("cuDevicePrimaryCtxRetain device=0",
                                       "cuStreamSynchronize stream=7",
                                       "cuDevicePrimaryCtxRelease_v2"));
}

TEST_F(CUDA, ChoosesTheNewestChipThatFits) {
  struct Case {
    int capability;
    int sharedKilobytes;
    const char *chip;
  };
  for (Case gpu : {Case{75, 64, "sm_75"}, Case{80, 163, "sm_80"},
                   Case{89, 99, "sm_89"}, Case{100, 227, "sm_100"},
                   Case{88, 99, "sm_86"}, Case{121, 99, "sm_120"}}) {
    set("CAPABILITY", std::to_string(gpu.capability));
    set("SHARED", std::to_string(gpu.sharedKilobytes << 10));
    ASSERT_NO_FATAL_FAILURE(open());
    EXPECT_EQ(mlir::norm::getChipName(device->getChip()), gpu.chip);
  }
}

TEST_F(CUDA, DescribesHowItDiffersFromTheTypicalProduct) {
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(device->getChip(), "sm_90");
  set("PROCESSORS", "114");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(device->getChip(), "sm_90:multiprocessors=114");
}

TEST_F(CUDA, LaunchesClusters) {
  ASSERT_NO_FATAL_FAILURE(open());
  ASSERT_EQ(launch(reduce, {16, 512, 200 << 10, 8}), NORM_SUCCESS);
  EXPECT_EQ(takeCalls().back(),
            "cuLaunchKernelEx reduce grid=16x1x1 block=512x1x1 shared=204800 "
            "cluster=8 cooperative=0 stream=7");
}

TEST_F(CUDA, LaunchesAsManyCooperativeBlocksAsItCounts) {
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(countInTeam(100 << 10), 264);
  EXPECT_EQ(countInTeam(228 << 10), 0);
  ASSERT_EQ(launch(reduce, {264, 512, 100 << 10, 1, 1}), NORM_SUCCESS);
  EXPECT_THAT(takeCalls().back(), EndsWith("cluster=1 cooperative=1 stream=7"));
  EXPECT_EQ(launch(reduce, {265, 512, 100 << 10, 1, 1}), NORM_FAILURE);

  set("COOPERATIVE", "0");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(countInTeam(0), 0);
}

TEST_F(CUDA, AsksTheDriverWhichClustersFit) {
  set("CLUSTER", "4");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(countInClusters(4), 132);
  EXPECT_EQ(countInClusters(8), 0);
  makeFail("cuOccupancyMaxActiveClusters", CUDA_ERROR_INVALID_CLUSTER_SIZE);
  EXPECT_EQ(countInClusters(2), 0);
  takeCalls();
  EXPECT_EQ(countInClusters(4), 132);
  EXPECT_THAT(takeCalls(), IsEmpty());
}

TEST_F(CUDA, CountsOnlyTheMultiprocessorsThatMPSGrants) {
  set("AFFINITY", "20");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(countInTeam(200 << 10), 20);
}

TEST_F(CUDA, WorksInTheGreenContextOfAStream) {
  for (const char *version : {"13000", "12060"}) {
    set("VERSION", version);
    ASSERT_NO_FATAL_FAILURE(open());
    void *event = nullptr;
    ASSERT_EQ(device->createEvent(&event), NORM_SUCCESS);
    for (int round = 0; round < 4; ++round) {
      bool isGreen = round % 2;
      stream = isGreen ? greenStream : std::bit_cast<void *>(uintptr_t{7});
      EXPECT_EQ(countInTeam(200 << 10), isGreen ? 16 : 132);
      EXPECT_EQ(countInClusters(8) == 0, isGreen);
      EXPECT_EQ(launch(reduce), NORM_SUCCESS) << normGetLastError();
      EXPECT_EQ(device->recordEvent(event, stream), NORM_SUCCESS);
    }
    EXPECT_THAT(takeCalls(), AllOf(Contains("cuModuleLoadDataEx").Times(2),
                                   Contains("cuEventCreate").Times(2)));
    set("VERSION", "13000");
    inContextOf(greenStream, [&] {
      device->destroyEvent(event);
      device.reset();
    });
    EXPECT_THAT(takeCalls(), AllOf(Contains("cuModuleUnload").Times(2),
                                   Contains("cuEventDestroy_v2").Times(2)));
  }
}

TEST_F(CUDA, TheDefaultStreamIsThatOfTheCallersContext) {
  ASSERT_NO_FATAL_FAILURE(open());
  stream = nullptr;
  inContextOf(greenStream, [&] {
    EXPECT_EQ(countInTeam(200 << 10), 16);
    device->unload(module);
  });
  EXPECT_EQ(countInTeam(200 << 10), 132);
}

TEST_F(CUDA, LeavesADestroyedContextAlone) {
  ASSERT_NO_FATAL_FAILURE(open());
  stream = greenStream;
  ASSERT_EQ(launch(reduce), NORM_SUCCESS);
  set("GREEN_ID", "11");
  ASSERT_EQ(launch(reduce), NORM_SUCCESS);
  inContextOf(greenStream, [&] { device->unload(module); });
  EXPECT_THAT(takeCalls(), AllOf(Contains("cuModuleLoadDataEx").Times(2),
                                 Contains("cuModuleUnload").Times(1)));
}

TEST_F(CUDA, TellsGPUsApart) {
  set("GPUS", "2");
  ASSERT_NO_FATAL_FAILURE(open());
  std::unique_ptr<NormDevice> second = openCUDADevice(1);
  ASSERT_EQ(second->synchronize(otherGPUsStream), NORM_SUCCESS);
  EXPECT_EQ(getCurrentCUDADevice(), 0);
  ASSERT_EQ(launch(reduce), NORM_SUCCESS);
  takeCalls();
  inContextOf(otherGPUsStream, [&] {
    EXPECT_EQ(getCurrentCUDADevice(), 1);
    stream = nullptr;
    EXPECT_EQ(launch(reduce), NORM_SUCCESS);
  });
  EXPECT_THAT(takeCalls(), Not(Contains("cuModuleLoadDataEx")));
  stream = otherGPUsStream;
  EXPECT_EQ(launch(reduce), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("give a stream of the GPU"));
}

TEST_F(CUDA, AFirstCallDoesNotSpoilACapture) {
  ASSERT_NO_FATAL_FAILURE(open());
  set("CAPTURING", "1");
  void *memory = nullptr;
  EXPECT_EQ(device->allocate(8, &memory), NORM_SUCCESS);
  EXPECT_EQ(launch(reduce), NORM_SUCCESS) << normGetLastError();
  device->deallocate(memory);
  EXPECT_THAT(takeCalls(), Not(Contains(StartsWith("cuStreamSynchronize"))));
}

TEST_F(CUDA, RunsNoTeamsBesideNCCLUnlessItIsTold) {
  ASSERT_NO_FATAL_FAILURE(open());
  // In a child, since other tests need a process without NCCL.
  auto check = [&] {
    bool holds = countInTeam(0) > 0;
    holds &= dlopen("libnccl.so.2", RTLD_LAZY) && countInTeam(0) == 0;
    holds &= countInClusters(8) > 0;
    device->allowTeams(true);
    std::_Exit(holds && countInTeam(0) > 0 ? 0 : 1);
  };
  EXPECT_EXIT(check(), ExitedWithCode(0), "");
  device->allowTeams(false);
  EXPECT_EQ(countInTeam(0), 0);
}

TEST_F(CUDA, AnOldDriverHasNoClustersAndNoTeams) {
  set("VERSION", "11070");
  ASSERT_NO_FATAL_FAILURE(open());
  EXPECT_EQ(countInTeam(0), 0);
  EXPECT_EQ(countInClusters(2), 0);
  EXPECT_EQ(launch(reduce, {4, 128, 0, 2}), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              EndsWith("in clusters of 2 blocks: this GPU allows 1; compile "
                       "for sm_90:cluster_blocks=1"));
}

TEST_F(CUDA, ZeroesOnTheStreamWithoutWaiting) {
  ASSERT_NO_FATAL_FAILURE(open());
  std::array<int, 3> words = {1, 2, 3};
  EXPECT_EQ(device->zero(words.data(), 8, stream), NORM_SUCCESS);
  EXPECT_THAT(words, ElementsAre(0, 0, 3));
  EXPECT_THAT(takeCalls(), ElementsAre("cuMemsetD8Async bytes=8 stream=7"));
}

TEST_F(CUDA, SaysWhyItCannotOpen) {
  EXPECT_THAT(getOpenError(1),
              HasSubstr("cannot open GPU 1: the NVIDIA driver finds 1"));
  set("CAPABILITY", "70");
  EXPECT_EQ(getOpenError(), "GPU 0 is an sm_70, and norm needs sm_75 or later");
  makeFail("cuInit", CUDA_ERROR_NO_DEVICE);
  EXPECT_THAT(getOpenError(), HasSubstr("the NVIDIA driver finds no GPU"));
  makeFail("cuInit", CUDA_ERROR_STUB_LIBRARY);
  EXPECT_THAT(getOpenError(), HasSubstr("no NVIDIA driver is installed"));
  set("VERSION", "10020");
  EXPECT_THAT(getOpenError(),
              HasSubstr("supports CUDA 10.2, and norm needs 11.0 or later"));
}

TEST_F(CUDA, ReleasesNothingAfterAFailedOpen) {
  for (const char *function :
       {"cuInit", "cuDeviceGetCount", "cuDeviceGet", "cuDeviceGetAttribute"}) {
    makeFail(function, CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_THAT(getOpenError(), HasSubstr("CUDA_ERROR_OUT_OF_MEMORY"));
    EXPECT_EQ(takeCalls().back(), function);
  }
}

TEST_F(CUDA, CopiesInStreamOrder) {
  ASSERT_NO_FATAL_FAILURE(open());
  std::array<int, 3> sent = {1, 2, 3};
  std::array<int, 3> received{};
  void *memory = nullptr;
  ASSERT_EQ(device->allocate(12, &memory), NORM_SUCCESS);
  EXPECT_EQ(device->copyToDevice(memory, sent.data(), 12, stream),
            NORM_SUCCESS);
  EXPECT_EQ(device->copyToHost(received.data(), memory, 12, stream),
            NORM_SUCCESS);
  device->deallocate(memory);
  EXPECT_EQ(received, sent);
  EXPECT_THAT(takeCalls(),
              ElementsAre("cuMemAlloc_v2 bytes=12",
                          "cuMemcpyHtoDAsync_v2 bytes=12 stream=7",
                          "cuStreamSynchronize stream=7",
                          "cuMemcpyDtoHAsync_v2 bytes=12 stream=7",
                          "cuStreamSynchronize stream=7", "cuMemFree_v2"));
}

TEST_F(CUDA, KeepsEmptyBuffersFromTheDriver) {
  ASSERT_NO_FATAL_FAILURE(open());
  void *memory = &module;
  EXPECT_EQ(device->allocate(0, &memory), NORM_SUCCESS);
  EXPECT_EQ(memory, nullptr);
  EXPECT_EQ(device->copyToDevice(memory, nullptr, 0, stream), NORM_SUCCESS);
  EXPECT_EQ(device->copyToHost(nullptr, memory, 0, stream), NORM_SUCCESS);
  device->deallocate(memory);
  EXPECT_THAT(takeCalls(), Each("cuStreamSynchronize stream=7"));
}

TEST_F(CUDA, ReportsMemoryErrors) {
  ASSERT_NO_FATAL_FAILURE(open());
  void *memory = nullptr;
  makeFail("cuMemAlloc_v2", CUDA_ERROR_OUT_OF_MEMORY);
  EXPECT_EQ(device->allocate(4096, &memory), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              HasSubstr("4096 bytes on the GPU: CUDA_ERROR_OUT_OF_MEMORY"));

  int word = 0;
  makeFail("cuMemcpyHtoDAsync_v2", CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(device->copyToDevice(&word, &word, 4, stream), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("cannot copy to the GPU"));
  makeFail("cuMemcpyDtoHAsync_v2", CUDA_ERROR_INVALID_VALUE);
  EXPECT_EQ(device->copyToHost(&word, &word, 4, stream), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("cannot copy from the GPU"));
}

TEST_F(CUDA, LoadsOnFirstUseAndThenOnlyLaunches) {
  ASSERT_NO_FATAL_FAILURE(open());
  std::string shape = " grid=5x1x1 block=128x1x1 shared=0 stream=7";
  ASSERT_EQ(launch(reduce), NORM_SUCCESS);
  ASSERT_EQ(launch(apply), NORM_SUCCESS);
  EXPECT_THAT(takeCalls(),
              ElementsAre("cuModuleLoadDataEx", "cuModuleGetFunction reduce",
                          "cuFuncGetAttribute", "cuFuncSetAttribute 232448",
                          "cuLaunchKernel reduce" + shape,
                          "cuModuleGetFunction apply", "cuFuncGetAttribute",
                          "cuFuncSetAttribute 232448",
                          "cuLaunchKernel apply" + shape));
  ASSERT_EQ(launch(reduce), NORM_SUCCESS);
  EXPECT_THAT(takeCalls(), ElementsAre("cuLaunchKernel reduce" + shape));
}

TEST_F(CUDA, LoadsOnceForManyThreads) {
  ASSERT_NO_FATAL_FAILURE(open());
  {
    std::array<std::jthread, 8> threads;
    for (std::jthread &thread : threads)
      thread = std::jthread([&] { EXPECT_EQ(launch(reduce), NORM_SUCCESS); });
  }
  EXPECT_THAT(takeCalls(),
              AllOf(Contains("cuModuleLoadDataEx").Times(1),
                    Contains("cuModuleGetFunction reduce").Times(1),
                    Contains(StartsWith("cuLaunchKernel")).Times(8)));
}

TEST_F(CUDA, OptsInToSharedMemory) {
  set("STATIC_SHARED", "10240");
  ASSERT_NO_FATAL_FAILURE(open());
  // The second size passes 48 KB only together with the static part.
  for (int64_t kilobytes : {1, 40, 217, 100})
    EXPECT_EQ(launch(reduce, kilobytes << 10), NORM_SUCCESS) << kilobytes;
  EXPECT_EQ(launch(reduce, 222209), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              HasSubstr("222209 bytes of dynamic shared memory: this GPU has "
                        "room for 222208"));
}

TEST_F(CUDA, QuotesTheCompilersLog) {
  ASSERT_NO_FATAL_FAILURE(open());
  module.image = "not PTX";
  EXPECT_EQ(launch(reduce), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), AllOf(HasSubstr("CUDA_ERROR_INVALID_PTX"),
                                        EndsWith("no .version directive")));
}

TEST_F(CUDA, GivesARemedyForAModuleThatDoesNotFit) {
  ASSERT_NO_FATAL_FAILURE(open());
  makeFail("cuModuleLoadDataEx", CUDA_ERROR_UNSUPPORTED_PTX_VERSION);
  EXPECT_EQ(launch(reduce), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(),
              EndsWith("CUDA error 222; update the NVIDIA driver"));
  makeFail("cuModuleLoadDataEx", CUDA_ERROR_NO_BINARY_FOR_GPU);
  EXPECT_EQ(launch(reduce), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), EndsWith("; compile for sm_90"));
}

TEST_F(CUDA, NamesTheKernelThatFailsAndRecovers) {
  ASSERT_NO_FATAL_FAILURE(open());
  for (const char *function : {"cuModuleGetFunction", "cuFuncGetAttribute",
                               "cuFuncSetAttribute", "cuLaunchKernel"}) {
    makeFail(function, CUDA_ERROR_INVALID_VALUE);
    EXPECT_EQ(launch(apply), NORM_FAILURE);
    EXPECT_THAT(normGetLastError(),
                HasSubstr("kernel 'apply': CUDA_ERROR_INVALID_VALUE"));
  }
  set("FAIL", "");
  EXPECT_EQ(launch(apply, 100 << 10), NORM_SUCCESS);
}

TEST_F(CUDA, ReportsAKernelsFaultAtTheNextWait) {
  ASSERT_NO_FATAL_FAILURE(open());
  makeFail("cuStreamSynchronize", CUDA_ERROR_ILLEGAL_ADDRESS);
  EXPECT_EQ(launch(reduce), NORM_SUCCESS);
  EXPECT_EQ(device->synchronize(stream), NORM_FAILURE);
  EXPECT_THAT(normGetLastError(), HasSubstr("CUDA_ERROR_ILLEGAL_ADDRESS"));
}

TEST_F(CUDA, UnloadsEachModuleOnce) {
  ASSERT_NO_FATAL_FAILURE(open());
  NormModule other{kPTX, nullptr};
  apply.module = &other;
  ASSERT_EQ(launch(reduce), NORM_SUCCESS);
  ASSERT_EQ(launch(apply), NORM_SUCCESS);
  takeCalls();
  device->unload(module);
  device->unload(module);
  EXPECT_THAT(takeCalls(), ElementsAre("cuModuleUnload"));
  device.reset();
  EXPECT_THAT(takeCalls(),
              ElementsAre("cuModuleUnload", "cuDevicePrimaryCtxRelease_v2"));
}
