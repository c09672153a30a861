norm_add_unittest(NormSimulatorTests
  ChecksTest.cpp
  ClustersTest.cpp
  CountsTest.cpp
  Fixture.cpp
  OrderingTest.cpp
  SemanticsTest.cpp
  LINK NormSimulator NormSimulatorLowering)
