//===- Ranks.h - Communicators ----------------------------------*- C++ -*-===//

#ifndef NORM_PYTHON_RANKS_H
#define NORM_PYTHON_RANKS_H

#include "Handles.h"

#include <nanobind/nanobind.h>

namespace mlir::norm::python {

void bindRanks(nanobind::module_ &m);

} // namespace mlir::norm::python

#endif // NORM_PYTHON_RANKS_H
