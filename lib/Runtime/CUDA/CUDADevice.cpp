//===- CUDADevice.cpp - A GPU behind NVIDIA's driver ----------------------===//

#include "Runtime/CUDA/CUDADevice.h"

#include "../Message.h"
#include "../SharedLibrary.h"
#include "Contexts.h"
#include "Kernels.h"

#include <bit>
#include <charconv>
#include <map>

using namespace mlir::norm;
using namespace mlir::norm::runtime;

namespace {

/// The driver's events can only be recorded in their own context.
struct Event {
  std::map<Context, CUevent> handles;
  CUevent latest = nullptr;
};

enum class Teams : uint8_t { UnlessNCCLIsLoaded, Allowed, Forbidden };

class CUDADevice final : public NormDevice {
public:
  NormStatus open(int ordinal);

  std::string_view getChip() const override { return gpu.description; }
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
  void unload(NormModule &module) override { kernels->unload(module); }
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
  template <typename Body>
  NormStatus inContext(void *stream, const Body &body);
  /// Works in the calling thread's context.
  CUresult selectHandle(Event &event) const;

  Driver driver;
  CUdevice device = 0;
  GPU gpu;
  bool canCooperate = false;
  std::atomic<Teams> teams = Teams::UnlessNCCLIsLoaded;
  std::unique_ptr<Contexts> contexts;
  std::unique_ptr<Kernels> kernels;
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
  gpu.maxSharedBytes =
      query(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  int multiprocessors = query(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  int l2Bytes = query(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  // A driver that cannot launch clusters does not know their attribute either.
  bool hasClusters = driver.cuOccupancyMaxActiveClusters &&
                     query(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH);
  canCooperate =
      driver.cuLaunchKernelEx && query(CU_DEVICE_ATTRIBUTE_COOPERATIVE_LAUNCH);
  if (failed(driver.check(result, "query the GPU")))
    return NORM_FAILURE;

  const Chip *typical = chooseChip(major * 10 + minor, gpu.maxSharedBytes);
  if (!typical)
    return failWith("GPU ", ordinal, " is an sm_", major, minor,
                    ", and norm needs ", kChips[0].name, " or later");
  Chip &chip = gpu.chip = *typical;
  chip.multiprocessors = multiprocessors;
  chip.l2Kilobytes = std::max(l2Bytes >> 10, 1);
  chip.clusterBlocks =
      hasClusters ? std::min(chip.clusterBlocks, chip.multiprocessors) : 1;
  gpu.description = describeChip(chip);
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
  kernels = std::make_unique<Kernels>(driver, *contexts, gpu);
  return NORM_SUCCESS;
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

NormStatus CUDADevice::launch(NormKernel &kernel, const NormGrid &grid,
                              void **parameters, void *stream) {
  return inContext(stream, [&] {
    return kernels->launch(kernel, grid, parameters, stream);
  });
}

/// A team waits for the whole GPU, of which a collective's kernel may hold part
/// while it waits for a rank that is waiting likewise.
bool CUDADevice::mayRunTeams() const {
  if (teams == Teams::UnlessNCCLIsLoaded)
    return canCooperate && !isLibraryLoaded("libnccl", "ncclAllReduce");
  return canCooperate && teams == Teams::Allowed;
}

NormStatus CUDADevice::countResidentBlocks(NormKernel &kernel,
                                           const NormGrid &grid, void *stream,
                                           int64_t &blocks) {
  blocks = 0;
  if ((grid.isCooperative && !mayRunTeams()) ||
      grid.clusterBlocks > gpu.chip.clusterBlocks)
    return NORM_SUCCESS;
  return inContext(stream, [&] {
    return kernels->countResidentBlocks(kernel, grid, stream, blocks);
  });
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
