add_subdirectory(Compiler/Simulator)
add_subdirectory(Conversion)
add_subdirectory(Dialect)
add_subdirectory(Runtime)

norm_add_library(NormInitAll InitAll.cpp
  LINK
  NormDialect
  NormToLinalg
  NormTransforms
)
add_subdirectory(Support)
