//===- Simulator.cpp - The device behind cuda-sim -------------------------===//

#include "norm/Runtime/Simulator.h"

#include "Grid.h"
#include "Message.h"
#include "norm/Runtime/Error.h"

#include <cstring>
#include <mutex>
#include <optional>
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

static const Kernel *findKernel(const Image &image, std::string_view name) {
  for (const Kernel &kernel : std::span(image.kernels, image.kernelCount))
    if (kernel.name == name)
      return &kernel;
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

/// Says how a launch goes past the limits of the chip or the kernel.
static std::optional<std::string> findExcess(const Chip &chip,
                                             const Kernel &kernel,
                                             int64_t blocks, int64_t threads,
                                             int64_t dynamicBytes) {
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
  return std::nullopt;
}

namespace {
class SimulatorImpl final : public Simulator {
public:
  SimulatorImpl(const Chip &chip, uint64_t seed, size_t memoryBytes)
      : chip(chip), machine(seed, memoryBytes) {}

  std::string_view getChip() const override { return chip.name; }
  std::span<const LaunchRecord> getLaunches() const override {
    return launches;
  }
  Counts getTotalCounts() const override;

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
  NormStatus synchronize(void *stream) override { return NORM_SUCCESS; }

  NormStatus launch(NormKernel &handle, int64_t blocks, int64_t threads,
                    int64_t dynamicSharedBytes, void **parameters,
                    void *stream) override;
  /// Launches read the image where it is, and load nothing.
  void unload(NormModule &module) override {}

private:
  /// Returns false if memory runs out.
  bool bind(const Kernel &kernel, std::string_view roles, void **parameters,
            int64_t dynamicSharedBytes);

  Chip chip;
  mutable std::mutex mutex;
  Machine machine;
  std::vector<LaunchRecord> launches;
};
} // namespace

bool SimulatorImpl::bind(const Kernel &kernel, std::string_view roles,
                         void **parameters, int64_t dynamicSharedBytes) {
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
    int64_t bytes = variable.kind == VariableKind::DynamicShared
                        ? dynamicSharedBytes
                        : variable.bytes;
    if (!machine.memory.bindVariable(slot, variable, bytes))
      return false;
  }
  return true;
}

NormStatus SimulatorImpl::launch(NormKernel &handle, int64_t blocks,
                                 int64_t threads, int64_t dynamicSharedBytes,
                                 void **parameters, void *stream) {
  auto refuse = [&](const auto &...reason) {
    return runtime::fail(
        concat("cannot launch kernel '", handle.name, "'", reason...));
  };
  const Image *image = getImage(handle.module);
  if (!image)
    return refuse(" on the simulator; compile it for cuda-sim");
  const Kernel *kernel = findKernel(*image, handle.name);
  if (!kernel)
    return refuse(": its module has no kernel of that name");
  std::string_view roles = handle.roles;
  if (std::ssize(roles) != kernel->parameterCount)
    return refuse(" with ", roles.size(), " parameters; it takes ",
                  kernel->parameterCount);
  if (std::optional<std::string> excess =
          findExcess(chip, *kernel, blocks, threads, dynamicSharedBytes))
    return refuse(" with ", *excess);
  std::scoped_lock lock(mutex);
  if (!machine.stacks.reserve(threads))
    return refuse(": the host cannot map stacks for ", threads, " threads");

  Grid grid(machine, *kernel, blocks, threads, parameters);
  NormStatus status =
      bind(*kernel, roles, parameters, dynamicSharedBytes)
          ? grid.run()
          : refuse(": ", machine.memory.getBudget().describeShortage());
  machine.memory.unbindAll();
  if (status == NORM_SUCCESS)
    launches.push_back({kernel->name, blocks, threads, grid.getCounts()});
  return status;
}

std::unique_ptr<Simulator> Simulator::create(const Chip &chip, uint64_t seed,
                                             size_t memoryBytes) {
  return std::make_unique<SimulatorImpl>(chip, seed, memoryBytes);
}

Counts SimulatorImpl::getTotalCounts() const {
  std::scoped_lock lock(mutex);
  Counts total;
  for (const LaunchRecord &launch : getLaunches()) {
    total.bytesRead += launch.counts.bytesRead;
    total.bytesWritten += launch.counts.bytesWritten;
    total.parameterBytesRead += launch.counts.parameterBytesRead;
    total.parameterBytesWritten += launch.counts.parameterBytesWritten;
    total.bankConflicts += launch.counts.bankConflicts;
  }
  return total;
}
