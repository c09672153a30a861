add_library(NormSupport STATIC
  CPUFeatures.cpp
  ElementType.cpp
  HostTensor.cpp
  Npy.cpp
)
norm_configure_target(NormSupport)
target_link_libraries(NormSupport PUBLIC NormUpstream)
