if(NORM_BUILD_COMPILER)
  if(NORM_SELF_CONTAINED)
    set(Boost_USE_STATIC_LIBS ON)
  endif()
  find_package(Boost QUIET CONFIG COMPONENTS context)
  if(NOT Boost_FOUND)
    norm_report_missing("Boost.Context")
  endif()
endif()

add_subdirectory(Runtime)
if(NOT NORM_BUILD_COMPILER)
  return()
endif()

add_subdirectory(CAPI)
add_subdirectory(Codegen)
add_subdirectory(Compiler)
add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Pipelines)
add_subdirectory(Reference)
add_subdirectory(Support)
add_subdirectory(Target)
add_subdirectory(Transforms)

norm_add_library(NormInitAll InitAll.cpp
  LINK
  NormDialect
  NormExternalModels
  NormKernelExternalModels
  NormPipelines
  NormToLinalg
  NormToShard
  NormTransforms
)
