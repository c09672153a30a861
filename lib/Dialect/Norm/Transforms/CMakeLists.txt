norm_tablegen(norm/Dialect/Norm/Transforms/Passes.td Passes.h.inc -gen-pass-decls -name Norm)

norm_add_library(NormTransforms Decompose.cpp LINK NormDialect NormUtils)
