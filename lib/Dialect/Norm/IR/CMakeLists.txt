set(td norm/Dialect/Norm/IR)
norm_tablegen(${td}/NormBase.td NormDialect.h.inc -gen-dialect-decls)
norm_tablegen(${td}/NormBase.td NormDialect.cpp.inc -gen-dialect-defs)
norm_tablegen(${td}/NormBase.td NormTypes.h.inc -gen-typedef-decls)
norm_tablegen(${td}/NormBase.td NormTypes.cpp.inc -gen-typedef-defs)
norm_tablegen(${td}/NormAttrs.td NormEnums.h.inc -gen-enum-decls)
norm_tablegen(${td}/NormAttrs.td NormEnums.cpp.inc -gen-enum-defs)
norm_tablegen(${td}/NormAttrs.td NormAttrs.h.inc -gen-attrdef-decls)
norm_tablegen(${td}/NormAttrs.td NormAttrs.cpp.inc -gen-attrdef-defs)
norm_tablegen(${td}/NormInterfaces.td NormInterfaces.h.inc -gen-op-interface-decls)
norm_tablegen(${td}/NormInterfaces.td NormInterfaces.cpp.inc -gen-op-interface-defs)
norm_tablegen(${td}/NormOps.td NormOps.h.inc -gen-op-decls)
norm_tablegen(${td}/NormOps.td NormOps.cpp.inc -gen-op-defs)

norm_add_library(NormDialect
  AllReduceOp.cpp
  FisherOp.cpp
  NormDialect.cpp
  NormInterfaces.cpp
  NormOps.cpp
  Normalizations.cpp
  Shapes.cpp
  StoredIR.cpp
)
