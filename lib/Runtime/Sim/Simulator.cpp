//===- Simulator.cpp - The device behind cuda-sim -------------------------===//

#include "Runtime/Simulator.h"

#include "Grid.h"
#include "Message.h"
#include "Runtime/Error.h"

#include <cstring>
#include <mutex>
#include <optional>
#include <pthread.h>
#include <vector>

using namespace mlir::norm;
using namespace mlir::norm::sim;

/// Returns null unless `module` is lowered for the simulator.
static const Image *getImage(const NormModule *module) {
  if (!module || !module->image ||
      std::strncmp(static_cast<const char *>(module->image), kImageMagic.data(),
                   kImageMagic.size()) != 0)
    return nullptr;
  return static_cast<const Image *>(module->image);
}

template <typename... Reason>
static NormStatus refuse(const NormKernel &handle, const Reason &...reason) {
  return runtime::fail(
      concat("cannot launch kernel '", handle.name, "'", reason...));
}

/// Returns null, and sets the last error, if there is no such kernel.
static const Kernel *findKernel(const NormKernel &handle) {
  const Image *image = getImage(handle.module);
  if (!image) {
    refuse(handle, " on the simulator; compile it for cuda-sim");
    return nullptr;
  }
  for (const Kernel &kernel : std::span(image->kernels, image->kernelCount))
    if (std::strcmp(kernel.name, handle.name) == 0)
      return &kernel;
  refuse(handle, ": its module has no kernel of that name");
  return nullptr;
}

/// Static shared memory is padded to each variable's alignment, and the dynamic
/// part follows it.
static int64_t getStaticSharedBytes(const Kernel &kernel) {
  auto alignTo = [](int64_t size, int64_t alignment) {
    return (size + alignment - 1) / alignment * alignment;
  };
  int64_t bytes = 0;
  int64_t dynamicAlignment = 1;
  for (const Variable &variable :
       std::span(kernel.variables, kernel.variableCount)) {
    if (variable.kind == VariableKind::StaticShared)
      bytes = alignTo(bytes, variable.alignment) + variable.bytes;
    else if (variable.kind == VariableKind::DynamicShared)
      dynamicAlignment = variable.alignment;
  }
  return alignTo(bytes, dynamicAlignment);
}

/// The blocks that are sure to fit on the chip at once. Nothing here knows the
/// kernel's registers, so it may have as many as its attributes allow.
static int64_t countResident(const Chip &chip, const Kernel &kernel,
                             const NormGrid &grid) {
  constexpr int64_t kMaxRegisters = 256;
  int64_t threads = std::max(
      {grid.threads, kernel.maxThreads, kernel.requiredThreads, kWarpSize});
  int64_t promised = std::max<int64_t>(kernel.minResidentBlocks, 1);
  int64_t registers = std::clamp<int64_t>(
      kRegistersPerMultiprocessor /
          ((threads + kWarpSize - 1) / kWarpSize * kWarpSize * promised),
      1, kMaxRegisters);
  return chip.multiprocessors *
         chip.getResidentBlocks(std::max<int64_t>(grid.threads, 1), registers,
                                getStaticSharedBytes(kernel) +
                                    grid.dynamicSharedBytes);
}

/// Says how a launch goes past the limits of the chip or the kernel.
static std::optional<std::string>
findExcess(const Chip &chip, const Kernel &kernel, const NormGrid &grid) {
  auto [blocks, threads, dynamicBytes, clusterBlocks, isCooperative] = grid;
  if (blocks < 1 || blocks > kMaxBlocksPerGrid)
    return concat(blocks, " blocks; a grid has 1 to ", kMaxBlocksPerGrid);
  if (threads < 1 || threads > kMaxThreadsPerBlock)
    return concat(threads, " threads; a block has 1 to ", kMaxThreadsPerBlock);
  if (kernel.maxThreads && threads > kernel.maxThreads)
    return concat(threads, " threads; its maxntid is ", kernel.maxThreads);
  if (kernel.requiredThreads && threads != kernel.requiredThreads)
    return concat(threads, " threads; its reqntid is ", kernel.requiredThreads);
  int64_t staticBytes = getStaticSharedBytes(kernel);
  if (staticBytes > kMaxStaticSharedBytes)
    return concat(staticBytes, " bytes of static shared memory; past ",
                  kMaxStaticSharedBytes, " it must be dynamic");
  if (dynamicBytes < 0 || dynamicBytes > chip.getSharedBytes() - staticBytes)
    return concat(staticBytes, " static and ", dynamicBytes,
                  " dynamic bytes of shared memory; a block on ", chip.name,
                  " has at most ", chip.getSharedBytes());
  if (clusterBlocks < 1 || clusterBlocks > chip.clusterBlocks)
    return concat("clusters of ", clusterBlocks, " blocks; a cluster on ",
                  chip.name, " has 1 to ", chip.clusterBlocks);
  if (kernel.requiredClusterBlocks &&
      clusterBlocks != kernel.requiredClusterBlocks)
    return concat("clusters of ", clusterBlocks, " blocks; its cluster_dim is ",
                  kernel.requiredClusterBlocks);
  if (blocks % clusterBlocks != 0)
    return concat(blocks, " blocks, which do not make whole clusters of ",
                  clusterBlocks);
  if (isCooperative && clusterBlocks > 1)
    return "cooperative clusters, which the simulator does not model";
  if (int64_t resident = countResident(chip, kernel, grid);
      isCooperative && blocks > resident)
    return concat(blocks, " cooperative blocks; only ", resident,
                  " are sure to fit on ", chip.name, " at once");
  return std::nullopt;
}

static void add(Counts &total, const Counts &counts) {
  total.bytesRead += counts.bytesRead;
  total.bytesWritten += counts.bytesWritten;
  total.parameterBytesRead += counts.parameterBytesRead;
  total.parameterBytesWritten += counts.parameterBytesWritten;
  total.bankConflicts += counts.bankConflicts;
  total.panelBankConflicts += counts.panelBankConflicts;
  total.barrierPolls += counts.barrierPolls;
}

/// A fork waits for this, since no thread of the child could release it.
static std::mutex &getMutex() {
  static std::mutex mutex;
  auto unlock = [] { mutex.unlock(); };
  [[maybe_unused]] static int once =
      pthread_atfork([] { mutex.lock(); }, unlock, unlock);
  return mutex;
}

namespace {
class SimulatorImpl final : public Simulator {
public:
  SimulatorImpl(const Chip &chip, uint64_t seed, size_t memoryBytes)
      : chip(chip), description(describeChip(chip)),
        machine(seed, memoryBytes) {}

  std::string_view getChip() const override { return description; }
  void recordLaunches() override {
    std::scoped_lock lock(mutex);
    recordsLaunches = true;
  }
  std::span<const LaunchRecord> getLaunches() const override {
    return launches;
  }
  Counts getTotalCounts() const override {
    std::scoped_lock lock(mutex);
    return total;
  }

  NormStatus allocate(size_t bytes, void **memory) override {
    std::scoped_lock lock(mutex);
    return machine.memory.allocate(bytes, memory);
  }
  void deallocate(void *memory) override {
    std::scoped_lock lock(mutex);
    machine.memory.deallocate(memory);
  }
  NormStatus copyToDevice(void *to, const void *from, size_t bytes,
                          void *stream) override {
    std::scoped_lock lock(mutex);
    return machine.memory.write(to, from, bytes);
  }
  NormStatus copyToHost(void *to, const void *from, size_t bytes,
                        void *stream) override {
    std::scoped_lock lock(mutex);
    return machine.memory.read(to, from, bytes);
  }
  NormStatus zero(void *memory, size_t bytes, void *stream) override {
    std::scoped_lock lock(mutex);
    return machine.memory.zero(memory, bytes);
  }
  NormStatus synchronize(void *stream) override { return NORM_SUCCESS; }

  NormStatus launch(NormKernel &handle, const NormGrid &shape,
                    void **parameters, void *stream) override;
  NormStatus countResidentBlocks(NormKernel &handle, const NormGrid &shape,
                                 void *stream, int64_t &blocks) override;
  /// Launches read the image where it is, and load nothing.
  void unload(NormModule &module) override {}

private:
  /// Returns false if memory runs out.
  bool bind(const Kernel &kernel, std::string_view roles, void **parameters);

  Chip chip;
  std::string description;
  std::mutex &mutex = getMutex();
  Machine machine;
  Counts total;
  bool recordsLaunches = false;
  std::vector<LaunchRecord> launches;
};
} // namespace

bool SimulatorImpl::bind(const Kernel &kernel, std::string_view roles,
                         void **parameters) {
  for (size_t i = 0; i < roles.size(); ++i) {
    if (NormRole{roles[i]} == NormRole::Scalar)
      continue;
    uint64_t address = 0;
    std::memcpy(&address, parameters[i], sizeof(address));
    machine.memory.bindParameter(i, address,
                                 NormRole{roles[i]} == NormRole::Parameter
                                     ? Role::Parameter
                                     : Role::Data);
  }
  for (int64_t slot = 0; slot < kernel.variableCount; ++slot) {
    const Variable &variable = kernel.variables[slot];
    if (variable.kind == VariableKind::Constant &&
        !machine.memory.bindConstant(slot, variable))
      return false;
  }
  return true;
}

NormStatus SimulatorImpl::launch(NormKernel &handle, const NormGrid &shape,
                                 void **parameters, void *stream) {
  const Kernel *kernel = findKernel(handle);
  if (!kernel)
    return NORM_FAILURE;
  std::string_view roles = handle.roles;
  if (std::ssize(roles) != kernel->parameterCount)
    return refuse(handle, " with ", roles.size(), " parameters; it takes ",
                  kernel->parameterCount);
  if (std::optional<std::string> excess = findExcess(chip, *kernel, shape))
    return refuse(handle, " with ", *excess);
  std::scoped_lock lock(mutex);
  int64_t threads = Grid::getWaveBlocks(shape) * shape.threads;
  if (!machine.stacks.reserve(threads))
    return refuse(handle, ": the host cannot map stacks for ", threads,
                  " threads");

  Grid grid(machine, *kernel, shape, parameters);
  NormStatus status =
      bind(*kernel, roles, parameters) && grid.allocateSharedMemory()
          ? grid.run()
          : refuse(handle, ": ", machine.memory.getBudget().describeShortage());
  machine.memory.unbindAll();
  if (status != NORM_SUCCESS)
    return status;
  add(total, grid.getCounts());
  if (recordsLaunches)
    launches.push_back(
        {kernel->name, shape.blocks, shape.threads, grid.getCounts()});
  return NORM_SUCCESS;
}

NormStatus SimulatorImpl::countResidentBlocks(NormKernel &handle,
                                              const NormGrid &shape,
                                              void * /*stream*/,
                                              int64_t &blocks) {
  const Kernel *kernel = findKernel(handle);
  if (!kernel)
    return NORM_FAILURE;
  blocks = shape.clusterBlocks > chip.clusterBlocks
               ? 0
               : countResident(chip, *kernel, shape);
  return NORM_SUCCESS;
}

std::unique_ptr<Simulator> Simulator::create(const Chip &chip, uint64_t seed,
                                             size_t memoryBytes) {
  return std::make_unique<SimulatorImpl>(chip, seed, memoryBytes);
}
