add_subdirectory(Simulator)

norm_add_library(NormCompiler
  Assembler.cpp
  Backend.cpp
  Compiler.cpp
  Diagnostics.cpp
  Executable.cpp
  Program.cpp
  Signature.cpp

  LINK
  NormInitAll
  $<TARGET_NAME_IF_EXISTS:NormPipelines>
  NormRuntime
  NormSimulator
  NormSimulatorLowering
  NormSupport
)
