norm_add_unittest(NormRuntimeTests
  Collectives/AllReduceTest.cpp
  CUDA/NoDriverTest.cpp
  ErrorTest.cpp
  LaunchTest.cpp
  ParallelTest.cpp
  LINK NormRuntime)

add_subdirectory(Collectives)
add_subdirectory(CUDA)
add_subdirectory(Sim)
