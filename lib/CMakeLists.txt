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
