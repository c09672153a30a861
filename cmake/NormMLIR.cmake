# Finds LLVM and MLIR 22. Set MLIR_DIR to choose an installation.

if(NOT MLIR_DIR)
  find_program(NORM_LLVM_CONFIG NAMES llvm-config-22 llvm-config)
  if(NOT NORM_LLVM_CONFIG)
    norm_report_missing("LLVM 22, or MLIR_DIR set to an installation")
  endif()
  execute_process(COMMAND ${NORM_LLVM_CONFIG} --prefix
    OUTPUT_VARIABLE llvm_prefix OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_package(MLIR QUIET CONFIG HINTS ${llvm_prefix})
if(NOT MLIR_FOUND)
  norm_report_missing("MLIR 22, or MLIR_DIR set to an installation")
endif()
if(NOT LLVM_VERSION_MAJOR EQUAL 22)
  norm_report_missing("MLIR 22, but found ${LLVM_PACKAGE_VERSION}; MLIR_DIR chooses another")
endif()

list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# What a target needs in order to compile against LLVM and MLIR.
add_library(NormUpstream INTERFACE)
target_include_directories(NormUpstream SYSTEM INTERFACE
  "$<BUILD_INTERFACE:${LLVM_INCLUDE_DIRS};${MLIR_INCLUDE_DIRS};${PROJECT_BINARY_DIR}/include>")
target_compile_features(NormUpstream INTERFACE cxx_std_20)
if(NOT NORM_SELF_CONTAINED)
  target_link_libraries(NormUpstream INTERFACE MLIR LLVM)
  return()
endif()

# Upstream's targets for these archives would bring in the shared LLVM and Z3.
# The linker takes only the members that norm uses.
file(GLOB archives ${LLVM_LIBRARY_DIR}/libMLIR*.a ${LLVM_LIBRARY_DIR}/libLLVM*.a)
target_link_libraries(NormUpstream INTERFACE "$<LINK_GROUP:RESCAN,${archives}>")
if(LLVM_ENABLE_ZLIB)
  if(NOT TARGET ZLIB::ZLIB)
    norm_report_missing("zlib's headers")
  endif()
  target_link_libraries(NormUpstream INTERFACE $<LINK_ONLY:ZLIB::ZLIB>)
endif()
if(LLVM_ENABLE_ZSTD)
  find_library(NORM_ZSTD_ARCHIVE libzstd.a)
  if(NOT NORM_ZSTD_ARCHIVE)
    norm_report_missing("zstd's static library")
  endif()
  target_link_libraries(NormUpstream INTERFACE ${NORM_ZSTD_ARCHIVE})
endif()
