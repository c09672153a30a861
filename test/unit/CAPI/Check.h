//===- Check.h - Assertions for the tests in C --------------------*- C -*-===//

#ifndef NORM_TEST_UNIT_CAPI_CHECK_H
#define NORM_TEST_UNIT_CAPI_CHECK_H

#include "norm-c/Runtime.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static inline void check(int holds, const char *text, int line) {
  if (holds)
    return;
  fprintf(stderr, "line %d: failed: %s\nlast error: %s\n", line, text,
          normGetLastError());
  exit(EXIT_FAILURE);
}

#define CHECK(condition) check(!!(condition), #condition, __LINE__)
#define CHECK_OK(call) CHECK((call) == NORM_SUCCESS)
#define CHECK_FAILS(call, message)                                             \
  CHECK((call) == NORM_FAILURE && strstr(normGetLastError(), message))

#endif // NORM_TEST_UNIT_CAPI_CHECK_H
