add_subdirectory(Dialect)
add_subdirectory(Runtime)

norm_add_library(NormInitAll InitAll.cpp
  LINK
  NormDialect
)
add_subdirectory(Support)
