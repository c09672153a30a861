norm_add_unittest(NormRuntimeTests
  ErrorTest.cpp
  LINK NormRuntime)
