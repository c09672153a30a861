norm_tablegen(Conversion/NormToRuntime/NormToRuntime.td NormToRuntime.h.inc
  -gen-pass-decls -name NormToRuntime)

norm_add_library(NormToRuntime
  NormToRuntime.cpp
  RuntimeBuilder.cpp
  LINK NormDialect NormKernelDialect
)
