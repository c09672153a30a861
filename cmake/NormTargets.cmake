# The functions that declare norm's libraries, tools and generated sources.

option(NORM_PRECOMPILE_HEADERS "Precompile the upstream headers" ON)

function(norm_configure_target name)
  target_include_directories(${name}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
    PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Wno-unused-parameter)
endfunction()

# Parsing MLIR's headers is nearly all of a file's compile time, so every
# target that uses them shares one precompiled copy.
if(NORM_PRECOMPILE_HEADERS AND NORM_BUILD_COMPILER)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/Precompiled.cpp CONTENT "")
  add_library(NormPrecompiled OBJECT ${PROJECT_BINARY_DIR}/Precompiled.cpp)
  target_link_libraries(NormPrecompiled PRIVATE NormUpstream)
  target_precompile_headers(NormPrecompiled PRIVATE
    <mlir/Dialect/Arith/IR/Arith.h>
    <mlir/Dialect/Bufferization/IR/Bufferization.h>
    <mlir/Dialect/Func/IR/FuncOps.h>
    <mlir/Dialect/GPU/IR/GPUDialect.h>
    <mlir/Dialect/LLVMIR/LLVMDialect.h>
    <mlir/Dialect/Linalg/IR/Linalg.h>
    <mlir/Dialect/Linalg/Transforms/Transforms.h>
    <mlir/Dialect/Math/IR/Math.h>
    <mlir/Dialect/MemRef/IR/MemRef.h>
    <mlir/Dialect/SCF/IR/SCF.h>
    <mlir/Dialect/Tensor/IR/Tensor.h>
    <mlir/Dialect/Vector/IR/VectorOps.h>
    <mlir/Pass/PassManager.h>
    <mlir/Pass/Pass.h>
    <mlir/Transforms/DialectConversion.h>
    <mlir/Transforms/GreedyPatternRewriteDriver.h>)
  norm_exempt_precompiled_header(NormPrecompiled)
endif()

function(norm_use_mlir name)
  target_link_libraries(${name} PUBLIC NormUpstream)
  add_dependencies(${name} NormGenerated)
  if(NORM_PRECOMPILE_HEADERS)
    # Executables get the libraries' -fPIC, which the precompiled header needs.
    set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE OFF)
    target_compile_options(${name} PRIVATE -fPIC)
    target_precompile_headers(${name} REUSE_FROM NormPrecompiled)
  endif()
endfunction()

# norm_add_library(<name> <source>... [LINK <library>...])
# A static library that builds on MLIR.
function(norm_add_library name)
  cmake_parse_arguments(ARG "" "" "LINK" ${ARGN})
  add_library(${name} STATIC ${ARG_UNPARSED_ARGUMENTS})
  norm_configure_target(${name})
  norm_use_mlir(${name})
  target_link_libraries(${name} PUBLIC ${ARG_LINK})
endfunction()

# norm_add_tool(<name> <source>... MAIN <function> [LINK <library>...])
# In a wheel the sources join libNorm.so, so that there is one copy of LLVM.
function(norm_add_tool name)
  cmake_parse_arguments(ARG "" "MAIN" "LINK" ${ARGN})
  set(main ${PROJECT_SOURCE_DIR}/tools/common/Main.cpp)
  set_source_files_properties(${main} PROPERTIES COMPILE_DEFINITIONS NORM_MAIN=${ARG_MAIN})
  add_executable(${name} ${main})
  set(body ${name})
  if(NORM_SELF_CONTAINED)
    set(body ${name}-body)
    add_library(${body} OBJECT)
    target_link_libraries(NormCAPI PRIVATE ${body})
    target_link_libraries(${name} PRIVATE NormCAPI)
    set_target_properties(${name} PROPERTIES INSTALL_RPATH $ORIGIN/..)
    install(TARGETS ${name} RUNTIME DESTINATION norm_mlir/bin COMPONENT python)
  endif()
  target_sources(${body} PRIVATE ${ARG_UNPARSED_ARGUMENTS})
  norm_configure_target(${body})
  norm_use_mlir(${body})
  target_link_libraries(${body} PRIVATE ${ARG_LINK})
endfunction()

# norm_tablegen(<file.td> <output> <mlir-tblgen option>...)
# The input is named as an #include would name it, and so is the output.
add_custom_target(NormGenerated)
function(norm_tablegen input output)
  cmake_path(GET input PARENT_PATH directory)
  set(generated ${PROJECT_BINARY_DIR}/include/${directory}/${output})
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/${directory})
  set(source ${PROJECT_SOURCE_DIR}/lib/${input})
  if(input MATCHES ^norm/)
    set(source ${PROJECT_SOURCE_DIR}/include/${input})
  endif()
  set(includes ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib ${MLIR_INCLUDE_DIRS})
  list(TRANSFORM includes PREPEND -I)
  add_custom_command(OUTPUT ${generated}
    COMMAND mlir-tblgen ${ARGN} ${includes} ${source}
      --write-if-changed -o ${generated} -d ${generated}.d
    DEPENDS ${source}
    DEPFILE ${generated}.d
    COMMENT "Generating ${directory}/${output}")
  string(MAKE_C_IDENTIFIER ${directory}/${output} target)
  add_custom_target(${target} DEPENDS ${generated})
  add_dependencies(NormGenerated ${target})
endfunction()
