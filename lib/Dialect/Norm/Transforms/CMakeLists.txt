norm_tablegen(norm/Dialect/Norm/Transforms/Passes.td Passes.h.inc -gen-pass-decls -name Norm)

norm_add_library(NormTransforms
  Decompose.cpp
  Fisher.cpp
  Gradients.cpp
  Steps.cpp
  UpdateRunning.cpp

  LINK
  NormDialect
  NormUtils
)
