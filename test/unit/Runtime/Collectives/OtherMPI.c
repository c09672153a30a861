//===- OtherMPI.c - An initialized MPI that is not Open MPI ---------------===//

// NOLINTNEXTLINE(readability-identifier-naming): the name is MPI's.
int MPI_Initialized(int *flag) {
  *flag = 1;
  return 0;
}
