if(NORM_SELF_CONTAINED)
  set(kind STATIC)
else()
  set(kind SHARED)
endif()

add_library(NormRuntime ${kind}
  Collectives/AllReduce.cpp
  Collectives/HostCommunicator.cpp
  Collectives/MPI.cpp
  Collectives/Moments.cpp
  CUDA/CUDADevice.cpp
  CUDA/Driver.cpp
  Context.cpp
  Error.cpp
  Launch.cpp
  Parallel.cpp
)
norm_configure_target(NormRuntime)

# The driver, MPI and OpenMP are loaded on demand.
target_link_libraries(NormRuntime PRIVATE NormCUDAHeaders NormMPIHeaders ${CMAKE_DL_LIBS})
# Ranks on different CPUs must merge to the same bits.
target_compile_options(NormRuntime PRIVATE -ffp-contract=off)

if(NORM_BUILD_COMPILER)
  add_subdirectory(Sim)
endif()
