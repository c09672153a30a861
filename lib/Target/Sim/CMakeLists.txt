add_library(NormSimulatorLowering STATIC
  SimulateControl.cpp
  SimulateFloats.cpp
  SimulateMemory.cpp
  SimulateModule.cpp
)
norm_configure_target(NormSimulatorLowering)
target_link_libraries(NormSimulatorLowering PUBLIC NormUpstream)
