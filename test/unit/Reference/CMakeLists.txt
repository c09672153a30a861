norm_add_unittest(NormReferenceTests
  ReferenceTest.cpp
  MLIR
  LINK NormInitAll NormReference)
