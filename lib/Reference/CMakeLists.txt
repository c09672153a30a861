norm_add_library(NormReference
  Estimate.cpp
  Interpreter.cpp
  Moments.cpp
  NormOps.cpp
  Normalizations.cpp
  Reference.cpp
  ScalarOps.cpp
  StructuredOps.cpp
  Tensor.cpp

  LINK
  NormDialect
  NormSupport
)
