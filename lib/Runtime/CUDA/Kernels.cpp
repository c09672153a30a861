//===- Kernels.cpp - Loading and launching a GPU's kernels ----------------===//

#include "Kernels.h"

#include "../Message.h"

#include <algorithm>
#include <bit>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

namespace {
/// A grid as cuLaunchKernelEx takes it. It points into itself.
struct LaunchConfig : CUlaunchConfig {
  LaunchConfig(const NormGrid &grid, void *stream);
  LaunchConfig(const LaunchConfig &) = delete;
  LaunchConfig &operator=(const LaunchConfig &) = delete;

  std::array<CUlaunchAttribute, 2> attributes{};
};
} // namespace

Kernels::~Kernels() {
  // Other users of a context would keep the modules alive.
  for (auto &entry : modules)
    unloadCopies(entry.second);
}

NormStatus Kernels::loadModule(const NormModule &module,
                               CUmodule &handle) const {
  std::array<char, 4096> log{};
  std::array options = {CU_JIT_ERROR_LOG_BUFFER,
                        CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  // An integer option goes in the place of the pointer.
  std::array<void *, 2> values = {log.data(),
                                  std::bit_cast<void *>(log.size())};
  CUresult result = driver.cuModuleLoadDataEx(
      &handle, module.image, options.size(), options.data(), values.data());
  if (result == CUDA_SUCCESS)
    return NORM_SUCCESS;

  std::string remedy;
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    remedy = "; update the NVIDIA driver";
  else if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
    remedy = "; compile for " + gpu.description;
  std::ranges::replace(log, '\n', ' ');
  return failWith("cannot load the kernels on this ", gpu.chip.name,
                  " GPU: ", driver.describe(result), remedy,
                  log.front() ? "; its log says: " : "", log.data());
}

NormStatus Kernels::loadKernel(const NormKernel &kernel, CUmodule module,
                               LoadedKernel &loaded) const {
  CUresult result = [&] {
    if (CUresult error =
            driver.cuModuleGetFunction(&loaded.function, module, kernel.name))
      return error;
    int staticBytes = 0;
    if (CUresult error = driver.cuFuncGetAttribute(
            &staticBytes, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, loaded.function))
      return error;
    // More than 48 KB, static and dynamic together, needs an opt-in. Asking for
    // the most, once, serves launches of every size from any thread.
    loaded.maxDynamicSharedBytes = gpu.maxSharedBytes - staticBytes;
    return driver.cuFuncSetAttribute(
        loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        loaded.maxDynamicSharedBytes);
  }();
  if (result != CUDA_SUCCESS)
    return failWith("cannot load kernel '", kernel.name,
                    "': ", driver.describe(result));
  return NORM_SUCCESS;
}

Kernels::LoadedKernel *Kernels::findKernel(const NormKernel &kernel) {
  std::scoped_lock lock(modulesMutex);
  std::map<Context, LoadedModule> &copies = modules[kernel.module];
  Context context = contexts.identify();
  if (!copies.contains(context)) {
    CUmodule handle = nullptr;
    if (failed(loadModule(*kernel.module, handle)))
      return nullptr;
    copies[context].handle = handle;
  }
  LoadedModule &module = copies[context];
  if (auto known = module.kernels.find(&kernel); known != module.kernels.end())
    return &known->second;
  LoadedKernel loaded;
  if (failed(loadKernel(kernel, module.handle, loaded)))
    return nullptr;
  return &(module.kernels[&kernel] = loaded);
}

LaunchConfig::LaunchConfig(const NormGrid &grid, void *stream)
    : CUlaunchConfig() {
  gridDimY = gridDimZ = blockDimY = blockDimZ = 1;
  gridDimX = static_cast<unsigned>(grid.blocks);
  blockDimX = static_cast<unsigned>(grid.threads);
  sharedMemBytes = static_cast<unsigned>(grid.dynamicSharedBytes);
  hStream = static_cast<CUstream>(stream);
  attrs = attributes.data();
  if (grid.clusterBlocks > 1) {
    attrs[numAttrs].id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    attrs[numAttrs++].value.clusterDim = {
        static_cast<unsigned>(grid.clusterBlocks), 1, 1};
  }
  if (grid.isCooperative) {
    attrs[numAttrs].id = CU_LAUNCH_ATTRIBUTE_COOPERATIVE;
    attrs[numAttrs++].value.cooperative = 1;
  }
}

CUresult Kernels::enqueue(CUfunction function, const NormGrid &grid,
                          void **parameters, void *stream) const {
  LaunchConfig config(grid, stream);
  if (config.numAttrs == 0)
    return driver.cuLaunchKernel(function, config.gridDimX, 1, 1,
                                 config.blockDimX, 1, 1, config.sharedMemBytes,
                                 config.hStream, parameters, /*extra=*/nullptr);
  if (!driver.cuLaunchKernelEx)
    return CUDA_ERROR_NOT_SUPPORTED;
  return driver.cuLaunchKernelEx(&config, function, parameters,
                                 /*extra=*/nullptr);
}

NormStatus Kernels::launch(const NormKernel &kernel, const NormGrid &grid,
                           void **parameters, void *stream) {
  LoadedKernel *loaded = findKernel(kernel);
  if (!loaded)
    return NORM_FAILURE;
  if (grid.dynamicSharedBytes > loaded->maxDynamicSharedBytes)
    return failWith("cannot launch kernel '", kernel.name, "' with ",
                    grid.dynamicSharedBytes,
                    " bytes of dynamic shared memory: this GPU has room for ",
                    loaded->maxDynamicSharedBytes, "; compile for ",
                    gpu.description);
  if (grid.clusterBlocks > gpu.chip.clusterBlocks)
    return failWith("cannot launch kernel '", kernel.name, "' in clusters of ",
                    grid.clusterBlocks, " blocks: this GPU allows ",
                    gpu.chip.clusterBlocks, "; compile for ", gpu.description);
  CUresult result = enqueue(loaded->function, grid, parameters, stream);
  if (result == CUDA_SUCCESS)
    return NORM_SUCCESS;
  bool spansBlocks = grid.isCooperative || grid.clusterBlocks > 1;
  return failWith("cannot launch kernel '", kernel.name,
                  "': ", driver.describe(result),
                  spansBlocks ? "; the schedule split needs neither clusters "
                                "nor a cooperative launch"
                              : "");
}

/// A shape that the driver refuses counts as none. If the GPU itself has
/// failed, the launch of the next schedule will say so.
int64_t Kernels::countResident(CUfunction function, const NormGrid &grid,
                               void *stream) const {
  int count = 0;
  if (grid.clusterBlocks > 1) {
    NormGrid cluster = grid;
    cluster.blocks = grid.clusterBlocks;
    LaunchConfig config(cluster, stream);
    if (driver.cuOccupancyMaxActiveClusters(&count, function, &config))
      return 0;
    return count * grid.clusterBlocks;
  }
  if (driver.cuOccupancyMaxActiveBlocksPerMultiprocessor(
          &count, function, static_cast<int>(grid.threads),
          grid.dynamicSharedBytes))
    return 0;
  return int64_t{count} * contexts.countMultiprocessors(
                              static_cast<int>(gpu.chip.multiprocessors));
}

NormStatus Kernels::countResidentBlocks(const NormKernel &kernel,
                                        const NormGrid &grid, void *stream,
                                        int64_t &blocks) {
  LoadedKernel *loaded = findKernel(kernel);
  if (!loaded)
    return NORM_FAILURE;
  if (grid.dynamicSharedBytes > loaded->maxDynamicSharedBytes)
    return NORM_SUCCESS;
  std::scoped_lock lock(modulesMutex);
  auto [entry, isNew] = loaded->residentBlocks.try_emplace(
      {grid.threads, grid.dynamicSharedBytes, grid.clusterBlocks});
  if (isNew)
    entry->second = countResident(loaded->function, grid, stream);
  blocks = entry->second;
  return NORM_SUCCESS;
}

void Kernels::unloadCopies(const std::map<Context, LoadedModule> &copies) {
  for (const auto &copy : copies)
    contexts.releaseIn(
        copy.first, [&] { return driver.cuModuleUnload(copy.second.handle); });
}

void Kernels::unload(const NormModule &module) {
  std::scoped_lock lock(modulesMutex);
  if (auto entry = modules.extract(&module))
    unloadCopies(entry.mapped());
}
