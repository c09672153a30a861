norm_add_unittest(NormRuntimeTests
  ErrorTest.cpp
  LINK NormRuntime)

add_subdirectory(Sim)
