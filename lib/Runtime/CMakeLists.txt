add_library(NormRuntime SHARED
  Error.cpp
)
norm_configure_target(NormRuntime)
