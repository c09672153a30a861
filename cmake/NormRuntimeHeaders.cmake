# Finds the headers that type the libraries which the runtime loads on demand.

# cuda.h comes from a CUDA toolkit, or else from NVIDIA's wheel, which
# scripts/setup or pip installs. Set NORM_CUDA_INCLUDE_DIR to choose.
set(site_packages ${PROJECT_SOURCE_DIR}/.venv/lib/python*/site-packages ${CMAKE_PREFIX_PATH})
list(TRANSFORM site_packages APPEND /nvidia/cu*)
file(GLOB cuda_wheels ${site_packages})
find_path(NORM_CUDA_INCLUDE_DIR cuda.h
  HINTS ${CUDAToolkit_ROOT} ENV CUDA_HOME ENV CUDA_PATH
  PATHS /usr/local/cuda ${cuda_wheels}
  PATH_SUFFIXES include
  DOC "The directory of the CUDA driver API's cuda.h")
if(NOT NORM_CUDA_INCLUDE_DIR)
  message(FATAL_ERROR "norm needs cuda.h; run scripts/setup or set NORM_CUDA_INCLUDE_DIR")
endif()
add_library(NormCUDAHeaders INTERFACE)
target_include_directories(NormCUDAHeaders SYSTEM INTERFACE ${NORM_CUDA_INCLUDE_DIR})

# nccl.h comes with the toolkit or the system, or else from NVIDIA's wheel.
list(TRANSFORM site_packages REPLACE "cu\\*$" nccl)
file(GLOB nccl_wheels ${site_packages})
find_path(NORM_NCCL_INCLUDE_DIR nccl.h
  HINTS ${NORM_CUDA_INCLUDE_DIR}
  PATHS ${nccl_wheels}
  PATH_SUFFIXES include
  DOC "The directory of nccl.h")
if(NOT NORM_NCCL_INCLUDE_DIR)
  message(FATAL_ERROR "norm needs nccl.h; run scripts/setup or set NORM_NCCL_INCLUDE_DIR")
endif()
add_library(NormNCCLHeaders INTERFACE)
target_include_directories(NormNCCLHeaders SYSTEM INTERFACE ${NORM_NCCL_INCLUDE_DIR})
target_link_libraries(NormNCCLHeaders INTERFACE NormCUDAHeaders)
