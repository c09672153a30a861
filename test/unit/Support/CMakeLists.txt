norm_add_unittest(NormSupportTests
  ElementTypeTest.cpp
  NpyTest.cpp
  LINK NormSupport)
