norm_add_unittest(NormSimulatorTests
  ChecksTest.cpp
  CountsTest.cpp
  Fixture.cpp
  SemanticsTest.cpp
  LINK NormSimulator NormSimulatorLowering)
