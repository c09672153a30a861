cmake_minimum_required(VERSION 3.25)
project(CallKernel LANGUAGES C)

if(NOT TARGET Norm::Runtime)
  find_package(Norm CONFIG REQUIRED COMPONENTS Runtime)
endif()

norm_add_compiled_library(layer layer.mlir --target=cpu)
add_executable(call-kernel call-kernel.c)
target_link_libraries(call-kernel PRIVATE layer)
