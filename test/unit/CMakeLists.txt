find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

add_custom_target(NormUnitTests)

# norm_add_unittest(<name> <source>... [MLIR] [LINK <library>...])
# A GoogleTest program that ctest runs. It can include the private headers
# under lib/. MLIR gives it upstream's headers and libraries.
function(norm_add_unittest name)
  cmake_parse_arguments(ARG "MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  norm_configure_target(${name})
  if(ARG_MLIR)
    norm_use_mlir(${name})
  endif()
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/lib)
  target_link_libraries(${name} PRIVATE ${ARG_LINK} GTest::gmock GTest::gtest_main)
  add_dependencies(NormUnitTests ${name})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300)
endfunction()

add_subdirectory(Runtime)
add_subdirectory(Support)
