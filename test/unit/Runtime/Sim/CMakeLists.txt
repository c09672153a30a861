norm_add_unittest(NormSimulatorTests
  ChecksTest.cpp
  ClustersTest.cpp
  CopiesTest.cpp
  CountsTest.cpp
  Fixture.cpp
  OrderingTest.cpp
  SemanticsTest.cpp
  LINK NormSimulator NormSimulatorLowering)
