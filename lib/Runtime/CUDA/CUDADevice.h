//===- CUDADevice.h - A GPU behind NVIDIA's driver --------------*- C++ -*-===//

#ifndef NORM_RUNTIME_CUDA_CUDADEVICE_H
#define NORM_RUNTIME_CUDA_CUDADEVICE_H

#include "Runtime/Device.h"

#include <memory>

namespace mlir::norm::runtime {

/// Zero if there is no driver.
int countCUDADevices();

/// The GPU of the calling thread's context, or 0 if it has none.
int getCurrentCUDADevice();

/// Loads the driver and describes a GPU, which gets no context until it has
/// work. Returns null and sets the last error if there is no driver or no such
/// GPU, or if either is too old.
std::unique_ptr<NormDevice> openCUDADevice(int ordinal = 0);

} // namespace mlir::norm::runtime

#endif // NORM_RUNTIME_CUDA_CUDADEVICE_H
