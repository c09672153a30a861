//===- call-kernel.c - A kernel that was compiled ahead of time -----------===//

#include "layer.h"

#include <stdio.h>
#include <stdlib.h>

static void check(NormStatus status) {
  if (status == NORM_SUCCESS)
    return;
  fprintf(stderr, "%s\n", normGetLastError());
  exit(EXIT_FAILURE);
}

int main(void) {
  const int64_t samples = 2;
  float x[] = {1, 30, 3, 10}, scale[] = {1, 2}, y[4];

  size_t bytes;
  check(layer_forward_workspace_size(samples, &bytes));
  NormContext context = {.workspace = aligned_alloc(64, (bytes / 64 + 1) * 64)};
  check(layer_forward(&context, x, samples, scale, y));

  printf("%.3f %.3f %.3f %.3f\n", y[0], y[1], y[2], y[3]);
  free(context.workspace);
  return EXIT_SUCCESS;
}
