norm_add_library(NormPipelines
  Pipelines.cpp
  LINK NormCodegen NormTargetNVVM NormToLinalg NormToRuntime NormTransforms
)
