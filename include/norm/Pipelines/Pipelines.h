//===- Pipelines.h - From norm ops to machine-level IR ----------*- C++ -*-===//
//
// The only place that orders passes. Every pipeline runs on a builtin.module.
// An option that is left empty takes its value from the module's target
// attribute, if there is one.
//
//===----------------------------------------------------------------------===//

#ifndef NORM_PIPELINES_PIPELINES_H
#define NORM_PIPELINES_PIPELINES_H

#include "mlir/Pass/PassOptions.h"

#include <string>

namespace mlir {
class OpPassManager;
} // namespace mlir

namespace mlir::norm {

struct CPUPipelineOptions : PassPipelineOptions<CPUPipelineOptions> {
  Option<std::string> schedule{
      *this, "schedule",
      llvm::cl::desc("Prefer this kind of schedule: cache or split")};
  Option<std::string> features{
      *this, "features",
      llvm::cl::desc("The CPU's features, such as +avx2,+fma (default: the "
                     "host's)")};
  Option<int64_t> vectorBits{
      *this, "vector-bits",
      llvm::cl::desc(
          "The width of a vector register (default: by the features)"),
      llvm::cl::init(0)};
  Option<int64_t> cacheBytes{
      *this, "cache-bytes",
      llvm::cl::desc("The size of the last cache (default: the host's)"),
      llvm::cl::init(0)};
};

struct GPUPipelineOptions : PassPipelineOptions<GPUPipelineOptions> {
  Option<std::string> schedule{
      *this, "schedule",
      llvm::cl::desc("Prefer this kind of schedule: subgroup, registers, "
                     "shared, cluster, team or split")};
  Option<std::string> chip{
      *this, "chip", llvm::cl::desc("The GPU to compile for (default: sm_90)")};
};

/// `--norm-to-cpu`: ends in the LLVM dialect, with the calling convention of
/// norm-c/Runtime.h.
void buildNormToCPUPipeline(OpPassManager &pm,
                            const CPUPipelineOptions &options);

/// `--norm-to-gpu`: ends in `gpu.func` kernels on vectors, and their launches.
void buildNormToGPUPipeline(OpPassManager &pm,
                            const GPUPipelineOptions &options);

/// `--norm-to-nvvm`: ends in at most one `gpu.module` of NVVM kernels, and host
/// code in the LLVM dialect with the calling convention of norm-c/Runtime.h.
void buildNormToNVVMPipeline(OpPassManager &pm,
                             const GPUPipelineOptions &options);

/// `--norm-raise` alone, with which front ends find their norms. It does not
/// canonicalize: a `tensor.cast` that folds away no longer has its sizes
/// checked.
void buildRaisePipeline(OpPassManager &pm);

void registerPipelines();

} // namespace mlir::norm

#endif // NORM_PIPELINES_PIPELINES_H
