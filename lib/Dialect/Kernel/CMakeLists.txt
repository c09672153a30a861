set(ops Dialect/Kernel/IR/KernelOps.td)
set(attrs Dialect/Kernel/IR/KernelAttrs.td)
norm_tablegen(${attrs} KernelDialect.h.inc -gen-dialect-decls)
norm_tablegen(${attrs} KernelDialect.cpp.inc -gen-dialect-defs)
norm_tablegen(${attrs} KernelEnums.h.inc -gen-enum-decls)
norm_tablegen(${attrs} KernelEnums.cpp.inc -gen-enum-defs)
norm_tablegen(${attrs} KernelAttrs.h.inc -gen-attrdef-decls)
norm_tablegen(${attrs} KernelAttrs.cpp.inc -gen-attrdef-defs)
norm_tablegen(${ops} KernelOps.h.inc -gen-op-decls)
norm_tablegen(${ops} KernelOps.cpp.inc -gen-op-defs)

norm_add_library(NormKernelDialect
  IR/KernelDialect.cpp
  IR/KernelOps.cpp
  LINK NormDialect
)

norm_add_library(NormKernelExternalModels
  ExternalModels/Bufferization.cpp
  LINK NormKernelDialect
)
