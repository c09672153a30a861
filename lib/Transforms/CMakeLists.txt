norm_tablegen(norm/Dialect/Norm/Transforms/Passes.td Passes.h.inc -gen-pass-decls -name Norm)

add_subdirectory(Raise)

norm_add_library(NormTransforms
  Decompose.cpp
  Fisher.cpp
  FoldIntoWeights.cpp
  Gradients.cpp
  SplitTraining.cpp
  Steps.cpp
  UpdateRunning.cpp
  LINK NormDialect NormRaise NormUtils
)
