find_package(Threads REQUIRED)

function(norm_add_c_program name source)
  add_executable(${name} ${source})
  norm_configure_target(${name})
  # The sanitizers' flags are C++'s, and the library needs their runtime.
  set_target_properties(${name} PROPERTIES
    C_STANDARD 11 C_EXTENSIONS OFF LINKER_LANGUAGE CXX
    RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_options(${name} PRIVATE -pedantic-errors)
  target_link_libraries(${name} PRIVATE NormCAPI ${ARGN})
  add_dependencies(NormUnitTests ${name})
endfunction()

norm_add_c_program(NormCAPITests CAPITest.c Threads::Threads)
target_compile_definitions(NormCAPITests PRIVATE NORM_VERSION="${PROJECT_VERSION}")
norm_add_c_program(NormCAPIRanksTest RanksTest.c MPI::MPI_C)
norm_add_c_program(NormCAPIExample ${PROJECT_SOURCE_DIR}/examples/batch_norm.c)

set(caches ${CMAKE_CURRENT_BINARY_DIR}/caches)
add_test(NAME CAPI.EmptyCaches COMMAND ${CMAKE_COMMAND} -E rm -rf ${caches})
set_tests_properties(CAPI.EmptyCaches PROPERTIES FIXTURES_SETUP EmptyCaches)

function(norm_add_c_test name)
  add_test(NAME CAPI.${name} COMMAND ${ARGN})
  set_tests_properties(CAPI.${name} PROPERTIES FIXTURES_REQUIRED EmptyCaches TIMEOUT 300
    ENVIRONMENT "NORM_CACHE_DIR=${caches}/${name};NORM_CACHE_DISABLE=0;NORM_CACHE_SIZE=")
endfunction()

foreach(name DiskCache Errors GPU OptionsOfOtherVersions Raising ReadingGPUCode Signatures Simulator Threads)
  norm_add_c_test(${name} NormCAPITests ${name})
endforeach()
set_tests_properties(CAPI.GPU PROPERTIES SKIP_REGULAR_EXPRESSION "^skipped: ")

norm_add_c_test(Example NormCAPIExample)
set_tests_properties(CAPI.Example PROPERTIES PASS_REGULAR_EXPRESSION "^-1.000 1.000 1.000 -1.000")

norm_add_c_test(Ranks ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n 3
  $<TARGET_FILE:NormCAPIRanksTest>)
set_property(TEST CAPI.Ranks APPEND PROPERTY ENVIRONMENT ${mpi_environment})
