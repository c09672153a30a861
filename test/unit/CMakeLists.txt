find_package(GTest REQUIRED CONFIG)
include(GoogleTest)

add_custom_target(NormUnitTests)

# norm_add_gtest_program(<name> <source>... [MLIR] [LINK <library>...])
# A GoogleTest program. It can include the private headers under lib/. MLIR
# gives it upstream's headers and libraries.
function(norm_add_gtest_program name)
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
endfunction()

# norm_add_unittest(<name> <argument>... [PROPERTIES <property> <value>...])
# The same, with a test in ctest for each of the program's.
function(norm_add_unittest name)
  cmake_parse_arguments(ARG "" "" "PROPERTIES" ${ARGN})
  norm_add_gtest_program(${name} ${ARG_UNPARSED_ARGUMENTS})
  gtest_discover_tests(${name} DISCOVERY_MODE PRE_TEST DISCOVERY_TIMEOUT 60
    PROPERTIES TIMEOUT 300 ${ARG_PROPERTIES})
endfunction()

add_subdirectory(Reference)
add_subdirectory(Runtime)
add_subdirectory(Support)
