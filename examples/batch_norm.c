//===- batch_norm.c - Batch normalization through the C API ---------------===//

#include "norm-c/Compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char source[] =
    "func.func @main(%x: tensor<?x2xf32>) -> tensor<?x2xf32> {\n"
    "  %y, %mean, %var, %count = norm.batch_norm %x : tensor<?x2xf32>\n"
    "  return %y : tensor<?x2xf32>\n"
    "}\n";

static void check(NormStatus status) {
  if (status == NORM_SUCCESS)
    return;
  fprintf(stderr, "%s\n", normGetLastError());
  exit(EXIT_FAILURE);
}

int main(void) {
  NormCompileOptions options = {.size = sizeof options, .target = "cpu"};
  NormCompiledModule *module;
  check(normCompile(source, strlen(source), &options, &module));
  const NormFunction *function;
  check(normModuleFindFunction(module, "main", &function));

  float x[] = {1, 30, 3, 10}, y[4];
  int64_t xShape[] = {2, 2}, yShape[2], workspaceBytes;
  NormValue values[] = {{x, xShape}, {y, yShape}};
  check(function->query(values, &workspaceBytes));

  NormContext context = {.workspace =
                             aligned_alloc(64, (workspaceBytes / 64 + 1) * 64)};
  check(function->entry(&context, values));
  printf("%.3f %.3f %.3f %.3f\n", y[0], y[1], y[2], y[3]);

  free(context.workspace);
  normModuleDestroy(module);
  return EXIT_SUCCESS;
}
