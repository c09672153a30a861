add_library(NormCommand STATIC
  Command.cpp
  OutputFiles.cpp
)
norm_configure_target(NormCommand)
target_compile_definitions(NormCommand PRIVATE NORM_VERSION="${PROJECT_VERSION}")
target_include_directories(NormCommand PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(NormCommand PUBLIC NormUpstream)
