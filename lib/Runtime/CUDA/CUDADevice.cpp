//===- CUDADevice.cpp - A GPU behind NVIDIA's driver ----------------------===//

#include "Runtime/CUDA/CUDADevice.h"

#include "../Message.h"
#include "../SharedLibrary.h"
#include "Contexts.h"
#include "Support/Chips.h"

#include <array>
#include <bit>
#include <charconv>
#include <map>
#include <mutex>
#include <unordered_map>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

namespace {

struct LoadedKernel {
  CUfunction function = nullptr;
  int maxDynamicSharedBytes = 0;
  /// The driver's answers, by threads, shared bytes and cluster size. A context
  /// keeps its share of the GPU for life.
  std::map<std::array<int64_t, 3>, int64_t> residentBlocks;
};

struct LoadedModule {
  CUmodule handle = nullptr;
  std::unordered_map<const NormKernel *, LoadedKernel> kernels;
};

/// The driver's events can only be recorded in their own context.
struct Event {
  std::map<Context, CUevent> handles;
  CUevent latest = nullptr;
};

enum class Teams : uint8_t { UnlessNCCLIsLoaded, Allowed, Forbidden };

class CUDADevice final : public NormDevice {
public:
  ~CUDADevice() override;

  NormStatus open(int ordinal);

  std::string_view getChip() const override { return description; }
  NormStatus allocate(size_t bytes, void **memory) override;
  void deallocate(void *memory) override;
  NormStatus copyToDevice(void *to, const void *from, size_t bytes,
                          void *stream) override;
  NormStatus copyToHost(void *to, const void *from, size_t bytes,
                        void *stream) override;
  NormStatus synchronize(void *stream) override;
  NormStatus zero(void *memory, size_t bytes, void *stream) override;
  NormStatus launch(NormKernel &kernel, const NormGrid &grid, void **parameters,
                    void *stream) override;
  NormStatus countResidentBlocks(NormKernel &kernel, const NormGrid &grid,
                                 void *stream, int64_t &blocks) override;
  void allowTeams(bool allowed) override {
    teams = allowed ? Teams::Allowed : Teams::Forbidden;
  }
  void unload(NormModule &module) override;
  bool hasStreams() const override { return true; }
  bool isCapturing(void *stream) override;
  NormStatus createEvent(void **event) override;
  void destroyEvent(void *event) override;
  NormStatus recordEvent(void *event, void *stream) override;
  NormStatus queryEvent(void *event, bool &done) override;
  NormStatus followEvent(void *event, void *stream) override;
  uint64_t identifyCapture(void *stream) override;
  NormStatus allocatePinned(size_t bytes, void **memory) override;
  void deallocatePinned(void *memory) override;
  NormStatus enqueueCopy(Copy kind, void *to, const void *from, size_t bytes,
                         void *stream) override;
  NormStatus whileCurrent(const std::function<NormStatus()> &body) override;

private:
  NormStatus readChip(int ordinal);
  bool mayRunTeams() const;
  /// Calls `body` in the context of `stream`, with the kernel loaded there.
  template <typename Body>
  NormStatus withKernel(const NormKernel &kernel, void *stream,
                        const Body &body);
  template <typename Body>
  NormStatus inContext(void *stream, const Body &body);

  // These work in the calling thread's context.
  /// Null after a failure. The result lasts until its module is unloaded.
  LoadedKernel *findKernel(const NormKernel &kernel);
  NormStatus loadModule(const NormModule &module, CUmodule &handle) const;
  NormStatus loadKernel(const NormKernel &kernel, CUmodule module,
                        LoadedKernel &loaded) const;
  CUresult enqueue(CUfunction function, const NormGrid &grid, void **parameters,
                   void *stream) const;
  int64_t countResident(CUfunction function, const NormGrid &grid,
                        void *stream) const;
  CUresult selectHandle(Event &event) const;

  void unloadCopies(const std::map<Context, LoadedModule> &copies);

  Driver driver;
  CUdevice device = 0;
  std::unique_ptr<Contexts> contexts;
  Chip chip{};
  std::string description;
  int maxSharedBytes = 0;
  bool canCooperate = false;
  std::atomic<Teams> teams = Teams::UnlessNCCLIsLoaded;

  /// Handles belong to one context. Keeping them here, and not in the module's
  /// `state`, lets a program run on several GPUs.
  std::unordered_map<const NormModule *, std::map<Context, LoadedModule>>
      modules;
  std::mutex modulesMutex;
};

/// A grid as cuLaunchKernelEx takes it. It points into itself.
struct LaunchConfig : CUlaunchConfig {
  LaunchConfig(const NormGrid &grid, void *stream);
  LaunchConfig(const LaunchConfig &) = delete;
  LaunchConfig &operator=(const LaunchConfig &) = delete;

  std::array<CUlaunchAttribute, 2> attributes{};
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

NormStatus CUDADevice::readChip(int ordinal) {
  CUresult result = CUDA_SUCCESS;
  auto query = [&](CUdevice_attribute attribute) {
    int value = 0;
    if (result == CUDA_SUCCESS)
      result = driver.cuDeviceGetAttribute(&value, attribute, device);
    return value;
  };
  int major = query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR);
  int minor = query(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
  maxSharedBytes = query(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  int multiprocessors = query(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  int l2Bytes = query(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  // A driver that cannot launch clusters does not know their attribute either.
  bool hasClusters = driver.cuOccupancyMaxActiveClusters &&
                     query(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  canCooperate =
      driver.cuLaunchKernelEx && query(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
  if (failed(driver.check(result, "query the GPU")))
    return NORM_FAILURE;

  const Chip *typical = chooseChip(major * 10 + minor, maxSharedBytes);
  if (!typical)
    return failWith("GPU ", ordinal, " is an sm_", major, minor,
                    ", and norm needs ", kChips[0].name, " or later");
  chip = *typical;
  chip.multiprocessors = multiprocessors;
  chip.l2Kilobytes = std::max(l2Bytes >> 10, 1);
  chip.clusterBlocks =
      hasClusters ? std::min(chip.clusterBlocks, chip.multiprocessors) : 1;
  description = describeChip(chip);
  return NORM_SUCCESS;
}

NormStatus CUDADevice::open(int ordinal) {
  int count = 0;
  if (failed(driver.load()) ||
      failed(driver.check(driver.cuDeviceGetCount(&count), "count the GPUs")))
    return NORM_FAILURE;
  if (ordinal < 0 || ordinal >= count)
    return failWith("cannot open GPU ", ordinal, ": the NVIDIA driver finds ",
                    count, "; check CUDA_VISIBLE_DEVICES");

  if (failed(
          driver.check(driver.cuDeviceGet(&device, ordinal), "open the GPU")) ||
      failed(readChip(ordinal)))
    return NORM_FAILURE;

  contexts = std::make_unique<Contexts>(driver, device);
  return NORM_SUCCESS;
}

CUDADevice::~CUDADevice() {
  // Other users of a context would keep the modules alive.
  for (auto &entry : modules)
    unloadCopies(entry.second);
}

template <typename Body>
NormStatus CUDADevice::inContext(void *stream, const Body &body) {
  NormStatus status = NORM_FAILURE;
  CUresult result = contexts->within(stream, [&] {
    status = body();
    return CUDA_SUCCESS;
  });
  return failed(driver.check(result, "select the GPU")) ? NORM_FAILURE : status;
}

NormStatus CUDADevice::whileCurrent(const std::function<NormStatus()> &body) {
  return inContext(/*stream=*/nullptr, body);
}

//===----------------------------------------------------------------------===//
// Memory
//===----------------------------------------------------------------------===//

NormStatus CUDADevice::allocate(size_t bytes, void **memory) {
  CUdeviceptr address = 0;
  // The driver refuses zero bytes.
  if (bytes != 0)
    if (CUresult result = contexts->within(/*stream=*/nullptr, [&] {
          return driver.cuMemAlloc(&address, bytes);
        }))
      return failWith("cannot allocate ", bytes,
                      " bytes on the GPU: ", driver.describe(result));
  *memory = std::bit_cast<void *>(address);
  return NORM_SUCCESS;
}

void CUDADevice::deallocate(void *memory) {
  if (memory)
    contexts->within(/*stream=*/nullptr, [&] {
      return driver.cuMemFree(reinterpret_cast<CUdeviceptr>(memory));
    });
}

NormStatus CUDADevice::allocatePinned(size_t bytes, void **memory) {
  CUresult result = contexts->within(/*stream=*/nullptr, [&] {
    return driver.cuMemHostAlloc(memory, bytes, CU_MEMHOSTALLOC_PORTABLE);
  });
  return driver.check(result, "pin memory for the GPU");
}

void CUDADevice::deallocatePinned(void *memory) {
  contexts->within(/*stream=*/nullptr,
                   [&] { return driver.cuMemFreeHost(memory); });
}

NormStatus CUDADevice::enqueueCopy(Copy kind, void *to, const void *from,
                                   size_t bytes, void *stream) {
  if (bytes == 0)
    return NORM_SUCCESS;
  auto target = reinterpret_cast<CUdeviceptr>(to);
  auto source = reinterpret_cast<CUdeviceptr>(from);
  auto *on = static_cast<CUstream>(stream);
  auto run = [&](const char *action, const auto &enqueue) {
    return driver.check(contexts->within(stream, enqueue), action);
  };
  if (kind == Copy::ToDevice)
    return run("copy to the GPU", [&] {
      return driver.cuMemcpyHtoDAsync(target, from, bytes, on);
    });
  if (kind == Copy::ToHost)
    return run("copy from the GPU",
               [&] { return driver.cuMemcpyDtoHAsync(to, source, bytes, on); });
  return run("copy within the GPU", [&] {
    return driver.cuMemcpyDtoDAsync(target, source, bytes, on);
  });
}

// The copies that take no stream are not ordered with a non-blocking one, so
// both directions enqueue the copy and then wait.

NormStatus CUDADevice::copyToDevice(void *to, const void *from, size_t bytes,
                                    void *stream) {
  if (failed(enqueueCopy(Copy::ToDevice, to, from, bytes, stream)))
    return NORM_FAILURE;
  return synchronize(stream);
}

NormStatus CUDADevice::copyToHost(void *to, const void *from, size_t bytes,
                                  void *stream) {
  if (failed(enqueueCopy(Copy::ToHost, to, from, bytes, stream)))
    return NORM_FAILURE;
  return synchronize(stream);
}

NormStatus CUDADevice::synchronize(void *stream) {
  CUresult result = contexts->within(stream, [&] {
    return driver.cuStreamSynchronize(static_cast<CUstream>(stream));
  });
  return driver.check(result, "finish the work on the GPU's stream");
}

NormStatus CUDADevice::zero(void *memory, size_t bytes, void *stream) {
  CUresult result = contexts->within(stream, [&] {
    return driver.cuMemsetD8Async(reinterpret_cast<CUdeviceptr>(memory), 0,
                                  bytes, static_cast<CUstream>(stream));
  });
  return driver.check(result, "zero the GPU's memory");
}

//===----------------------------------------------------------------------===//
// Events
//===----------------------------------------------------------------------===//

bool CUDADevice::isCapturing(void *stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  contexts->within(stream, [&] {
    return driver.cuStreamIsCapturing(static_cast<CUstream>(stream), &status);
  });
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

uint64_t CUDADevice::identifyCapture(void *stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  cuuint64_t number = 0;
  contexts->within(stream, [&] {
    return driver.getCaptureInfo(static_cast<CUstream>(stream), &status,
                                 &number);
  });
  return number;
}

CUresult CUDADevice::selectHandle(Event &event) const {
  Context context = contexts->identify();
  if (!event.handles.contains(context)) {
    CUevent created = nullptr;
    if (CUresult error =
            driver.cuEventCreate(&created, CU_EVENT_DISABLE_TIMING))
      return error;
    event.handles[context] = created;
  }
  event.latest = event.handles[context];
  return CUDA_SUCCESS;
}

NormStatus CUDADevice::createEvent(void **event) {
  auto created = std::make_unique<Event>();
  CUresult result = contexts->within(/*stream=*/nullptr,
                                     [&] { return selectHandle(*created); });
  *event = result == CUDA_SUCCESS ? created.release() : nullptr;
  return driver.check(result, "create an event");
}

void CUDADevice::destroyEvent(void *event) {
  std::unique_ptr<Event> owned(static_cast<Event *>(event));
  for (auto &entry : owned->handles)
    contexts->releaseIn(entry.first,
                        [&] { return driver.cuEventDestroy(entry.second); });
}

NormStatus CUDADevice::recordEvent(void *event, void *stream) {
  Event &recorded = *static_cast<Event *>(event);
  CUresult result = contexts->within(stream, [&] {
    if (CUresult error = selectHandle(recorded))
      return error;
    return driver.cuEventRecord(recorded.latest, static_cast<CUstream>(stream));
  });
  return driver.check(result, "record an event");
}

NormStatus CUDADevice::followEvent(void *event, void *stream) {
  CUresult result = contexts->within(stream, [&] {
    return driver.cuStreamWaitEvent(static_cast<CUstream>(stream),
                                    static_cast<Event *>(event)->latest,
                                    /*Flags=*/0);
  });
  return driver.check(result, "make one stream follow another");
}

NormStatus CUDADevice::queryEvent(void *event, bool &done) {
  CUresult result = contexts->within(/*stream=*/nullptr, [&] {
    return driver.cuEventQuery(static_cast<Event *>(event)->latest);
  });
  done = result == CUDA_SUCCESS;
  if (result == CUDA_ERROR_NOT_READY)
    return NORM_SUCCESS;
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
  CUresult result = driver.cuModuleLoadDataEx(
      &handle, module.image, options.size(), options.data(), values.data());
  if (result == CUDA_SUCCESS)
    return NORM_SUCCESS;

  std::string remedy;
  if (result == CUDA_ERROR_UNSUPPORTED_PTX_VERSION)
    remedy = "; update the NVIDIA driver";
  else if (result == CUDA_ERROR_NO_BINARY_FOR_GPU)
    remedy = "; compile for " + description;
  std::ranges::replace(log, '\n', ' ');
  return failWith("cannot load the kernels on this ", chip.name,
                  " GPU: ", driver.describe(result), remedy,
                  log.front() ? "; its log says: " : "", log.data());
}

NormStatus CUDADevice::loadKernel(const NormKernel &kernel, CUmodule module,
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
    loaded.maxDynamicSharedBytes = maxSharedBytes - staticBytes;
    return driver.cuFuncSetAttribute(
        loaded.function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
        loaded.maxDynamicSharedBytes);
  }();
  if (result != CUDA_SUCCESS)
    return failWith("cannot load kernel '", kernel.name,
                    "': ", driver.describe(result));
  return NORM_SUCCESS;
}

LoadedKernel *CUDADevice::findKernel(const NormKernel &kernel) {
  std::scoped_lock lock(modulesMutex);
  std::map<Context, LoadedModule> &copies = modules[kernel.module];
  Context context = contexts->identify();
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

template <typename Body>
NormStatus CUDADevice::withKernel(const NormKernel &kernel, void *stream,
                                  const Body &body) {
  return inContext(stream, [&] {
    LoadedKernel *loaded = findKernel(kernel);
    return loaded ? body(*loaded) : NORM_FAILURE;
  });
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

CUresult CUDADevice::enqueue(CUfunction function, const NormGrid &grid,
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

NormStatus CUDADevice::launch(NormKernel &kernel, const NormGrid &grid,
                              void **parameters, void *stream) {
  return withKernel(kernel, stream, [&](const LoadedKernel &loaded) {
    if (grid.dynamicSharedBytes > loaded.maxDynamicSharedBytes)
      return failWith("cannot launch kernel '", kernel.name, "' with ",
                      grid.dynamicSharedBytes,
                      " bytes of dynamic shared memory: this GPU has room for ",
                      loaded.maxDynamicSharedBytes, "; compile for ",
                      description);
    if (grid.clusterBlocks > chip.clusterBlocks)
      return failWith("cannot launch kernel '", kernel.name,
                      "' in clusters of ", grid.clusterBlocks,
                      " blocks: this GPU allows ", chip.clusterBlocks,
                      "; compile for ", description);
    CUresult result = enqueue(loaded.function, grid, parameters, stream);
    if (result == CUDA_SUCCESS)
      return NORM_SUCCESS;
    bool spansBlocks = grid.isCooperative || grid.clusterBlocks > 1;
    return failWith("cannot launch kernel '", kernel.name,
                    "': ", driver.describe(result),
                    spansBlocks ? "; the schedule split needs neither clusters "
                                  "nor a cooperative launch"
                                : "");
  });
}

/// A team waits for the whole GPU, of which a collective's kernel may hold part
/// while it waits for a rank that is waiting likewise.
bool CUDADevice::mayRunTeams() const {
  if (teams == Teams::UnlessNCCLIsLoaded)
    return canCooperate && !isLibraryLoaded("libnccl", "ncclAllReduce");
  return canCooperate && teams == Teams::Allowed;
}

/// A shape that the driver refuses counts as none. If the GPU itself has
/// failed, the launch of the next schedule will say so.
int64_t CUDADevice::countResident(CUfunction function, const NormGrid &grid,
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
  return int64_t{count} *
         contexts->countMultiprocessors(static_cast<int>(chip.multiprocessors));
}

NormStatus CUDADevice::countResidentBlocks(NormKernel &kernel,
                                           const NormGrid &grid, void *stream,
                                           int64_t &blocks) {
  blocks = 0;
  if (grid.isCooperative && !mayRunTeams())
    return NORM_SUCCESS;
  if (grid.clusterBlocks > chip.clusterBlocks)
    return NORM_SUCCESS;
  return withKernel(kernel, stream, [&](LoadedKernel &loaded) {
    if (grid.dynamicSharedBytes > loaded.maxDynamicSharedBytes)
      return NORM_SUCCESS;
    std::scoped_lock lock(modulesMutex);
    auto [entry, isNew] = loaded.residentBlocks.try_emplace(
        {grid.threads, grid.dynamicSharedBytes, grid.clusterBlocks});
    if (isNew)
      entry->second = countResident(loaded.function, grid, stream);
    blocks = entry->second;
    return NORM_SUCCESS;
  });
}

void CUDADevice::unloadCopies(const std::map<Context, LoadedModule> &copies) {
  for (const auto &copy : copies)
    contexts->releaseIn(
        copy.first, [&] { return driver.cuModuleUnload(copy.second.handle); });
}

void CUDADevice::unload(NormModule &module) {
  std::scoped_lock lock(modulesMutex);
  if (auto entry = modules.extract(&module))
    unloadCopies(entry.mapped());
}

int mlir::norm::runtime::countCUDADevices() {
  Driver driver;
  int count = 0;
  if (failed(driver.load()) || driver.cuDeviceGetCount(&count) != CUDA_SUCCESS)
    return 0;
  return count;
}

int mlir::norm::runtime::getCurrentCUDADevice() {
  Driver driver;
  CUdevice current = 0, device = 0;
  if (failed(driver.load()) || driver.cuCtxGetDevice(&current) != CUDA_SUCCESS)
    return 0;
  for (int ordinal = 0; driver.cuDeviceGet(&device, ordinal) == CUDA_SUCCESS;
       ++ordinal)
    if (device == current)
      return ordinal;
  return 0;
}

std::unique_ptr<NormDevice> mlir::norm::runtime::openCUDADevice(int ordinal) {
  auto device = std::make_unique<CUDADevice>();
  if (failed(device->open(ordinal)))
    return nullptr;
  return device;
}
