//===- OtherMPI.c - An initialized MPI whose ABI norm does not know -------===//

#include <stdio.h>

// NOLINTBEGIN(readability-identifier-naming): the names are MPI's.
int MPI_Initialized(int *flag) {
  *flag = 1;
  return 0;
}

int MPI_Get_library_version(char *text, int *length) {
  *length = sprintf(text, "A layer with its own ABI\nMPICH Version: 4.2");
  return 0;
}
// NOLINTEND(readability-identifier-naming)
