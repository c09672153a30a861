norm_add_unittest(NormSupportTests
  ChipsTest.cpp
  ElementTypeTest.cpp
  NpyTest.cpp
  LINK NormSupport)
