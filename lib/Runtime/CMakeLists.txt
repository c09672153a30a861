if(NORM_SELF_CONTAINED)
  set(kind STATIC)
else()
  set(kind SHARED)
endif()

add_library(NormRuntime ${kind}
  Collectives/Communicator.cpp
  Collectives/HostChannel.cpp
  Collectives/Label.cpp
  Collectives/LentMemory.cpp
  Collectives/MPI.cpp
  Collectives/MPILauncher.cpp
  Collectives/MPILibrary.cpp
  Collectives/NCCL.cpp
  Collectives/StreamChannel.cpp
  Collectives/Transport.cpp
  CUDA/CUDADevice.cpp
  CUDA/Contexts.cpp
  CUDA/Driver.cpp
  CUDA/Kernels.cpp
  Context.cpp
  Device.cpp
  Error.cpp
  Launch.cpp
  Parallel.cpp
)
norm_configure_target(NormRuntime)

# The driver, MPI, NCCL and OpenMP are loaded on demand.
target_link_libraries(NormRuntime PRIVATE
  NormCUDAHeaders NormNCCLHeaders ${CMAKE_DL_LIBS})

if(NORM_BUILD_COMPILER)
  add_subdirectory(Sim)
endif()
