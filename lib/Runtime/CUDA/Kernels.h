//===- Kernels.h - Loading and launching a GPU's kernels --------*- C++ -*-===//

#ifndef NORM_LIB_RUNTIME_CUDA_KERNELS_H
#define NORM_LIB_RUNTIME_CUDA_KERNELS_H

#include "Contexts.h"
#include "Runtime/Device.h"
#include "Support/Chips.h"

#include <array>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

namespace mlir::norm::runtime {

/// What the driver says of a device.
struct GPU {
  Chip chip{};
  std::string description;
  int maxSharedBytes = 0;
};

/// Loads a kernel into each context in which it is first used. Any threads may
/// call at once.
class Kernels {
public:
  Kernels(const Driver &driver, Contexts &contexts, const GPU &gpu)
      : driver(driver), contexts(contexts), gpu(gpu) {}
  Kernels(const Kernels &) = delete;
  Kernels &operator=(const Kernels &) = delete;
  ~Kernels();

  /// These two work in the calling thread's context, which is that of `stream`.
  NormStatus launch(const NormKernel &kernel, const NormGrid &grid,
                    void **parameters, void *stream);
  /// Leaves `blocks` as it is if the grid asks for too much shared memory.
  NormStatus countResidentBlocks(const NormKernel &kernel, const NormGrid &grid,
                                 void *stream, int64_t &blocks);

  void unload(const NormModule &module);

private:
  struct LoadedKernel {
    CUfunction function = nullptr;
    int maxDynamicSharedBytes = 0;
    /// The driver's answers, by threads, shared bytes and cluster size. A
    /// context keeps its share of the GPU for life.
    std::map<std::array<int64_t, 3>, int64_t> residentBlocks;
  };

  struct LoadedModule {
    CUmodule handle = nullptr;
    std::unordered_map<const NormKernel *, LoadedKernel> kernels;
  };

  /// Null after a failure. The result lasts until its module is unloaded.
  LoadedKernel *findKernel(const NormKernel &kernel);
  NormStatus loadModule(const NormModule &module, CUmodule &handle) const;
  NormStatus loadKernel(const NormKernel &kernel, CUmodule module,
                        LoadedKernel &loaded) const;
  CUresult enqueue(CUfunction function, const NormGrid &grid, void **parameters,
                   void *stream) const;
  int64_t countResident(CUfunction function, const NormGrid &grid,
                        void *stream) const;
  void unloadCopies(const std::map<Context, LoadedModule> &copies);

  const Driver &driver;
  Contexts &contexts;
  const GPU &gpu;
  /// Handles belong to one context. Keeping them here, and not in the module's
  /// `state`, lets a program run on several GPUs.
  std::unordered_map<const NormModule *, std::map<Context, LoadedModule>>
      modules;
  std::mutex modulesMutex;
};

} // namespace mlir::norm::runtime

#endif // NORM_LIB_RUNTIME_CUDA_KERNELS_H
