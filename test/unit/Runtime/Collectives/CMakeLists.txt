norm_add_gtest_program(NormMPITests MPITest.cpp LINK NormRuntime)

add_library(NormOtherMPI MODULE OtherMPI.c)
set_target_properties(NormOtherMPI PROPERTIES
  OUTPUT_NAME mpi_other LIBRARY_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
add_dependencies(NormMPITests NormOtherMPI)
target_compile_definitions(NormMPITests PRIVATE OTHER_MPI="$<TARGET_FILE:NormOtherMPI>")

function(norm_add_mpi_test name ranks filter)
  add_test(NAME MPI.${name}
    COMMAND ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n ${ranks}
      $<TARGET_FILE:NormMPITests> --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(MPI.${name} PROPERTIES
    ENVIRONMENT "${mpi_environment}" TIMEOUT 120 ${ARGN})
endfunction()

norm_add_mpi_test(TwoRanks 2 Ranks.*:TypedRanks*)
norm_add_mpi_test(ThreeRanks 3 Ranks.*:TypedRanks*)
norm_add_mpi_test(OtherMPI 1 Alone.*)
norm_add_mpi_test(UseAfterFinalize 2 Fatal.UseAfterFinalize)
norm_add_mpi_test(RankThatNeverOpens 2 Fatal.RankThatNeverOpens
  PASS_REGULAR_EXPRESSION "aborting after the timeout"
  FAIL_REGULAR_EXPRESSION "FAILED")
norm_add_mpi_test(MissingRank 2 Fatal.MissingRank
  PASS_REGULAR_EXPRESSION "aborting after the timeout"
  FAIL_REGULAR_EXPRESSION "FAILED")

# test_mpich.py compiles this against the other ABIs' headers.
add_executable(NormMPIABITest MPIABITest.cpp)
norm_configure_target(NormMPIABITest)
set_target_properties(NormMPIABITest PROPERTIES
  RUNTIME_OUTPUT_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})
target_link_libraries(NormMPIABITest PRIVATE MPI::MPI_C ${CMAKE_DL_LIBS})
add_dependencies(NormUnitTests NormMPIABITest)
add_test(NAME MPI.ABI COMMAND NormMPIABITest)

# Beside the recording driver, so that the real NCCL never meets that.
add_library(NormRecordingNCCL SHARED RecordingNCCL.cpp)
norm_configure_target(NormRecordingNCCL)
target_link_libraries(NormRecordingNCCL PRIVATE NormNCCLHeaders NormRecordingDriver)
set_target_properties(NormRecordingNCCL PROPERTIES OUTPUT_NAME nccl SOVERSION 2
  LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/test/recording-driver)

# A communicator that has failed leaks its GPU memory, which here is the host's.
norm_add_unittest(NormNCCLTests NCCLTest.cpp
  LINK NormRuntime NormNCCLHeaders NormRecordingNCCL
  PROPERTIES ENVIRONMENT LSAN_OPTIONS=detect_leaks=0)
