find_package(GTest REQUIRED CONFIG)
find_package(MPI REQUIRED COMPONENTS C)
include(GoogleTest)

add_custom_target(NormUnitTests)

# norm_add_gtest_program(<name> <source>... [MLIR] [LINK <library>...])
# A GoogleTest program. MLIR gives it upstream's headers and libraries.
function(norm_add_gtest_program name)
  cmake_parse_arguments(ARG "MLIR" "" "LINK" ${ARGN})
  add_executable(${name} ${ARG_UNPARSED_ARGUMENTS})
  norm_configure_target(${name})
  if(ARG_MLIR)
    norm_use_mlir(${name})
  endif()
  set_target_properties(${name} PROPERTIES
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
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

# Lets Open MPI start as root and on few cores, and keeps it off the network.
# It never frees some of its memory, which the leak checker would report.
set(mpi_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_btl_vader_single_copy_mechanism=none
  LSAN_OPTIONS=detect_leaks=0)

add_subdirectory(CAPI)
add_subdirectory(Compiler)
add_subdirectory(Reference)
add_subdirectory(Runtime)
add_subdirectory(Support)
