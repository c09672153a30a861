add_subdirectory(Simulator)

norm_add_library(NormCompiler
  Assembler.cpp
  Backend.cpp
  CacheKey.cpp
  Compiler.cpp
  Diagnostics.cpp
  DiskCache.cpp
  Executable.cpp
  Program.cpp
  Signature.cpp

  LINK
  NormInitAll
  NormPipelines
  NormRuntime
  NormSimulator
  NormSimulatorLowering
  NormSupport
)
