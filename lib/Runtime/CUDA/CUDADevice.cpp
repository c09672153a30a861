//===- CUDADevice.cpp - A GPU behind NVIDIA's driver ----------------------===//

#include "norm/Runtime/CUDA/CUDADevice.h"

#include "../Message.h"
#include "Driver.h"
#include "norm/Support/Chips.h"

#include <array>
#include <bit>
#include <charconv>
#include <mutex>
#include <unordered_map>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

namespace {

struct LoadedKernel {
  CUfunction function = nullptr;
  int maxDynamicSharedBytes = 0;
};

struct LoadedModule {
  CUmodule handle = nullptr;
  std::unordered_map<const NormKernel *, LoadedKernel> kernels;
};

class CUDADevice final : public NormDevice {
public:
  ~CUDADevice() override;

  NormStatus open(int ordinal);

  std::string_view getChip() const override { return chip->name; }
  NormStatus allocate(size_t bytes, void **memory) override;
  void deallocate(void *memory) override;
  NormStatus copyToDevice(void *to, const void *from, size_t bytes,
                          void *stream) override;
  NormStatus copyToHost(void *to, const void *from, size_t bytes,
                        void *stream) override;
  NormStatus synchronize(void *stream) override;
  NormStatus launch(NormKernel &kernel, int64_t blocks, int64_t threads,
                    int64_t dynamicSharedBytes, void **parameters,
                    void *stream) override;
  void unload(NormModule &module) override;

private:
  /// Calls `body` in the primary context, then restores the caller's context.
  template <typename Body>
  CUresult inContext(Body body) const;

  NormStatus findKernel(const NormKernel &kernel, LoadedKernel &loaded);
  NormStatus loadModule(const NormModule &module, CUmodule &handle) const;
  NormStatus loadKernel(const NormKernel &kernel, CUmodule module,
                        LoadedKernel &loaded) const;

  Driver driver;
  CUdevice device = 0;
  CUcontext context = nullptr;
  const Chip *chip = nullptr;
  int maxSharedBytes = 0;

  /// Handles belong to one context. Keeping them here, and not in the module's
  /// `state`, lets a program run on several GPUs.
  std::unordered_map<const NormModule *, LoadedModule> modules;
  std::mutex modulesMutex;
};

} // namespace

/// The compute capability, times ten.
static int getCapability(const Chip &chip) {
  std::string_view digits = chip.name.substr(chip.name.find('_') + 1);
  int capability = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), capability);
  return capability;
}

/// PTX also runs on later GPUs, so one that kChips lacks can stand in for the
/// newest entry that asks for no more than it has.
static const Chip *chooseChip(int capability, int sharedBytes) {
  const Chip *newest = nullptr;
  for (const Chip &chip : kChips)
    if (getCapability(chip) <= capability &&
        chip.getSharedBytes() <= sharedBytes)
      newest = &chip;
  return newest;
}

NormStatus CUDADevice::open(int ordinal) {
  int count = 0;
  if (failed(driver.load()) ||
      failed(driver.check(driver.cuDeviceGetCount(&count), "count the GPUs")))
    return NORM_FAILURE;
  if (ordinal < 0 || ordinal >= count)
    return failWith("cannot open GPU ", ordinal, ": the NVIDIA driver finds ",
                    count, "; check CUDA_VISIBLE_DEVICES");

  auto query = [&](CUdevice_attribute attribute, int &value) {
    return driver.check(driver.cuDeviceGetAttribute(&value, attribute, device),
                        "query the GPU");
  };
  int major = 0;
  int minor = 0;
  if (failed(
          driver.check(driver.cuDeviceGet(&device, ordinal), "open the GPU")) ||
      failed(query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, major)) ||
      failed(query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, minor)) ||
      failed(query(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
                   maxSharedBytes)))
    return NORM_FAILURE;
  chip = chooseChip(major * 10 + minor, maxSharedBytes);
  if (!chip)
    return failWith("GPU ", ordinal, " is an sm_", major, minor,
                    ", and norm needs ", kChips[0].name, " or later");

  CUcontext primary = nullptr;
  if (failed(driver.check(driver.cuDevicePrimaryCtxRetain(&primary, device),
                          "open the GPU's primary context")))
    return NORM_FAILURE;
  context = primary;
  return NORM_SUCCESS;
}

CUDADevice::~CUDADevice() {
  if (!context)
    return;
  // Other users of the primary context would keep the modules alive.
  for (auto &entry : modules)
    inContext([&] { return driver.cuModuleUnload(entry.second.handle); });
  driver.cuDevicePrimaryCtxRelease(device);
}

template <typename Body>
CUresult CUDADevice::inContext(Body body) const {
  if (CUresult pushed = driver.cuCtxPushCurrent(context))
    return pushed;
  CUresult result = body();
  CUcontext ours = nullptr;
  CUresult popped = driver.cuCtxPopCurrent(&ours);
  return result ? result : popped;
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

NormStatus CUDADevice::allocate(size_t bytes, void **memory) {
  CUdeviceptr address = 0;
  // The driver refuses zero bytes.
  if (bytes != 0)
    if (CUresult result =
            inContext([&] { return driver.cuMemAlloc(&address, bytes); }))
      return failWith("cannot allocate ", bytes,
                      " bytes on the GPU: ", driver.describe(result));
  *memory = std::bit_cast<void *>(address);
  return NORM_SUCCESS;
}

void CUDADevice::deallocate(void *memory) {
  if (memory)
    inContext([&] {
      return driver.cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
    });
}

// The copies that take no stream are not ordered with a non-blocking one, so
// both directions enqueue the copy and then wait.

NormStatus CUDADevice::copyToDevice(void *to, const void *from, size_t bytes,
                                    void *stream) {
  auto enqueue = [&] {
    return driver.cuMemcpyHtoDAsync(reinterpret_cast<CUdeviceptr>(to), from,
                                    bytes, static_cast<CUstream>(stream));
  };
  if (bytes != 0 && failed(driver.check(inContext(enqueue), "copy to the GPU")))
    return NORM_FAILURE;
  return synchronize(stream);
}

NormStatus CUDADevice::copyToHost(void *to, const void *from, size_t bytes,
                                  void *stream) {
  auto enqueue = [&] {
    return driver.cuMemcpyDtoHAsync(to, reinterpret_cast<CUdeviceptr>(from),
                                    bytes, static_cast<CUstream>(stream));
  };
  if (bytes != 0 &&
      failed(driver.check(inContext(enqueue), "copy from the GPU")))
    return NORM_FAILURE;
  return synchronize(stream);
}

NormStatus CUDADevice::synchronize(void *stream) {
  CUresult result = inContext([&] {
    return driver.cuStreamSynchronize(static_cast<CUstream>(stream));
  });
  return driver.check(result, "finish the work on the GPU's stream");
}

//===----------------------------------------------------------------------===//
// Kernels
//===----------------------------------------------------------------------===//

NormStatus CUDADevice::loadModule(const NormModule &module,
                                  CUmodule &handle) const {
  std::array<char, 4096> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // An integer option goes in the place of the pointer.
  std::array<void *, 2> values = {log.data(),
                                  std::bit_cast<void *>(log.size())};
  CUresult result = inContext([&] {
    return driver.cuModuleLoadDataEx(&handle, module.image, options.size(),
                                     options.data(), values.data());
  });
  if (result == CUDA_SUCCESS)
    return NORM_SUCCESS;

  std::string remedy;
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    remedy = "; update the NVIDIA driver";
  else if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
    remedy = "; compile for " + std::string(chip->name);
  return failWith("cannot load the kernels on this ", chip->name,
                  " GPU: ", driver.describe(result), remedy,
                  log.front() ? "\n" : "", log.data());
}

NormStatus CUDADevice::loadKernel(const NormKernel &kernel, CUmodule module,
                                  LoadedKernel &loaded) const {
  CUresult result = inContext([&] {
    if (CUresult error =
            driver.cuModuleGetFunction(&loaded.function, module, kernel.name))
      return error;
    int staticBytes = 0;
    if (CUresult error = driver.cuFuncGetAttribute(
            &staticBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function))
      return error;
    // More than 48 KB, static and dynamic together, needs an opt-in. Asking for
    // the most, once, serves launches of every size from any thread.
    loaded.maxDynamicSharedBytes = maxSharedBytes - staticBytes;
    return driver.cuFuncSetAttribute(
        loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        loaded.maxDynamicSharedBytes);
  });
  if (result != CUDA_SUCCESS)
    return failWith("cannot load kernel '", kernel.name,
                    "': ", driver.describe(result));
  return NORM_SUCCESS;
}

NormStatus CUDADevice::findKernel(const NormKernel &kernel,
                                  LoadedKernel &loaded) {
  std::scoped_lock lock(modulesMutex);
  if (!modules.contains(kernel.module)) {
    CUmodule handle = nullptr;
    if (failed(loadModule(*kernel.module, handle)))
      return NORM_FAILURE;
    modules[kernel.module].handle = handle;
  }
  LoadedModule &module = modules[kernel.module];
  if (auto known = module.kernels.find(&kernel);
      known != module.kernels.end()) {
    loaded = known->second;
    return NORM_SUCCESS;
  }
  if (failed(loadKernel(kernel, module.handle, loaded)))
    return NORM_FAILURE;
  module.kernels[&kernel] = loaded;
  return NORM_SUCCESS;
}

NormStatus CUDADevice::launch(NormKernel &kernel, int64_t blocks,
                              int64_t threads, int64_t dynamicSharedBytes,
                              void **parameters, void *stream) {
  LoadedKernel loaded;
  if (failed(findKernel(kernel, loaded)))
    return NORM_FAILURE;
  if (dynamicSharedBytes > loaded.maxDynamicSharedBytes)
    return failWith("cannot launch kernel '", kernel.name, "' with ",
                    dynamicSharedBytes,
                    " bytes of dynamic shared memory: this GPU has room for ",
                    loaded.maxDynamicSharedBytes, "; compile for ", chip->name);

  CUresult result = inContext([&] {
    return driver.cuLaunchKernel(loaded.function, blocks, 1, 1, threads, 1, 1,
                                 dynamicSharedBytes,
                                 static_cast<CUstream>(stream), parameters,
                                 /*extra=*/nullptr);
  });
  if (result != CUDA_SUCCESS)
    return failWith("cannot launch kernel '", kernel.name,
                    "': ", driver.describe(result));
  return NORM_SUCCESS;
}

void CUDADevice::unload(NormModule &module) {
  std::scoped_lock lock(modulesMutex);
  if (auto entry = modules.extract(&module))
    inContext([&] { return driver.cuModuleUnload(entry.mapped().handle); });
}

std::unique_ptr<NormDevice> mlir::norm::runtime::openCUDADevice(int ordinal) {
  auto device = std::make_unique<CUDADevice>();
  if (failed(device->open(ordinal)))
    return nullptr;
  return device;
}
