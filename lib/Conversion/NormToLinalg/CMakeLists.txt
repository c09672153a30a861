norm_tablegen(norm/Conversion/NormToLinalg/NormToLinalg.td NormToLinalg.h.inc
  -gen-pass-decls -name NormToLinalg)

norm_add_library(NormToLinalg
  Moments.cpp
  NormToLinalg.cpp
  PairwiseSum.cpp
  Sum.cpp

  LINK NormDialect NormTransforms NormUtils
)
