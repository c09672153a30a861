# Finds LLVM and MLIR 22. Set MLIR_DIR to choose an installation.

if(NOT MLIR_DIR)
  find_program(NORM_LLVM_CONFIG NAMES llvm-config-22 llvm-config REQUIRED)
  execute_process(COMMAND ${NORM_LLVM_CONFIG} --prefix
    OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(MLIR REQUIRED CONFIG HINTS ${llvm_prefix})
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  message(FATAL_ERROR "norm needs MLIR 22 but found ${LLVM_PACKAGE_VERSION}; set MLIR_DIR")
endif()

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# What a target needs in order to compile against LLVM and MLIR.
add_library(NormUpstream INTERFACE)
target_include_directories(NormUpstream SYSTEM INTERFACE
  ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS} ${PROJECT_BINARY_DIR}/include)
target_link_libraries(NormUpstream INTERFACE MLIR LLVM)
