norm_add_gtest_program(NormMPITests MPITest.cpp LINK NormRuntime)

# Lets Open MPI start as root and on few cores, and keeps it off the network.
# It never frees some of its memory, which the leak checker would report.
set(mpi_environment
  OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  OMPI_MCA_pml=ob1 OMPI_MCA_btl=self,vader OMPI_MCA_oob_tcp_if_include=lo
  OMPI_MCA_btl_vader_single_copy_mechanism=none
  LSAN_OPTIONS=detect_leaks=0)

function(norm_add_mpi_test name ranks filter)
  add_test(NAME MPI.${name}
    COMMAND ${MPIEXEC_EXECUTABLE} --oversubscribe --bind-to none -n ${ranks}
      $<TARGET_FILE:NormMPITests> --gtest_brief=1 --gtest_filter=${filter})
  set_tests_properties(MPI.${name} PROPERTIES
    ENVIRONMENT "${mpi_environment}" TIMEOUT 120 ${ARGN})
endfunction()

norm_add_mpi_test(TwoRanks 2 Ranks.*:TypedRanks*)
norm_add_mpi_test(ThreeRanks 3 Ranks.*:TypedRanks*)
norm_add_mpi_test(OtherLauncher 1 Alone.*)
norm_add_mpi_test(UseAfterFinalize 2 Fatal.UseAfterFinalize)
norm_add_mpi_test(MissingRank 2 Fatal.MissingRank
  PASS_REGULAR_EXPRESSION "aborting after the timeout"
  FAIL_REGULAR_EXPRESSION "FAILED")
